"""The population prior that every model is trained from, kept current with the corpus."""

import hashlib
import logging
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.population import PopulationPrior, fit_population_prior
from tonefit.adaptation.training import UserModel, train_user_model
from tonefit.core.exceptions import ConfigurationError, DatabaseUnavailableError
from tonefit.db import corpus, model_store
from tonefit.db.database import Database, describe_cause

# Another version of one of these may train another model, or fail to load a pickle.
_TRAINING_LIBRARIES = ("imbalanced-learn", "numpy", "scikit-learn", "scipy")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FittedCorpus:
    population: PopulationPrior
    general_model: UserModel
    # A digest of every training input except the user's samples.
    fingerprint: str


class PopulationProvider:
    """Holds the current `FittedCorpus`, which `refresh_population` replaces atomically."""

    def __init__(self, database: Database, extractor_name: str, emotions: tuple[str, ...]) -> None:
        self.emotions = emotions
        self._database = database
        self._extractor_name = extractor_name
        self._config = TrainingConfig()
        self._library_versions = [version(name) for name in _TRAINING_LIBRARIES]
        if not (fitted := self._load_corpus_if_changed(current_fingerprint=None)):
            raise ConfigurationError(
                f"A replica with another encoder replaced the corpus in {database} during startup. "
                "Stop the replicas of the other release, and start again."
            )
        self.fitted = fitted

    def refresh_population(self) -> None:
        self.fitted = self._load_corpus_if_changed(self.fitted.fingerprint) or self.fitted

    def _load_corpus_if_changed(self, current_fingerprint: str | None) -> FittedCorpus | None:
        """Return None if the corpus is unchanged, or its bundled source has another extractor."""
        with self._database.open_read_session() as session:
            source_digests = corpus.get_source_digests(session, self._extractor_name)
            fingerprint = self._compute_fingerprint(source_digests)
            if (
                fingerprint == current_fingerprint
                or corpus.BUNDLED_SOURCE_NAME not in source_digests
            ):
                return None
            row_count = corpus.count_rows(session, source_digests)
            population = model_store.load_population(session, fingerprint, self._config)
            if not population:
                rows = corpus.load_corpus(session, source_digests)
        if not population:
            population = fit_population_prior(rows, self.emotions, self._config)
            self._save_population(population, fingerprint, source_digests)

        logger.info("The corpus has %d rows, from: %s", row_count, ", ".join(source_digests))
        if population.new_emotions:
            logger.warning(
                "The corpus has no rows for %s, so only each user's labels train it. "
                "Check TONEFIT_EMOTIONS.",
                " and ".join(population.new_emotions),
            )
        empty_vectors = np.zeros((0, len(population.basis)))
        general_model = train_user_model(population, empty_vectors, [], empty_vectors)
        return FittedCorpus(population, general_model, fingerprint)

    def _compute_fingerprint(self, source_digests: dict[str, str]) -> str:
        inputs = source_digests, self._extractor_name, self.emotions, self._config
        return hashlib.sha256(repr((*inputs, *self._library_versions)).encode()).hexdigest()

    def _save_population(
        self, population: PopulationPrior, fingerprint: str, source_digests: dict[str, str]
    ) -> None:
        try:
            with self._database.begin_transaction("corpus") as session:
                # The prior contains corpus rows, and must not restore those of a removed source.
                if corpus.get_source_digests(session, self._extractor_name) == source_digests:
                    model_store.save_population(session, fingerprint, population)
        except DatabaseUnavailableError as error:
            logger.warning("The population prior was not cached: %s", describe_cause(error))
