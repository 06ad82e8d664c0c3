"""Middleware that resolves each request's route, and that logs and measures the request."""

import logging
import re
import time
from collections.abc import Sequence
from http import HTTPMethod
from urllib.parse import quote, unquote_to_bytes
from uuid import uuid4

from fastapi.routing import RouteContext
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tonefit.api.exception_handlers import create_problem_response
from tonefit.api.policies import RouteMatch, match_route
from tonefit.core.exceptions import TonefitError
from tonefit.observability import Metrics, current_request_id

_ROUTE_MATCH_KEY = "tonefit.route_match"
_REQUEST_ID_PATTERN = re.compile(r"[\w.:=-]{1,128}", re.ASCII)
# Logged only when they fail, because monitors poll them.
_PROBE_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})

logger = logging.getLogger("tonefit.requests")


class RouteMatchMiddleware:
    """Matches the route early, for `get_route_match`.

    Routing uses the escaped path, so that a user id such as `PJSIP%2F1001` stays one segment.
    """

    def __init__(self, app: ASGIApp, routes: Sequence[RouteContext]) -> None:
        self._app = app
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            segments = map(unquote_to_bytes, scope["raw_path"].split(b"/"))
            scope["path"] = "/".join(quote(segment, safe="") for segment in segments)
            scope[_ROUTE_MATCH_KEY] = match_route(self._routes, scope)
        await self._app(scope, receive, send)


def get_route_match(scope: Scope) -> RouteMatch:
    route_match: RouteMatch = scope[_ROUTE_MATCH_KEY]
    return route_match


class RequestLoggingMiddleware:
    """Gives each request an id, a log line and metrics, and converts an unhandled error to 500.

    It records the route's pattern, because the path and query contain user ids and tokens.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        header = Headers(scope=scope).get("x-request-id", "")
        request_id = header if _REQUEST_ID_PATTERN.fullmatch(header) else uuid4().hex
        start_s, status = time.perf_counter(), 0

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if message["type"].endswith(("response.start", "accept")):
                status = message.get("status", 101)
                headers = [*message.get("headers", ()), (b"x-request-id", request_id.encode())]
                message = {**message, "headers": headers}
            await send(message)

        with current_request_id.set(request_id):
            try:
                await self._app(scope, receive, send_with_request_id)
            except Exception:
                logger.exception("Unhandled error in a request")
                if status:  # Only the server can abort a response that has started.
                    raise
                error = TonefitError("Internal error. Search the server's log for `X-Request-ID`.")
                await create_problem_response(error)(scope, receive, send_with_request_id)
            finally:
                self._record_request(scope, status, time.perf_counter() - start_s)
        return None

    def _record_request(self, scope: Scope, status: int, duration_s: float) -> None:
        route = _get_route_pattern(scope)
        method = scope.get("method", "GET")
        method = method if method in HTTPMethod.__members__ else "other"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.request_duration.labels(route).observe(duration_s)
        if route not in _PROBE_PATHS or status != 200:
            duration_ms = round(1000 * duration_s, 1)
            extra = {"method": method, "route": route, "status": status, "duration_ms": duration_ms}
            logger.info("%s %s %d %.1f ms", method, route, status, duration_ms, extra=extra)


def _get_route_pattern(scope: Scope) -> str:
    if "route" in scope:
        return str(scope["route"].path)
    # A mount sets `endpoint` and `root_path`, and no `route`.
    return f"{scope['root_path']}/{{path}}" if "endpoint" in scope else "unrouted"
