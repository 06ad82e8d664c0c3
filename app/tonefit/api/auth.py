"""Authentication and authorization, as middleware: dependencies run after the body is read."""

import hmac
from collections.abc import Sequence
from urllib.parse import unquote, urlencode

from anyio import to_thread
from limits import RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from tonefit.api.dependencies import get_services
from tonefit.api.exception_handlers import create_problem_response
from tonefit.api.middleware import get_route_match
from tonefit.api.policies import Access, RouteMatch
from tonefit.core.credentials import SIGN_IN_CODE_PREFIX, verify_sign_in_code
from tonefit.core.exceptions import ForbiddenError, RateLimitError, TonefitError, UnauthorizedError
from tonefit.db.models import StoredToken
from tonefit.services.tokens import TOKEN_PREFIX

# For all tokens of one user. End users hold them, and one must not fill the concurrency limits.
_TOKEN_RATE_LIMIT = RateLimitItemPerSecond(200, multiples=10)


class AuthMiddleware:
    """Enforces each route's `Access`, and sets `request.state.credential_expires_at`."""

    def __init__(self, app: ASGIApp, api_keys: Sequence[str]) -> None:
        self._app = app
        self._api_keys = api_keys
        self._rate_limiter = FixedWindowRateLimiter(MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and get_route_match(scope).policy.access != Access.PUBLIC:
            try:
                await self._authenticate(HTTPConnection(scope))
            except TonefitError as error:
                return await create_problem_response(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _authenticate(self, connection: HTTPConnection) -> None:
        bearer, query_token = _get_bearer_credential(connection), _pop_query_token(connection)
        if any(hmac.compare_digest(bearer.encode("latin-1"), k.encode()) for k in self._api_keys):
            connection.state.credential_expires_at = None
        elif bearer.startswith(SIGN_IN_CODE_PREFIX):
            connection.state.credential_expires_at = verify_sign_in_code(bearer, self._api_keys)
        elif (credential := bearer or query_token).startswith(TOKEN_PREFIX):
            services = get_services(connection)
            token = await to_thread.run_sync(services.tokens.verify_token, credential)
            _check_token_scope(token, get_route_match(connection.scope))
            self._check_rate_limit(token.user_id)
            connection.state.credential_expires_at = token.expires_at
        else:
            raise UnauthorizedError(
                "The API key is missing or invalid. Send `Authorization: Bearer <key>`, with a key "
                "from TONEFIT_API_KEYS or from the file that the server logs at startup. "
                "`?token=` accepts only a token from POST /users/{id}/tokens."
            )

    def _check_rate_limit(self, user_id: str) -> None:
        if not self._rate_limiter.hit(_TOKEN_RATE_LIMIT, user_id):
            raise RateLimitError(
                f"A user's tokens are limited to {_TOKEN_RATE_LIMIT.amount} requests in "
                f"{_TOKEN_RATE_LIMIT.get_expiry()} s. Retry later."
            )


def _get_bearer_credential(connection: HTTPConnection) -> str:
    scheme, _, credential = connection.headers.get("authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


def _pop_query_token(connection: HTTPConnection) -> str:
    """Remove and return `?token=`, for WebSocket and EventSource, which cannot send headers."""
    query_params = connection.query_params
    if "token" in query_params:
        other_params = [item for item in query_params.multi_items() if item[0] != "token"]
        connection.scope["query_string"] = urlencode(other_params).encode()
    return query_params.get("token", "")


def _check_token_scope(token: StoredToken, route: RouteMatch) -> None:
    access = route.policy.access
    if access == Access.ANY_TOKEN:
        return
    if access == Access.API_KEY:
        raise ForbiddenError("No route at this path accepts a token. Check it, or send an API key.")
    if unquote(route.escaped_user_id or "") != token.user_id:
        raise ForbiddenError("The token is for another user. Send this user's token or an API key.")
    if access == Access.USER_TOKEN and token.scope != "user":
        raise ForbiddenError(f"This request requires scope `user`: the token has `{token.scope}`.")
