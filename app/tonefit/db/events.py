"""Queries on the events of live streams, and on their webhook deliveries."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.orm import Session

from tonefit.db.models import StoredEvent, get_utc_now

type Event = dict[str, Any]


def insert_events(session: Session, events: Sequence[tuple[Event, datetime | None]]) -> None:
    """Insert `events` in order, each with the due time of its webhook delivery, or None."""
    rows = [
        {"user_id": event["user_id"], "body": event, "webhook_due_at": due_at}
        for event, due_at in events
    ]
    session.execute(insert(StoredEvent), rows)


def get_last_event_id(session: Session) -> int:
    return session.scalar(select(func.max(StoredEvent.id))) or 0


def list_events(
    session: Session, user_id: str | None, after_id: int = 0, limit: int | None = None
) -> list[tuple[int, Event]]:
    """Return the id and body of the events after `after_id`, for `user_id` or for all users."""
    query = select(StoredEvent.id, StoredEvent.body).where(StoredEvent.id > after_id)
    if user_id is not None:
        query = query.where(StoredEvent.user_id == user_id)
    rows = session.execute(query.order_by(StoredEvent.id).limit(limit))
    return [(row.id, row.body) for row in rows]


def get_user_ids_with_events(session: Session, after_id: int) -> set[str]:
    return set(session.scalars(select(StoredEvent.user_id).where(StoredEvent.id > after_id)))


def delete_user_events(session: Session, user_id: str) -> int:
    """Delete the events of `user_id`, and return their count."""
    return session.connection().execute(delete(StoredEvent).filter_by(user_id=user_id)).rowcount


def delete_expired_events(session: Session, cutoff: datetime) -> int:
    """Delete the events created before `cutoff`, and return how many were never delivered."""
    is_expired = StoredEvent.created_at < cutoff
    query = select(func.count(StoredEvent.webhook_due_at)).where(is_expired)
    undelivered_count = session.execute(query).scalar_one()
    session.execute(delete(StoredEvent).where(is_expired))
    return undelivered_count


def list_due_event_ids(session: Session, limit: int) -> Sequence[int]:
    query = select(StoredEvent.id).where(StoredEvent.webhook_due_at <= get_utc_now())
    return session.scalars(
        query.order_by(StoredEvent.webhook_due_at, StoredEvent.id).limit(limit)
    ).all()


def lease_events(
    session: Session, event_ids: Collection[int], lease_end: datetime
) -> list[StoredEvent]:
    """Postpone to `lease_end` those of `event_ids` that are still due, and return them by id."""
    statement = update(StoredEvent).where(
        StoredEvent.id.in_(event_ids), StoredEvent.webhook_due_at <= get_utc_now()
    )
    events = session.scalars(statement.values(webhook_due_at=lease_end).returning(StoredEvent))
    return sorted(events, key=lambda event: event.id)


def record_delivery_attempt(
    session: Session, event: StoredEvent, retry_at: datetime | None
) -> None:
    """Count an attempt to deliver `event`. `retry_at` is None if the attempt succeeded."""
    session.execute(
        update(StoredEvent)
        .where(StoredEvent.id == event.id)
        .values(webhook_attempts=event.webhook_attempts + 1, webhook_due_at=retry_at)
    )
