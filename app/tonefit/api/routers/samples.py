"""Samples and predictions."""

from typing import Annotated
from urllib.parse import quote

from anyio import to_thread
from fastapi import APIRouter, Header, Path, Query, Request, Response

from tonefit.answers import Emotions, Page, Prediction, Sample, SamplePrediction
from tonefit.api import examples
from tonefit.api.body_sizes import CLIP_BODY_BYTES
from tonefit.api.dependencies import NO_QUERY_PARAMS, SampleServiceDep, UserId, WorkerPoolsDep
from tonefit.api.openapi import (
    build_binary_response,
    build_error_responses,
    build_upload_documentation,
)
from tonefit.api.policies import Access, RequestKind, RoutePolicy
from tonefit.api.schemas import (
    AudioParams,
    LabelChange,
    SampleListQuery,
    SampleParams,
    SamplePredictionQuery,
)
from tonefit.api.uploads import ClipUpload, SampleUpload
from tonefit.core.exceptions import InvalidBodyError

router = APIRouter(prefix="/users/{user_id}/samples", tags=["samples"])
predictions_router = APIRouter(tags=["predictions"])

SampleId = Annotated[str, Path(description="A sample's `id`.", examples=[examples.SAMPLE_ID])]
IdempotencyKey = Annotated[
    str | None, Header(max_length=255, description="A retry with this key adds no sample.")
]


class FlacResponse(Response):
    media_type = "audio/flac"


@router.post(
    "",
    operation_id="add_sample",
    status_code=201,
    responses=build_error_responses(408, 415),
    openapi_extra=build_upload_documentation(SampleParams),
    max_body_size=CLIP_BODY_BYTES,
)
@RoutePolicy(Access.USER_TOKEN, RequestKind.UPLOAD)
async def add_sample(
    samples: SampleServiceDep,
    pools: WorkerPoolsDep,
    user_id: UserId,
    upload: SampleUpload,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Sample:
    """Stores a sample. With a label, the user's model is retrained before the response."""
    sample = await pools.clips.run(
        samples.add_sample,
        user_id,
        upload.audio,
        label=upload.params.label,
        idempotency_key=idempotency_key,
        retrain=upload.params.retrain,
    )
    response.headers["Location"] = f"/users/{quote(user_id, safe='')}/samples/{sample.id}"
    return sample


@router.get("", operation_id="list_samples", responses=build_error_responses(404))
@RoutePolicy(Access.USER_TOKEN)
def list_samples(
    samples: SampleServiceDep, user_id: UserId, query: Annotated[SampleListQuery, Query()]
) -> Page[Sample]:
    """Returns a page of the user's samples."""
    return samples.list_samples(
        user_id,
        labeled=query.labeled,
        idempotency_key=query.idempotency_key,
        order=query.order,
        limit=query.limit,
        cursor=query.cursor,
    )


@router.get(
    "/{sample_id}",
    operation_id="get_sample",
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN)
def get_sample(samples: SampleServiceDep, user_id: UserId, sample_id: SampleId) -> Sample:
    """Returns one stored sample."""
    return samples.get_sample(user_id, sample_id)


@router.patch(
    "/{sample_id}",
    operation_id="label_sample",
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(404, 408),
)
@RoutePolicy(Access.USER_TOKEN)
def label_sample(
    samples: SampleServiceDep, user_id: UserId, sample_id: SampleId, change: LabelChange
) -> Sample:
    """Sets or clears the label, and retrains."""
    return samples.label_sample(user_id, sample_id, change.label, retrain=change.retrain)


@router.delete(
    "/{sample_id}",
    operation_id="remove_sample",
    status_code=204,
    dependencies=[NO_QUERY_PARAMS],
    responses=build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN)
def remove_sample(samples: SampleServiceDep, user_id: UserId, sample_id: SampleId) -> None:
    """Erases the sample, and retrains without it."""
    samples.delete_sample(user_id, sample_id)


@router.get(
    "/{sample_id}/audio",
    operation_id="get_audio",
    dependencies=[NO_QUERY_PARAMS],
    response_class=FlacResponse,
    responses=build_binary_response(FlacResponse.media_type) | build_error_responses(404),
)
@RoutePolicy(Access.USER_TOKEN)
def get_audio(samples: SampleServiceDep, user_id: UserId, sample_id: SampleId) -> FlacResponse:
    """Returns the stored audio, as 16 kHz mono FLAC."""
    return FlacResponse(samples.get_audio(user_id, sample_id))


@predictions_router.get("/emotions", operation_id="list_emotions", dependencies=[NO_QUERY_PARAMS])
@RoutePolicy(Access.ANY_TOKEN)  # A page that has only a token needs the labels for its buttons.
async def list_emotions(samples: SampleServiceDep) -> Emotions:
    """Returns the labels that this server accepts and predicts."""
    return Emotions(list(samples.emotions))


@predictions_router.get(
    "/users/{user_id}/predict", operation_id="predict_sample", responses=build_error_responses(404)
)
@RoutePolicy(Access.USER_TOKEN)
async def predict_sample(
    samples: SampleServiceDep,
    request: Request,
    user_id: UserId,
    query: Annotated[SamplePredictionQuery, Query()],
) -> SamplePrediction:
    """Predicts a stored sample, by default the newest, with the user's current model."""
    # The caller would mistake a stored sample's emotion for that of the audio in the body.
    if int(request.headers.get("content-length", 0)) or "transfer-encoding" in request.headers:
        raise InvalidBodyError("GET predicts a stored sample, and accepts no audio. Use POST.")
    return await to_thread.run_sync(samples.predict_sample, user_id, query.sample_id)


@predictions_router.post(
    "/users/{user_id}/predict",
    operation_id="predict_audio",
    responses=build_error_responses(408, 415),
    openapi_extra=build_upload_documentation(AudioParams),
    max_body_size=CLIP_BODY_BYTES,
)
@RoutePolicy(Access.USER_TOKEN, RequestKind.UPLOAD)
async def predict_audio(
    samples: SampleServiceDep, pools: WorkerPoolsDep, user_id: UserId, upload: ClipUpload
) -> Prediction:
    """Predicts new audio, and stores nothing. An unknown user gets the general model."""
    return await pools.clips.run(samples.predict_audio, user_id, upload.audio)
