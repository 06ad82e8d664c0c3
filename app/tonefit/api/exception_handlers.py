"""Convert each exception to an RFC 9457 `application/problem+json` response."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.requests import ClientDisconnect

from tonefit.api.body_sizes import create_size_error
from tonefit.core import exceptions
from tonefit.core.exceptions import TonefitError
from tonefit.db.database import describe_cause

PROBLEM_MEDIA_TYPE = "application/problem+json"
HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "1"},
}

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    """An error, in the format of RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="A stable name for the error. Match this, and never `detail`.")
    detail: str = Field(description="The cause, and how to fix it. Its wording may change.")


def create_problem_response(
    error: TonefitError, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    if isinstance(error, exceptions.DatabaseUnavailableError):
        logger.error("The database is unavailable: %s", describe_cause(error))
    problem = Problem(**error.to_dict())
    headers = headers or HEADERS_BY_STATUS.get(error.status)
    return JSONResponse(problem.model_dump(), error.status, headers, PROBLEM_MEDIA_TYPE)


def convert_validation_errors(errors: Sequence[Mapping[str, Any]]) -> TonefitError:
    """Return one exception for pydantic's `errors`, with the type of the most basic one."""
    message = " ".join(map(_describe_validation_error, errors))
    if any(error["type"] == "json_invalid" or error["loc"] == ("body",) for error in errors):
        return exceptions.InvalidBodyError(message)
    if any(error["type"] == "extra_forbidden" for error in errors):
        return exceptions.UnknownParameterError(message)
    return exceptions.InvalidParameterError(message)


def register_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(TonefitError)
    async def handle_tonefit_error(_: Request, error: TonefitError) -> JSONResponse:
        return create_problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        return create_problem_response(convert_validation_errors(error.errors()))

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> JSONResponse:
        # The client may still be sending a body that is no longer read.
        headers = {"Connection": "close"} if error.status_code in (408, 413) else error.headers
        return create_problem_response(_convert_http_exception(request, error), headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(_: Request, __: ClientDisconnect) -> JSONResponse:
        error = exceptions.BadRequestError("The client disconnected. Retry the request.")
        return create_problem_response(error)


def _convert_http_exception(request: Request, error: HTTPException) -> TonefitError:
    """Convert an exception from FastAPI's router, body parser or body size limit."""
    match error.status_code:
        case 404:
            return exceptions.NotFoundError("No route has this path. /docs lists the routes.")
        case 405:
            return exceptions.MethodNotAllowedError(
                f"This path does not support {request.method}. /docs lists the routes."
            )
        case 408:
            return exceptions.RequestTimeoutError(error.detail)
        case 413:
            return create_size_error(request.scope[MAX_BODY_SIZE_SCOPE_KEY])
        case _:
            return exceptions.BadRequestError(f"{error.detail}. Send JSON in UTF-8.")


def _describe_validation_error(error: Mapping[str, Any]) -> str:
    message = error["msg"].removeprefix("Value error, ")
    match error["type"], error["loc"]:
        case "json_invalid", _:
            return f"The body is not valid JSON: {error['ctx']['error']}."
        case "model_attributes_type", _:
            return "The body must be a JSON object, sent with `Content-Type: application/json`."
        case "extra_forbidden", (*_, name):
            return f"Unknown parameter `{str(name)[:40]}`. /docs lists the parameters."
        case _, (*_, name):
            return f"`{str(name)[:40]}`: {message}."
        case _:
            return f"Invalid combination of parameters: {message}."
