"""Deliver the events of live streams to subscribers.

Events pass through the database, so that a subscriber can resume, a webhook delivery survives a
restart, and neither depends on the process that serves the stream.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from threading import Lock

from tonefit.db import events
from tonefit.db.database import Database
from tonefit.db.events import Event
from tonefit.db.models import get_utc_now

_EVENT_TTL = timedelta(hours=1)
# During a database outage, the oldest events beyond this count are dropped.
_MAX_BUFFERED_EVENTS = 20_000
_PAGE_SIZE = 200

logger = logging.getLogger(__name__)


class EventBus:
    def __init__(self, database: Database, *, has_webhook: bool) -> None:
        self._database = database
        self._has_webhook = has_webhook
        self._buffer = deque[Event](maxlen=_MAX_BUFFERED_EVENTS)
        # Taken from the buffer, and kept until its transaction commits.
        self._batch: list[Event] = []
        self._flush_lock = Lock()
        self._user_ids_by_callback: dict[Callable[[], object], str | None] = {}
        self._subscribers_lock = Lock()
        self._last_notified_id: int | None = None

    def publish_event(self, event: Event) -> None:
        """Buffer `event` and return, so that a stream never waits for the database."""
        self._buffer.append(event)

    def get_last_event_id(self) -> int:
        with self._database.open_autocommit_session() as session:
            return events.get_last_event_id(session)

    def list_events(self, user_id: str | None, after_id: int) -> list[tuple[int, Event]]:
        """Return the page of events after `after_id`, for `user_id` or for all users."""
        with self._database.open_autocommit_session() as session:
            return events.list_events(session, user_id, after_id, _PAGE_SIZE)

    @contextmanager
    def subscribe(self, user_id: str | None, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, from another thread, when there may be new events for `user_id`."""
        with self._subscribers_lock:
            self._user_ids_by_callback[callback] = user_id
        try:
            yield
        finally:
            with self._subscribers_lock:
                del self._user_ids_by_callback[callback]

    def flush_events(self) -> None:
        """Insert every event that was published before the call."""
        with self._flush_lock:
            self._insert_batch()  # Non-empty if the previous flush failed.
            self._batch = [self._buffer.popleft() for _ in range(len(self._buffer))]
            self._insert_batch()

    def relay_events(self) -> None:
        """Flush this process's events, and notify subscribers of those from any process."""
        self.flush_events()
        if not self._user_ids_by_callback:
            self._last_notified_id = None
            return
        last_id = self.get_last_event_id()
        if last_id == self._last_notified_id:
            return
        user_ids = None  # On the first pass, every subscriber is notified.
        if self._last_notified_id is not None:
            with self._database.open_autocommit_session() as session:
                user_ids = events.get_user_ids_with_events(session, self._last_notified_id)
        self._last_notified_id = last_id
        with self._subscribers_lock:
            for callback, user_id in self._user_ids_by_callback.items():
                if user_ids is None or user_id is None or user_id in user_ids:
                    callback()

    def delete_expired_events(self) -> None:
        with self._database.begin_transaction() as session:
            undelivered_count = events.delete_expired_events(session, get_utc_now() - _EVENT_TTL)
        if undelivered_count:
            logger.error("%d events expired before the webhook accepted them", undelivered_count)

    def _insert_batch(self) -> None:
        if not self._batch:
            return
        rows = [(event, self._get_webhook_due_time(event)) for event in self._batch]
        # The lock makes ids commit in order, so that a subscriber's cursor skips none.
        with self._database.begin_transaction("events") as session:
            events.insert_events(session, rows)
        self._batch = []

    def _get_webhook_due_time(self, event: Event) -> datetime | None:
        # An interim result would be obsolete before its first retry.
        return get_utc_now() if self._has_webhook and event["type"] != "interim" else None
