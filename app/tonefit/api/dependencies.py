"""The dependencies that give routes their services and the user id."""

import unicodedata
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Query
from starlette.requests import HTTPConnection

from tonefit.api.examples import USER_ID
from tonefit.api.schemas import StrictModel
from tonefit.core.exceptions import InvalidUserIdError
from tonefit.db.database import Database
from tonefit.observability import Metrics
from tonefit.services.concurrency import WorkerPools
from tonefit.services.container import ServiceContainer
from tonefit.services.events import EventBus
from tonefit.services.import_export import ImportExportService
from tonefit.services.samples import SampleService
from tonefit.services.streams import StreamService
from tonefit.services.timelines import TimelineService
from tonefit.services.tokens import TokenService
from tonefit.services.users import ProfileService, UserService

MAX_USER_ID_LENGTH = 256


def get_services(connection: HTTPConnection) -> ServiceContainer:
    services: ServiceContainer = connection.app.state.services
    return services


def _depend_on_service(name: str) -> Any:
    # A coroutine, because FastAPI runs a plain function in a worker thread.
    async def get_service(connection: HTTPConnection) -> Any:
        return getattr(get_services(connection), name)

    return Depends(get_service)


async def _parse_user_id(
    user_id: Annotated[
        str, Path(description="Your own id for the user, percent-encoded.", examples=[USER_ID])
    ],
) -> str:
    try:
        user_id = unquote(user_id, errors="strict")
    except UnicodeDecodeError:
        raise InvalidUserIdError("The user id must be percent-encoded UTF-8.") from None
    if not user_id.strip() or any(unicodedata.category(char) == "Cc" for char in user_id):
        raise InvalidUserIdError("The user id must not be blank, or contain control characters.")
    if len(user_id) > MAX_USER_ID_LENGTH:
        raise InvalidUserIdError(
            f"The user id has {len(user_id)} characters: the limit is {MAX_USER_ID_LENGTH}."
        )
    return user_id


async def _validate_empty_query(_: Annotated[StrictModel, Query()]) -> None:
    """FastAPI rejects every query parameter, because the model has no fields."""


# For a route that has neither a query model nor an upload.
NO_QUERY_PARAMS = Depends(_validate_empty_query)

UserId = Annotated[str, Depends(_parse_user_id)]
DatabaseDep = Annotated[Database, _depend_on_service("database")]
MetricsDep = Annotated[Metrics, _depend_on_service("metrics")]
WorkerPoolsDep = Annotated[WorkerPools, _depend_on_service("pools")]
EventBusDep = Annotated[EventBus, _depend_on_service("event_bus")]
SampleServiceDep = Annotated[SampleService, _depend_on_service("samples")]
UserServiceDep = Annotated[UserService, _depend_on_service("users")]
ProfileServiceDep = Annotated[ProfileService, _depend_on_service("profiles")]
TimelineServiceDep = Annotated[TimelineService, _depend_on_service("timelines")]
StreamServiceDep = Annotated[StreamService, _depend_on_service("streams")]
TokenServiceDep = Annotated[TokenService, _depend_on_service("tokens")]
ImportExportServiceDep = Annotated[ImportExportService, _depend_on_service("import_export")]
