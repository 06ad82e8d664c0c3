"""Deliver events to the operator's URL at least once, signed as Standard Webhooks specifies."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx2
import standardwebhooks

from tonefit.db import events
from tonefit.db.database import Database
from tonefit.db.models import StoredEvent, get_utc_now
from tonefit.observability import Metrics

_TIMEOUT_S = 10
_BATCH_SIZE = 32
_MAX_RETRY_DELAY_S = 300
# If the process exits during a delivery, the event is due again after this.
_LEASE_DURATION = timedelta(seconds=60)

logger = logging.getLogger(__name__)


class WebhookDispatcher:
    def __init__(self, database: Database, url: str, secret: str, metrics: Metrics) -> None:
        self._database = database
        self._url = url
        self._signer = standardwebhooks.Webhook(secret)
        self._attempt_counter = metrics.webhook_attempts
        # Following a redirect would send results to a URL that the operator did not configure.
        self._client = httpx2.Client(timeout=_TIMEOUT_S, follow_redirects=False)
        self._executor = ThreadPoolExecutor(_BATCH_SIZE)

    def deliver_due_events(self) -> bool:
        """Deliver one batch, and return whether more may be due.

        Streams are delivered concurrently, and the events of each stream in order.
        """
        leased_events = self._lease_due_events()
        if not leased_events:
            return False
        events_by_stream = defaultdict(list)
        for event in leased_events:
            events_by_stream[event.body["stream_id"]].append(event)
        delivered_ids = set[int]().union(
            *self._executor.map(self._deliver_in_order, events_by_stream.values())
        )
        self._record_attempts(leased_events, delivered_ids)
        return len(leased_events) == _BATCH_SIZE

    def close(self) -> None:
        self._executor.shutdown()
        self._client.close()

    def _lease_due_events(self) -> list[StoredEvent]:
        with self._database.open_autocommit_session() as session:
            event_ids = events.list_due_event_ids(session, _BATCH_SIZE)
        if not event_ids:
            return []
        with self._database.begin_transaction("webhook") as session:
            return events.lease_events(session, event_ids, get_utc_now() + _LEASE_DURATION)

    def _deliver_in_order(self, stream_events: Sequence[StoredEvent]) -> list[int]:
        """Post `stream_events` until one fails, and return the ids of those accepted."""
        delivered_ids = []
        for event in stream_events:
            failure = self._post_event(event)
            self._attempt_counter.labels("failed" if failure else "accepted").inc()
            if failure:
                logger.warning("A webhook delivery failed, and will be retried: %s", failure)
                break
            delivered_ids.append(event.id)
        return delivered_ids

    def _post_event(self, event: StoredEvent) -> str | None:
        """Return None on success, or the failure without the URL, which may contain a password."""
        body, sent_at = json.dumps(event.body), get_utc_now()
        message_id = "{stream_id}-{sequence}".format_map(event.body)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": self._signer.sign(message_id, sent_at, body),
        }
        try:
            response = self._client.post(self._url, content=body, headers=headers)
        except httpx2.HTTPError as error:
            return type(error).__name__
        return None if response.is_success else f"status {response.status_code}"

    def _record_attempts(
        self, leased_events: Sequence[StoredEvent], delivered_ids: set[int]
    ) -> None:
        now = get_utc_now()
        with self._database.begin_transaction("webhook") as session:
            for event in leased_events:
                delay = timedelta(seconds=min(2**event.webhook_attempts, _MAX_RETRY_DELAY_S))
                retry_at = None if event.id in delivered_ids else now + delay
                events.record_delivery_attempt(session, event, retry_at)
