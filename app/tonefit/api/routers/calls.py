"""Calls: timelines of recordings, and live streams of raw audio."""

from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Depends, Request, Response, WebSocket
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from tonefit.answers import Timeline
from tonefit.api import timeline_formats
from tonefit.api.body_sizes import FILE_BODY_BYTES
from tonefit.api.dependencies import StreamServiceDep, TimelineServiceDep, UserId, WorkerPoolsDep
from tonefit.api.openapi import build_error_responses, build_upload_documentation
from tonefit.api.policies import Access, RequestKind, RoutePolicy
from tonefit.api.schemas import StreamParams, TimelineParams
from tonefit.api.uploads import TimelineUpload, parse_params
from tonefit.api.websocket import StreamConnection
from tonefit.core.exceptions import InvalidParameterError, TonefitError
from tonefit.services.concurrency import WorkerPool
from tonefit.services.streams import StreamConfig
from tonefit.services.timelines import TimelineUpdate

router = APIRouter(tags=["calls"])
stream_router = APIRouter()

_TEXT_CONTENT = {
    media_type: {"schema": {"type": "string"}}
    for name, media_type in timeline_formats.MEDIA_TYPES.items()
    if name != "json"
}


class _StopMessage(BaseModel):
    type: Literal["stop"]


async def _analyze_upload(
    timelines: TimelineServiceDep, user_id: UserId, upload: TimelineUpload
) -> AsyncIterator[Iterator[TimelineUpdate]]:
    """A dependency, so that the decoder closes before its file, however the response ends."""
    params = upload.params
    updates = timelines.analyze_recording(
        user_id, upload.audio, normalize=params.normalize, include_levels=params.waveform
    )
    with closing(updates):
        yield updates


@router.post(
    "/users/{user_id}/timeline",
    operation_id="timeline",
    summary="Timeline",
    response_model=Timeline,
    responses={200: {"content": _TEXT_CONTENT}, **build_error_responses(408, 415)},
    openapi_extra=build_upload_documentation(TimelineParams),
    max_body_size=FILE_BODY_BYTES,
)
@RoutePolicy(Access.USER_TOKEN, RequestKind.TRANSFER)
async def create_timeline(
    request: Request,
    pools: WorkerPoolsDep,
    upload: TimelineUpload,
    updates: Annotated[Iterator[TimelineUpdate], Depends(_analyze_upload)],
) -> Response:
    """Splits a recording of up to four hours at its pauses, and predicts each utterance."""
    accept_header = request.headers.get("accept", "")
    timeline_format = upload.params.format or timeline_formats.negotiate_format(accept_header)
    media_type = timeline_formats.MEDIA_TYPES[timeline_format]
    # Each update is a separate task in the pool, so a short timeline never waits for a long one.
    update = await pools.timelines.run(updates.__next__)
    if timeline_format == "ndjson":
        lines = _stream_ndjson(update, updates, pools.timelines)
        return StreamingResponse(lines, headers={"X-Accel-Buffering": "no"}, media_type=media_type)

    segments = list(update.segments)
    while not update.summary:
        if await request.is_disconnected():
            raise ClientDisconnect
        update = await pools.timelines.run(updates.__next__)
        segments += update.segments
    timeline = Timeline(segments, update.summary)
    content = await to_thread.run_sync(timeline_formats.format_timeline, timeline, timeline_format)
    return Response(content, media_type=media_type)


async def _stream_ndjson(
    update: TimelineUpdate, next_updates: Iterator[TimelineUpdate], pool: WorkerPool
) -> AsyncIterator[bytes]:
    try:
        while not update.summary:
            yield timeline_formats.format_ndjson_update(update)
            update = await pool.run(next_updates.__next__)
        yield timeline_formats.format_ndjson_update(update)
    except TonefitError as error:  # The status line is already sent.
        yield timeline_formats.format_ndjson_line("error", error.to_dict())


@stream_router.websocket("/users/{user_id}/stream")
@RoutePolicy(Access.STREAM_TOKEN)
async def stream_audio(
    socket: WebSocket, streams: StreamServiceDep, pools: WorkerPoolsDep, user_id: UserId
) -> None:
    """Receives binary frames of raw audio from a browser, an app or FreeSWITCH."""
    connection = StreamConnection(socket, send_events=True)
    async with connection.accept():
        params = parse_params(StreamParams, socket.query_params.multi_items())
        if not params.raw_format:
            raise InvalidParameterError("A stream requires `encoding` and `sample_rate`.")
        config = StreamConfig(
            user_id=user_id,
            call_id=params.call_id,
            raw_format=params.raw_format,
            channel=params.channel,
            normalize=params.normalize,
        )
        with streams.open_session(config) as session:
            await connection.run_session(session, _receive_audio(connection), pools.streams)


async def _receive_audio(connection: StreamConnection) -> AsyncIterator[bytes]:
    """Yield binary messages until a stop message. Other text, such as metadata, is ignored."""
    while (message := await connection.receive_message()) is not None:
        if isinstance(message, bytes):
            yield message
        elif _is_stop_message(message):
            return


def _is_stop_message(text: str) -> bool:
    try:
        _StopMessage.model_validate_json(text)
    except ValidationError:
        return False
    return True
