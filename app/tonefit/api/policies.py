"""What each route declares: who may call it, and which concurrency limit it counts against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

from fastapi import FastAPI
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import Match
from starlette.types import Scope

_POLICY_ATTRIBUTE = "route_policy"


class Access(Enum):
    """The credentials that a route accepts. An API key is always sufficient."""

    PUBLIC = auto()
    ANY_TOKEN = auto()
    # A token of any scope, for the `user_id` in the path.
    STREAM_TOKEN = auto()
    # A token of scope `user`, for the `user_id` in the path.
    USER_TOKEN = auto()
    API_KEY = auto()


class RequestKind(Enum):
    """A concurrency limit. Each value is the `kind` label of `tonefit_in_flight`."""

    UPLOAD = "uploads"
    TRANSFER = "timelines, exports and imports"
    SUBSCRIPTION = "subscriptions"
    OTHER = "requests"


@dataclass(frozen=True)
class RoutePolicy:
    """Decorates an endpoint. One without a policy gets the defaults, and so requires an API key."""

    access: Access = Access.API_KEY
    # None exempts the route from concurrency limits.
    kind: RequestKind | None = RequestKind.OTHER

    def __call__[Endpoint: Callable[..., Any]](self, endpoint: Endpoint) -> Endpoint:
        setattr(endpoint, _POLICY_ATTRIBUTE, self)
        return endpoint


@dataclass(frozen=True)
class RouteMatch:
    """The declarations of a request's route, for middleware that runs before the body is read."""

    policy: RoutePolicy = RoutePolicy()
    max_body_size: int | None = None
    escaped_user_id: str | None = None

    @classmethod
    def from_route(cls, route: RouteContext, child_scope: Scope) -> Self:
        return cls(
            policy=getattr(child_scope["endpoint"], _POLICY_ATTRIBUTE, cls.policy),
            max_body_size=getattr(route, "max_body_size", None),
            escaped_user_id=child_scope["path_params"].get("user_id"),
        )


def list_routes(app: FastAPI) -> list[RouteContext]:
    return list(iter_route_contexts(app.routes))


def match_route(routes: Sequence[RouteContext], scope: Scope) -> RouteMatch:
    """Return the declarations of the route that the router selects for `scope`."""
    # The router serves HEAD with the GET route, and redirects a path with a trailing slash.
    method = "GET" if scope.get("method") == "HEAD" else scope.get("method")
    for path in dict.fromkeys([scope["path"], scope["path"].rstrip("/")]):
        request_scope = {**scope, "method": method, "path": path}
        wrong_method_match = None
        for route in routes:
            match, child_scope = route.matches(request_scope)
            if match == Match.FULL:
                return RouteMatch.from_route(route, child_scope)
            if match == Match.PARTIAL and not wrong_method_match:
                wrong_method_match = RouteMatch.from_route(route, child_scope)
        if wrong_method_match:  # The router responds 405.
            return wrong_method_match
    return RouteMatch()
