"""Predict and summarize the utterances of one call, for timelines and for streams."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tonefit.answers import Angriest, Mood, Segment, Summary
from tonefit.audio.segmentation import Utterance
from tonefit.core.exceptions import DatabaseUnavailableError
from tonefit.db import users
from tonefit.db.database import Database
from tonefit.features.extractor import FeatureExtractor
from tonefit.services.model_registry import ModelRegistry
from tonefit.services.predictions import VersionedModel, compute_distribution, extend_dataclass

# Beyond this count, every second vector is dropped, so that those retained span the call.
_MAX_RETAINED_UTTERANCES = 128
# The model adapts again when the utterance count has doubled, within these bounds on the increase.
_MIN_ADAPTATION_INTERVAL = 2
_MAX_ADAPTATION_INTERVAL = 128

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncodedUtterance:
    start_s: float
    end_s: float
    vector: np.ndarray

    @classmethod
    def from_utterance(cls, utterance: Utterance, extractor: FeatureExtractor) -> Self:
        vector = extractor.embed_speech(utterance.speech)
        return cls(round(utterance.start_s, 3), round(utterance.end_s, 3), vector)


class CallAdapter:
    """Predicts with the user's model, adapted to the utterances added so far.

    Predict an utterance before adding it: an adapted model repeats its own first prediction.
    """

    def __init__(
        self, database: Database, registry: ModelRegistry, user_id: str, *, normalize: bool
    ) -> None:
        self._database = database
        self._registry = registry
        self._user_id = user_id
        self._normalize = normalize
        self._utterance_count = 0
        self._retention_stride = 1
        self._retained_vectors: list[np.ndarray] = []
        self._adapted_count = 0
        self._adapted_vectors: list[np.ndarray] = []
        self._model: VersionedModel | None = None
        # The user key, user revision and `_adapted_count` that `_model` reflects.
        self._model_inputs: tuple[str | None, int, int] | None = None

    def add_utterance(self, utterance: EncodedUtterance) -> None:
        if not self._normalize:
            return
        if self._utterance_count % self._retention_stride == 0:
            self._retained_vectors.append(utterance.vector)
        self._utterance_count += 1
        if len(self._retained_vectors) > _MAX_RETAINED_UTTERANCES:
            self._retained_vectors = self._retained_vectors[::2]
            self._retention_stride *= 2

    def update_adaptation(self) -> None:
        """Build the model now if it is missing or due to adapt, so that no prediction waits."""
        if not self._model or self._is_adaptation_due():
            self._get_model()

    def predict_segments(self, utterances: Sequence[EncodedUtterance]) -> list[Segment]:
        if not utterances:
            return []
        predictions = self._get_model().predict_vectors([item.vector for item in utterances])
        return [
            extend_dataclass(prediction, Segment, start_s=utterance.start_s, end_s=utterance.end_s)
            for utterance, prediction in zip(utterances, predictions, strict=True)
        ]

    def _is_adaptation_due(self) -> bool:
        interval = min(max(self._adapted_count, _MIN_ADAPTATION_INTERVAL), _MAX_ADAPTATION_INTERVAL)
        return self._utterance_count >= self._adapted_count + interval

    def _get_model(self) -> VersionedModel:
        """Return the current model. A call cannot be repeated, so errors keep the previous one."""
        if self._is_adaptation_due():
            self._adapted_count = self._utterance_count
            self._adapted_vectors = self._retained_vectors.copy()
        try:
            return self._refresh_model()
        except Exception as error:
            if not self._model:
                raise
            if not isinstance(error, DatabaseUnavailableError):
                logger.exception("Refreshing a call's model failed; the previous one is used")
            return self._model

    def _refresh_model(self) -> VersionedModel:
        # The user is read each time, so that a label given during a call applies immediately.
        with self._database.open_autocommit_session() as session:
            user = users.find_user(session, self._user_id)
        inputs = (user.key if user else None, user.revision if user else 0, self._adapted_count)
        if not self._model or inputs != self._model_inputs:
            self._model = self._registry.get_adapted_model(user, self._adapted_vectors)
            self._model_inputs = inputs
        return self._model


class SummaryAccumulator:
    """Accumulates a call's segments into its `Summary`."""

    def __init__(self, emotions: Sequence[str]) -> None:
        self._emotions = emotions
        self._durations_s: list[float] = []
        self._emotion_indices: list[int] = []
        self._angriest: Angriest | None = None

    def add_segments(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            self._durations_s.append(segment.end_s - segment.start_s)
            self._emotion_indices.append(self._emotions.index(segment.emotion))
            anger = segment.probabilities.get("anger", 0)
            if anger > (self._angriest.anger if self._angriest else 0):
                self._angriest = Angriest(segment.start_s, segment.end_s, anger)

    def create_summary(self, duration_s: float) -> Summary:
        overall = self._compute_distribution(0, 1)
        return Summary(
            duration_s=round(duration_s, 3),
            speech_s=round(sum(self._durations_s), 3),
            segments=len(self._durations_s),
            shares=overall.shares if overall else dict.fromkeys(self._emotions, 0.0),
            emotion=overall.emotion if overall else None,
            angriest=self._angriest,
            start=self._compute_distribution(0, 1 / 3),
            end=self._compute_distribution(2 / 3, 1),
        )

    def _compute_distribution(self, start_fraction: float, end_fraction: float) -> Mood | None:
        """Return the distribution of emotions between two fractions of the speech time."""
        if not self._durations_s:
            return None
        edges_s = np.cumsum([0, *self._durations_s])
        overlaps_s = np.diff(edges_s.clip(start_fraction * edges_s[-1], end_fraction * edges_s[-1]))
        seconds = np.bincount(self._emotion_indices, overlaps_s, len(self._emotions))
        return compute_distribution(self._emotions, seconds)
