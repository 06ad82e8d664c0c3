"""List, read and erase users, and aggregate their emotions over time."""

from collections import Counter, defaultdict
from datetime import date, datetime, time, timedelta, tzinfo

import numpy as np

from tonefit.answers import ModelReport, Page, Period, PeriodMood, Profile, UserSummary
from tonefit.core.exceptions import InvalidParameterError
from tonefit.db import events, users
from tonefit.db.database import Database
from tonefit.services.events import EventBus
from tonefit.services.model_cache import ModelCache
from tonefit.services.model_registry import ModelRegistry
from tonefit.services.pagination import decode_cursor, paginate_rows, parse_text_key
from tonefit.services.predictions import compute_distribution, extend_dataclass
from tonefit.services.reencoding import VectorLoader


class UserService:
    def __init__(
        self, database: Database, registry: ModelRegistry, cache: ModelCache, event_bus: EventBus
    ) -> None:
        self._database = database
        self._registry = registry
        self._cache = cache
        self._event_bus = event_bus

    def list_users(self, limit: int, cursor: str | None) -> Page[UserSummary]:
        after_id = decode_cursor(cursor, parse_text_key) if cursor else None
        with self._database.open_autocommit_session() as session:
            summaries = users.list_user_summaries(session, after_id, limit + 1)
        return paginate_rows(summaries, limit, lambda summary: summary.id)

    def get_user(self, user_id: str) -> UserSummary:
        with self._database.open_read_session() as session:
            return users.get_user_summary(session, users.get_user(session, user_id))

    def get_model_report(self, user_id: str) -> ModelReport:
        with self._database.open_autocommit_session() as session:
            user = users.get_user(session, user_id)
        return self._registry.get_current_model(user).create_report()

    def erase_user(self, user_id: str) -> None:
        # Buffered events of a call that has just ended would otherwise be inserted afterwards.
        self._event_bus.flush_events()
        with self._database.begin_user_transaction(user_id) as session:
            # A caller who has only streamed has tokens and events, and no row in `users`.
            deleted_count = users.delete_user_tokens(session, user_id)
            deleted_count += events.delete_user_events(session, user_id)
            user = (users.find_user if deleted_count else users.get_user)(session, user_id)
            if user:
                users.delete_user(session, user)
        if user:
            self._cache.evict_model(user.key)
        self._database.request_wal_checkpoint()


class ProfileService:
    def __init__(self, database: Database, loader: VectorLoader, registry: ModelRegistry) -> None:
        self._database = database
        self._loader = loader
        self._registry = registry

    def compute_profile(
        self,
        user_id: str,
        *,
        period: Period,
        timezone: tzinfo,
        since: date | None,
        until: date | None,
    ) -> Profile:
        """Count the samples of each period by label or, if unlabeled, by current prediction."""
        if since and until and since > until:
            raise InvalidParameterError(f"`since` ({since}) is after `until` ({until}).")
        start = datetime.combine(since, time.min, timezone) if since else None
        end = datetime.combine(until, time.max, timezone) if until else None
        with self._database.open_autocommit_session() as session:
            user = users.get_user(session, user_id)
        model, emotions = self._registry.get_current_model(user), self._registry.emotions

        counts = defaultdict[date, np.ndarray](lambda: np.zeros(len(emotions), int))
        labeled_counts = Counter[date]()
        with self._loader.open_snapshot(user) as snapshot:
            for rows in snapshot.iterate_batches(start, end):
                unlabeled_vectors = [row.vector for row in rows if row.label not in emotions]
                predictions = iter(model.predict_vectors(unlabeled_vectors))
                for row in rows:
                    day = _get_period_start(period, row.created_at.astimezone(timezone).date())
                    is_labeled = row.label in emotions
                    emotion = row.label if is_labeled else next(predictions).emotion
                    counts[day][emotions.index(emotion)] += 1
                    labeled_counts[day] += is_labeled
        items = [
            extend_dataclass(
                compute_distribution(emotions, emotion_counts),
                PeriodMood,
                start=day,
                samples=int(emotion_counts.sum()),
                labeled_samples=labeled_counts[day],
            )
            for day, emotion_counts in sorted(counts.items())
        ]
        return Profile(period, str(timezone), items)


def _get_period_start(period: Period, day: date) -> date:
    match period:
        case "day":
            return day
        case "week":
            return day - timedelta(days=day.weekday())
        case "month":
            return day.replace(day=1)
