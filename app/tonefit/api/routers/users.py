"""Users: their models, profiles, tokens, exports and imports."""

from typing import Annotated

from fastapi import APIRouter, Body, Query
from fastapi.responses import StreamingResponse

from tonefit.answers import Imported, ModelReport, Page, Profile, Token, UserSummary
from tonefit.api.body_sizes import FILE_BODY_BYTES
from tonefit.api.dependencies import (
    NO_QUERY_PARAMS,
    ImportExportServiceDep,
    ProfileServiceDep,
    TokenServiceDep,
    UserId,
    UserServiceDep,
    WorkerPoolsDep,
)
from tonefit.api.openapi import (
    build_binary_response,
    build_error_responses,
    build_upload_documentation,
)
from tonefit.api.policies import Access, RequestKind, RoutePolicy
from tonefit.api.schemas import PageQuery, ProfileQuery, StrictModel, TokenRequest
from tonefit.api.uploads import FileUpload

router = APIRouter(prefix="/users", tags=["users"])


class ZipResponse(StreamingResponse):
    media_type = "application/zip"


@router.get("", operation_id="list_users")
@RoutePolicy(Access.API_KEY)
def list_users(users: UserServiceDep, query: Annotated[PageQuery, Query()]) -> Page[UserSummary]:
    """Returns a page of users, in order of id."""
    return users.list_users(query.limit, query.cursor)


@router.get(
    "/{user_id}",
    operation_id="get_user",
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN)
def get_user(users: UserServiceDep, user_id: UserId) -> UserSummary:
    """Returns one user, with their sample counts."""
    return users.get_user(user_id)


@router.delete(
    "/{user_id}",
    operation_id="erase_user",
    status_code=204,
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN)
def erase_user(users: UserServiceDep, user_id: UserId) -> None:
    """Erases the user's audio, vectors, model, tokens and events."""
    users.erase_user(user_id)


@router.get(
    "/{user_id}/model",
    operation_id="get_model",
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN)
def get_model(users: UserServiceDep, user_id: UserId) -> ModelReport:
    """Returns the rows that each stage added to the training set of the user's current model."""
    return users.get_model_report(user_id)


@router.get("/{user_id}/profile", operation_id="get_profile", responses=build_error_responses(404))
@RoutePolicy(Access.USER_TOKEN)
def get_profile(
    profiles: ProfileServiceDep, user_id: UserId, query: Annotated[ProfileQuery, Query()]
) -> Profile:
    """Returns each emotion's fraction of the user's stored samples, by day, week or month."""
    return profiles.compute_profile(
        user_id, period=query.period, timezone=query.timezone, since=query.since, until=query.until
    )


@router.post(
    "/{user_id}/tokens",
    operation_id="issue_token",
    status_code=201,
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(408),
)
@RoutePolicy(Access.API_KEY)
def issue_token(
    tokens: TokenServiceDep,
    user_id: UserId,
    # Generated clients name the body after its title, so the title is fixed.
    token_request: Annotated[TokenRequest | None, Body(title="Wanted")] = None,
) -> Token:
    """Returns a short-lived token for this user only. The user need not have any samples."""
    token_request = token_request or TokenRequest()
    return tokens.issue_token(user_id, token_request.scope, token_request.ttl_s)


@router.get(
    "/{user_id}/export",
    operation_id="export_user",
    dependencies=[NO_QUERY_PARAMS],
    response_class=ZipResponse,
    responses=build_binary_response(ZipResponse.media_type) | build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN, RequestKind.TRANSFER)
def export_user(import_export: ImportExportServiceDep, user_id: UserId) -> ZipResponse:
    """Returns all of the user's data, as a zip of JSON and FLAC."""
    headers = {"Content-Disposition": 'attachment; filename="tonefit-user.zip"'}
    return ZipResponse(import_export.export_user(user_id), headers=headers)


@router.post(
    "/{user_id}/import",
    operation_id="import_user",
    responses=build_error_responses(404, 408),
    openapi_extra=build_upload_documentation(StrictModel),
    max_body_size=FILE_BODY_BYTES,
)
@RoutePolicy(Access.USER_TOKEN, RequestKind.TRANSFER)
async def import_user(
    import_export: ImportExportServiceDep, pools: WorkerPoolsDep, user_id: UserId, file: FileUpload
) -> Imported:
    """Adds the samples of an export to this user, except those that they already have."""
    return await pools.imports.run(import_export.import_user, user_id, file)
