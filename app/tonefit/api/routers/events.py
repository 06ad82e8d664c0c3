"""The events of live streams, as Server-Sent Events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Header, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from tonefit.api.dependencies import NO_QUERY_PARAMS, EventBusDep, UserId
from tonefit.api.policies import Access, RequestKind, RoutePolicy
from tonefit.core.exceptions import DatabaseUnavailableError
from tonefit.db.models import get_utc_now
from tonefit.services.events import EventBus

router = APIRouter(tags=["calls"], dependencies=[NO_QUERY_PARAMS])

# How often an idle subscription checks for an expired credential or a shutdown.
_POLL_INTERVAL_S = 0.5
_RECONNECT_DELAY_MS = 1_000


def _resolve_last_event_id(
    event_bus: EventBusDep,
    last_event_id: Annotated[
        int | None, Header(ge=0, lt=2**63, description="Resume after this event.")
    ] = None,
) -> int:
    """A dependency, so that no event after the response's headers is missed."""
    return event_bus.get_last_event_id() if last_event_id is None else last_event_id


LastEventId = Annotated[int, Depends(_resolve_last_event_id)]


@router.get(
    "/events", operation_id="all_events", summary="All Events", response_class=EventSourceResponse
)
@RoutePolicy(Access.API_KEY, RequestKind.SUBSCRIPTION)
async def stream_events(
    event_bus: EventBusDep, request: Request, after_id: LastEventId
) -> AsyncIterator[ServerSentEvent]:
    """Streams the events of all live streams, from now or from `Last-Event-ID`."""
    async for event in _generate_events(event_bus, request, None, after_id):
        yield event


@router.get(
    "/users/{user_id}/events",
    operation_id="user_events",
    summary="User Events",
    response_class=EventSourceResponse,
)
@RoutePolicy(Access.USER_TOKEN, RequestKind.SUBSCRIPTION)
async def stream_user_events(
    event_bus: EventBusDep, request: Request, user_id: UserId, after_id: LastEventId
) -> AsyncIterator[ServerSentEvent]:
    """Streams the events of this user's live streams, from now or from `Last-Event-ID`."""
    async for event in _generate_events(event_bus, request, user_id, after_id):
        yield event


async def _generate_events(
    event_bus: EventBus, request: Request, user_id: str | None, after_id: int
) -> AsyncIterator[ServerSentEvent]:
    """Read one page at a time, so that a slow subscriber holds at most one page in memory."""
    # With an id from the start, a subscriber that reconnects before any event misses none.
    yield ServerSentEvent(id=str(after_id), retry=_RECONNECT_DELAY_MS)
    has_events = asyncio.Event()
    has_events.set()
    notify = partial(asyncio.get_running_loop().call_soon_threadsafe, has_events.set)
    # An outage ends the response, and the subscriber resumes from its last id.
    with event_bus.subscribe(user_id, notify), suppress(DatabaseUnavailableError):
        while _is_subscription_active(request):
            with suppress(TimeoutError):
                await asyncio.wait_for(has_events.wait(), _POLL_INTERVAL_S)
            if not has_events.is_set():
                continue
            has_events.clear()
            page = await to_thread.run_sync(event_bus.list_events, user_id, after_id)
            for event_id, event in page:
                yield ServerSentEvent(id=str(event_id), data=event)
                after_id = event_id
            if page:
                has_events.set()


def _is_subscription_active(request: Request) -> bool:
    expires_at = request.state.credential_expires_at
    is_expired = expires_at is not None and expires_at <= get_utc_now()
    return not is_expired and not request.app.state.is_shutting_down
