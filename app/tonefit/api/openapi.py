"""The parts of the OpenAPI document that FastAPI cannot infer: errors, examples and uploads."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tonefit.api.examples import EXAMPLES_BY_SCHEMA
from tonefit.api.exception_handlers import HEADERS_BY_STATUS, PROBLEM_MEDIA_TYPE, Problem
from tonefit.core import exceptions

type Responses = dict[int | str, dict[str, Any]]

DESCRIPTION = """\
Post a user's audio, with or without a label, and read predictions from a model that is trained \
for that user. Send audio as the multipart part `file` or as the request body, in any common format.

Live audio goes to the WebSockets `/users/{user_id}/stream` and `/twilio/stream`, which OpenAPI \
cannot describe: see the manual's page on calls.
"""

_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_EXAMPLE_ERRORS = {
    error.status: error
    for error in (
        exceptions.UnauthorizedError("The API key is missing or invalid."),
        exceptions.ForbiddenError("The token is for another user."),
        exceptions.UserNotFoundError("There is no such user."),
        exceptions.RequestTimeoutError("Timed out reading the request body: no data for 30 s."),
        exceptions.AudioTooLongError("The audio is longer than 60 s."),
        exceptions.UnsupportedAudioError("The file is not audio, or is damaged."),
        exceptions.UnknownLabelError("Unknown label 'cross'."),
        exceptions.RateLimitError("A user's tokens are limited to 200 requests in 10 s."),
        exceptions.TonefitError("Internal error. Search the server's log for `X-Request-ID`."),
        exceptions.DatabaseUnavailableError("The database is unavailable or full."),
    )
}


def build_error_responses(*statuses: int) -> Responses:
    """Return a route's `responses` for the error `statuses`."""
    return {status: _build_error_response(status) for status in statuses}


def build_binary_response(media_type: str) -> Responses:
    """Return a route's `responses` for a file of `media_type`."""
    return {200: {"content": {media_type: {"schema": _BINARY_SCHEMA}}}}


def build_upload_documentation(params_type: type[BaseModel]) -> dict[str, Any]:
    """Return a route's `openapi_extra` for a file with the parameters of `params_type`."""
    properties = {
        name: _remove_null_type(_move_default_to_description(schema))
        for name, schema in params_type.model_json_schema()["properties"].items()
    }
    form_properties = {"file": _BINARY_SCHEMA, **properties}
    form = {"type": "object", "required": ["file"], "properties": form_properties}
    return {
        "parameters": [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
            for name, schema in properties.items()
        ],
        "requestBody": {
            "required": True,
            "description": "The file. Its parameters go in the form or in the query.",
            "content": {
                "multipart/form-data": {"schema": form},
                "application/octet-stream": {"schema": _BINARY_SCHEMA},
            },
        },
    }


def customize_openapi(app: FastAPI) -> None:
    generate_default_document = app.openapi

    def generate_document() -> dict[str, Any]:
        document = generate_default_document()
        schemas = document["components"]["schemas"]
        schemas["Problem"] = Problem.model_json_schema()
        for name, example in EXAMPLES_BY_SCHEMA.items():
            # Some generators name types by title, which would be `Page` for both kinds of page.
            schemas[name] |= {"title": name, "examples": [to_jsonable_python(example)]}
        for name in ("LabelChange", "TokenRequest"):
            properties = schemas[name]["properties"]
            for field, schema in properties.items():
                properties[field] = _move_default_to_description(schema)
        # FastAPI describes events with a keyword that OpenAPI 3.1 does not have.
        for path in ("/events", "/users/{user_id}/events"):
            content = {"text/event-stream": {"schema": {"type": "string"}}}
            document["paths"][path]["get"]["responses"]["200"]["content"] = content
        return document

    app.openapi = generate_document  # type: ignore[method-assign]


def _build_error_response(status: int) -> dict[str, Any]:
    example = _EXAMPLE_ERRORS[status]
    content = {
        "schema": {"$ref": "#/components/schemas/Problem"},
        "example": Problem(**example.to_dict()).model_dump(),
    }
    headers = {
        name: {"schema": {"type": "string"}, "example": value}
        for name, value in HEADERS_BY_STATUS.get(status, {}).items()
    }
    return {
        # Subclasses inherit the docstring of their status's base class.
        "description": "An internal error." if status == 500 else inspect.getdoc(type(example)),
        "content": {PROBLEM_MEDIA_TYPE: content},
        "headers": headers or None,
    }


def _remove_null_type(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return `schema` without its null alternative, which a form or query cannot express."""
    alternatives = [item for item in schema.get("anyOf", [{}]) if item.get("type") != "null"]
    return {**alternatives[0], **{key: value for key, value in schema.items() if key != "anyOf"}}


def _move_default_to_description(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Generated clients require a field that has a default, or send it where it conflicts."""
    result = dict(schema)
    if (default := result.pop("default", None)) is not None:
        result["description"] += f" By default {json.dumps(default)}."
    return result
