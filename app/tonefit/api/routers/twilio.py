"""Twilio Media Streams. The protocol cannot carry results back, so events are only published."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, WebSocket
from pydantic import Base64Bytes, BaseModel, BeforeValidator, Field, ValidationError

from tonefit.api.dependencies import StreamServiceDep, TokenServiceDep, WorkerPoolsDep
from tonefit.api.policies import Access, RoutePolicy
from tonefit.api.schemas import CallId, Normalize
from tonefit.api.websocket import StreamConnection
from tonefit.audio.io import CALL_DURATION_LIMIT
from tonefit.audio.raw import RawFormat
from tonefit.core.exceptions import (
    ForbiddenError,
    InvalidStreamError,
    MultipleTracksError,
    UnauthorizedError,
)
from tonefit.services.streams import StreamConfig

router = APIRouter()

Track = Literal["inbound", "outbound"]

_RAW_FORMAT = RawFormat("mulaw", 8_000)
_MU_LAW_SILENCE = b"\xff"
# The peer is unauthenticated until its `start` message has a token.
_START_TIMEOUT_S = 10
_MAX_MESSAGE_LENGTH = 1_000_000
# Timestamps have less jitter than this. A larger jump is audio that was never sent.
_MIN_GAP_S = 0.2


class _CustomParameters(BaseModel):
    """The stream's <Parameter> elements. The application may add others."""

    token: str = ""
    user_id: str | None = None
    # <Stream>'s own attribute has the suffix `_track`, so that spelling is accepted too.
    track: (
        Annotated[Track, BeforeValidator(lambda name: str(name).removesuffix("_track"))] | None
    ) = None
    call_id: CallId = None
    normalize: Normalize = True


class _MediaFormat(BaseModel):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sample_rate: Literal[8000] = Field(default=8000, alias="sampleRate")
    channels: Literal[1] = 1


class _Start(BaseModel):
    call_sid: CallId = Field(default=None, alias="callSid")
    tracks: list[Track] = Field(default=["inbound"], min_length=1)
    parameters: _CustomParameters = Field(default=_CustomParameters(), alias="customParameters")
    media_format: _MediaFormat = Field(default=_MediaFormat(), alias="mediaFormat")


class _Media(BaseModel):
    track: Track = "inbound"
    timestamp_ms: int = Field(default=0, alias="timestamp")
    payload: Base64Bytes


class _Message(BaseModel):
    event: str
    start: _Start | None = None
    media: _Media | None = None


@router.websocket("/twilio/stream")
@RoutePolicy(Access.PUBLIC)  # Twilio's handshake cannot carry a token, so the route checks it.
async def stream_twilio_audio(
    socket: WebSocket, streams: StreamServiceDep, tokens: TokenServiceDep, pools: WorkerPoolsDep
) -> None:
    connection = StreamConnection(socket, send_events=False)
    async with connection.accept():
        if not (start := await _receive_start(connection)):
            return
        parameters = start.parameters
        token = await to_thread.run_sync(tokens.verify_token, parameters.token)
        if parameters.user_id not in (None, token.user_id):
            raise ForbiddenError("The token is for another user than the <Parameter> `user_id`.")
        config = StreamConfig(
            user_id=token.user_id,
            call_id=parameters.call_id or start.call_sid,
            raw_format=_RAW_FORMAT,
            normalize=parameters.normalize,
        )
        chunks = _receive_audio(connection, _select_track(start))
        with streams.open_session(config) as session:
            await connection.run_session(session, chunks, pools.streams)


async def _receive_start(connection: StreamConnection) -> _Start | None:
    """Return the `start` message, which must have a token, or None if the peer disconnects."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT_S):
            message = await _receive_message(connection)
            while message and message.event == "connected":
                message = await _receive_message(connection)
        if not message:
            return None
        if message.start and message.start.parameters.token:
            return message.start
    raise UnauthorizedError("The stream did not start with a token. Add a <Parameter> `token`.")


def _select_track(start: _Start) -> Track:
    track = start.parameters.track
    if track is None and len(start.tracks) > 1:
        raise MultipleTracksError(
            "The stream has both parties' tracks. Add a <Parameter> `track`: inbound or outbound."
        )
    if track not in (None, *start.tracks):
        raise InvalidStreamError(f"The stream has no {track} track. Set <Stream>'s `track`.")
    return track or start.tracks[0]


async def _receive_audio(connection: StreamConnection, track: Track) -> AsyncIterator[bytes]:
    """Yield the payloads of `track`, with silence for the gaps in their timestamps."""
    bytes_per_s, byte_count = _RAW_FORMAT.bytes_per_s, 0
    while (message := await _receive_message(connection)) and message.event != "stop":
        if not (media := message.media) or media.track != track:
            continue
        CALL_DURATION_LIMIT.check_duration(media.timestamp_ms // 1000)
        gap_bytes = media.timestamp_ms * bytes_per_s // 1000 - byte_count
        if gap_bytes >= _MIN_GAP_S * bytes_per_s:
            for offset in range(0, gap_bytes, bytes_per_s):
                yield _MU_LAW_SILENCE * min(bytes_per_s, gap_bytes - offset)
            byte_count += gap_bytes
        byte_count += len(media.payload)
        yield media.payload


async def _receive_message(connection: StreamConnection) -> _Message | None:
    if (text := await connection.receive_message()) is None:
        return None
    try:
        return _Message.model_validate_json(text[:_MAX_MESSAGE_LENGTH])
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "body"
        raise InvalidStreamError(f"Invalid Twilio message: {location}: {details['msg']}.") from None
