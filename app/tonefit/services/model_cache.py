"""The in-memory cache of user models."""

from contextlib import suppress
from itertools import batched
from threading import Lock

from cachetools import Cache, LRUCache

from tonefit.db import users
from tonefit.db.database import Database
from tonefit.db.model_store import CacheEntry
from tonefit.db.models import User
from tonefit.observability import Metrics

_KEYS_PER_QUERY = 500


class ModelCache:
    """A thread-safe LRU cache by user key, bounded by the models' pickled size."""

    def __init__(self, database: Database, max_bytes: int, metrics: Metrics) -> None:
        self._database = database
        self._metrics = metrics
        self._entries = LRUCache[str, CacheEntry](max_bytes, lambda entry: entry.size_bytes)
        self._lock = Lock()

    def find_model(self, user: User, fingerprint: str) -> CacheEntry | None:
        """Return the cached model of `user`, unless it is stale."""
        with self._lock:
            entry = self._entries.get(user.key)
        if entry and entry.revision >= user.revision and entry.fingerprint == fingerprint:
            return entry
        return None

    def add_model(self, user: User, entry: CacheEntry) -> None:
        # cachetools raises ValueError for an entry that is larger than the cache.
        with self._lock, suppress(ValueError):
            self._entries[user.key] = entry
            self._update_metrics()

    def evict_model(self, user_key: str) -> None:
        with self._lock:
            self._entries.pop(user_key, None)
            self._update_metrics()

    def evict_stale_models(self) -> None:
        """Evict the models of users that another process has erased or changed."""
        with self._lock:
            # The base class's lookup, because it does not change the eviction order.
            cached = {key: Cache.__getitem__(self._entries, key).revision for key in self._entries}
        for key_batch in batched(cached, _KEYS_PER_QUERY, strict=False):
            with self._database.open_autocommit_session() as session:
                revisions = users.get_revisions(session, key_batch)
            for key in key_batch:
                if revisions.get(key) != cached[key]:
                    self.evict_model(key)

    def _update_metrics(self) -> None:
        self._metrics.cached_models.set(len(self._entries))
        self._metrics.cached_model_bytes.set(self._entries.currsize)
