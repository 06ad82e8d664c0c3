"""Connect a WebSocket to a `StreamSession`, with backpressure and timeouts."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import WebSocket, WebSocketDisconnect, status

from tonefit.core.exceptions import (
    ContentTooLargeError,
    ServiceUnavailableError,
    ShuttingDownError,
    StreamIdleError,
    TonefitError,
)
from tonefit.db.events import Event
from tonefit.services.concurrency import WorkerPool
from tonefit.services.streams import StreamSession

_SEND_TIMEOUT_S = 10
# It bounds the delay in detecting the end of a call.
_MAX_READ_DELAY_S = 0.3
# RFC 6455's limit on the reason in a close frame.
_MAX_REASON_BYTES = 123
_SEND_ERRORS = (WebSocketDisconnect, RuntimeError, TimeoutError)

logger = logging.getLogger(__name__)


class StreamConnection:
    """One WebSocket that carries audio in and, if `send_events` is true, events out."""

    def __init__(self, socket: WebSocket, *, send_events: bool) -> None:
        self._socket = socket
        self._is_sending = send_events
        self._error: TonefitError | None = None

    @asynccontextmanager
    async def accept(self) -> AsyncIterator[None]:
        """Accept the socket, and close it after the block with the error's reason, if any.

        Validation belongs in the block, because browsers expose nothing of a rejected handshake.
        """
        await self._socket.accept()
        try:
            yield
        except TonefitError as error:
            self._error = error
            await self._send_events([{**error.to_dict(), "type": "error"}])
        await self._close()

    async def receive_message(self) -> str | bytes | None:
        """Return the next message, or None once the peer has disconnected."""
        message = await self._socket.receive()
        if message["type"] != "websocket.disconnect":
            return message.get("text") or message.get("bytes") or b""
        # Uvicorn itself closes with these codes. Subscribers must learn that the call was cut off.
        if message["code"] == status.WS_1012_SERVICE_RESTART:
            raise ShuttingDownError("The server is shutting down. Reconnect.")
        if message["code"] == status.WS_1009_MESSAGE_TOO_BIG:
            raise ContentTooLargeError("A frame exceeds the limit of 16 MiB. Send smaller frames.")
        return None

    async def run_session(
        self, session: StreamSession, chunks: AsyncIterator[bytes], pool: WorkerPool
    ) -> None:
        """Feed `chunks` to `session`. Reading pauses during processing, which is backpressure."""
        start_s = time.monotonic()
        try:
            while await _fill_buffer(session, chunks):
                # When every thread is busy, interim results are skipped in favor of segments.
                events = await pool.run(session.process_audio, emit_interim=pool.has_capacity)
                await self._send_events(events)
                await _throttle_reads(session, time.monotonic() - start_s)
        except TonefitError as error:
            self._error = error
        events = await pool.run(session.close, self._error)
        self._error = session.error
        await self._send_events(events)

    async def _send_events(self, events: list[Event]) -> None:
        """Stop sending to a peer that has left or does not read. Its audio is still processed."""
        if not self._is_sending:
            return
        try:
            for event in events:
                async with asyncio.timeout(_SEND_TIMEOUT_S):
                    await self._socket.send_json(event)
        except _SEND_ERRORS:
            self._is_sending = False

    async def _close(self) -> None:
        code, reason = status.WS_1000_NORMAL_CLOSURE, ""
        if self._error:
            # Twilio does not show the reason to its customers, so the log must.
            logger.warning("Closing a stream with %s: %s", self._error.code, self._error)
            code = status.WS_1008_POLICY_VIOLATION
            if isinstance(self._error, ServiceUnavailableError):
                code = status.WS_1013_TRY_AGAIN_LATER
            reason = str(self._error).encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        with suppress(*_SEND_ERRORS):
            async with asyncio.timeout(_SEND_TIMEOUT_S):
                await self._socket.close(code, reason)


async def _fill_buffer(session: StreamSession, chunks: AsyncIterator[bytes]) -> bool:
    """Feed `session` until it is ready, and return False if `chunks` ends first."""
    try:
        async with asyncio.timeout(session.idle_timeout_s):
            while not session.is_ready:
                if (chunk := await anext(chunks, None)) is None:
                    return False
                session.feed(chunk)
    except TimeoutError:
        raise StreamIdleError(
            f"The stream sent no audio for {session.idle_timeout_s:g} s. Reconnect."
        ) from None
    return True


async def _throttle_reads(session: StreamSession, elapsed_s: float) -> None:
    """Sleep until a real-time sender can have sent the missing audio.

    Reading a dozen 20 ms frames together costs much less than waking for each. A sender that is
    faster than real time has a negative lag, and is not delayed.
    """
    lag_s = elapsed_s - session.received_duration_s
    if 0 <= lag_s < session.missing_duration_s:
        await asyncio.sleep(min(session.missing_duration_s - lag_s, _MAX_READ_DELAY_S))
