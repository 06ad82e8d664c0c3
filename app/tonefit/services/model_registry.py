"""Each user's current model. The request that finds it stale retrains it, with no job queue."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np

from tonefit.adaptation.training import adapt_user_model, train_user_model
from tonefit.core.exceptions import DatabaseUnavailableError, UserNotFoundError
from tonefit.db.database import describe_cause
from tonefit.db.model_store import CacheEntry, SignedModelStore, serialize_model
from tonefit.db.models import User
from tonefit.db.vectors import TrainingSamples
from tonefit.observability import Metrics
from tonefit.services.model_cache import ModelCache
from tonefit.services.population import FittedCorpus, PopulationProvider
from tonefit.services.predictions import VersionedModel
from tonefit.services.reencoding import VectorLoader

logger = logging.getLogger(__name__)


class ModelRegistry:
    """Finds a model in `cache`, then in `store`, and otherwise trains it.

    A user of None, or one who is erased during the call, gets the general model.
    """

    def __init__(
        self,
        provider: PopulationProvider,
        loader: VectorLoader,
        store: SignedModelStore,
        cache: ModelCache,
        metrics: Metrics,
    ) -> None:
        self.emotions = provider.emotions
        self._provider = provider
        self._loader = loader
        self._store = store
        self._cache = cache
        self._metrics = metrics
        self._user_locks = WeakValueDictionary[str, Lock]()
        self._user_locks_lock = Lock()

    def get_current_model(self, user: User | None) -> VersionedModel:
        """Return a model of `user.revision` or later, training it if necessary."""
        return self._get_or_train_model(user, self._provider.fitted)

    def get_last_trained_model(self, user: User | None) -> VersionedModel:
        """Return the stored model of any revision, so that a series of uploads trains once."""
        fitted = self._provider.fitted
        entry = self._store.load_model(user, fitted.fingerprint, min_revision=0) if user else None
        return self._resolve_entry(entry, fitted)

    def get_adapted_model(
        self, user: User | None, unlabeled_vectors: Sequence[np.ndarray]
    ) -> VersionedModel:
        """Return the current model, adapted to `unlabeled_vectors` too. It is not stored."""
        fitted = self._provider.fitted
        current = self._get_or_train_model(user, fitted)
        if not unlabeled_vectors:
            return current
        samples = TrainingSamples.create_empty(len(fitted.population.basis))
        if user:
            with suppress(UserNotFoundError):
                _, samples = self._load_training_samples(user, fitted)
        model = adapt_user_model(
            current.model,
            fitted.population,
            samples.labeled_vectors,
            samples.labels,
            np.vstack([samples.unlabeled_vectors, unlabeled_vectors]),
        )
        return VersionedModel(model, current.revision, self.emotions)

    def retrain_after_commit(self, user: User) -> None:
        """Retrain `user`. An outage must not fail a request whose change is already committed."""
        try:
            self.get_current_model(user)
        except DatabaseUnavailableError as error:
            logger.warning("Training is deferred to the next request: %s", describe_cause(error))

    def _get_or_train_model(self, user: User | None, fitted: FittedCorpus) -> VersionedModel:
        if user is None:
            return self._resolve_entry(None, fitted)
        if entry := self._cache.find_model(user, fitted.fingerprint):
            return self._resolve_entry(entry, fitted)
        with self._user_locks_lock:
            user_lock = self._user_locks.setdefault(user.key, Lock())
        # Requests that wait for the lock find the first one's model in the cache.
        with user_lock, suppress(UserNotFoundError):
            entry = (
                self._cache.find_model(user, fitted.fingerprint)
                or self._store.load_model(user, fitted.fingerprint, min_revision=user.revision)
                or self._train_model(user, fitted)
            )
            self._cache.add_model(user, entry)
        return self._resolve_entry(entry, fitted)

    def _train_model(self, user: User, fitted: FittedCorpus) -> CacheEntry:
        user, samples = self._load_training_samples(user, fitted)
        with self._metrics.retrain_duration.time():
            model = train_user_model(
                fitted.population,
                samples.labeled_vectors,
                samples.labels,
                samples.unlabeled_vectors,
            )
        content = serialize_model(model)
        try:
            self._store.save_model(user, fitted.fingerprint, content)
        except DatabaseUnavailableError as error:  # Predictions continue when the disk is full.
            logger.warning("A model was not stored: %s", describe_cause(error))
        return CacheEntry(model, user.revision, fitted.fingerprint, len(content))

    def _load_training_samples(
        self, user: User, fitted: FittedCorpus
    ) -> tuple[User, TrainingSamples]:
        """Return the current row of `user`, and the samples of that revision."""
        max_unlabeled_count = fitted.population.config.max_unlabeled_samples
        with self._loader.open_snapshot(user) as snapshot:
            return snapshot.user, snapshot.load_training_samples(self.emotions, max_unlabeled_count)

    def _resolve_entry(self, entry: CacheEntry | None, fitted: FittedCorpus) -> VersionedModel:
        if entry:
            return VersionedModel(entry.model, entry.revision, self.emotions)
        return VersionedModel(fitted.general_model, 0, self.emotions)
