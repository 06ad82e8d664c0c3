"""Limits on body size, body read time and concurrent requests."""

import asyncio
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tonefit.api.body_sizes import create_size_error
from tonefit.api.exception_handlers import create_problem_response
from tonefit.api.middleware import get_route_match
from tonefit.api.policies import RequestKind
from tonefit.core.exceptions import TonefitError
from tonefit.observability import Metrics
from tonefit.services.concurrency import ConcurrencyLimiter

_BODY_READ_TIMEOUT_S = 30


class RequestLimitMiddleware:
    """Rejects a request before its body is read, and times out a body that stalls."""

    def __init__(self, app: ASGIApp, max_uploads: int, metrics: Metrics) -> None:
        self._app = app
        max_concurrency = {
            RequestKind.UPLOAD: max_uploads,
            RequestKind.TRANSFER: 16,
            RequestKind.SUBSCRIPTION: 1_000,
            RequestKind.OTHER: 256,
        }
        self._limiters = {
            kind: ConcurrencyLimiter(kind.value, max_concurrency[kind], metrics)
            for kind in RequestKind
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = get_route_match(scope)
        with ExitStack() as slot:
            try:
                _check_content_length(scope, route.max_body_size)
                if route.policy.kind:
                    slot.enter_context(self._limiters[route.policy.kind].acquire_slot())
            except TonefitError as error:
                return await create_problem_response(error)(scope, receive, send)
            return await self._app(scope, _BodyReader(receive).receive_with_timeout, send)


def _check_content_length(scope: Scope, max_body_size: int | None) -> None:
    """FastAPI counts a chunked body, but for this case runs the endpoint and replies in text."""
    if max_body_size and int(Headers(scope=scope).get("content-length", 0)) > max_body_size:
        raise create_size_error(max_body_size)


class _BodyReader:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._has_more_body = True

    async def receive_with_timeout(self) -> Message:
        if not self._has_more_body:  # The application is waiting for a disconnect.
            return await self._receive()
        try:
            async with asyncio.timeout(_BODY_READ_TIMEOUT_S):
                message = await self._receive()
        except TimeoutError:
            # FastAPI's body parser converts any other exception type to 400.
            raise HTTPException(
                408,
                f"Timed out reading the request body: no data for {_BODY_READ_TIMEOUT_S} s. "
                "Retry the request.",
            ) from None
        self._has_more_body = message.get("more_body", False)
        return message
