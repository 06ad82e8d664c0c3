"""Convert a model's output to the API's types, and to the form that is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from tonefit.adaptation.training import UserModel
from tonefit.answers import ModelReport, ModelSummary, Mood, Prediction, RowCounts


@dataclass(frozen=True)
class VersionedModel:
    """A model, the user revision that it was trained on, and the configured emotions."""

    model: UserModel
    revision: int
    emotions: Sequence[str]

    @property
    def summary(self) -> ModelSummary:
        return ModelSummary(
            revision=self.revision,
            personalized=self.model.labeled_sample_count > 0,
            labeled_samples=self.model.labeled_sample_count,
            unlabeled_samples=self.model.unlabeled_sample_count,
        )

    def create_report(self) -> ModelReport:
        row_counts = dict.fromkeys(self.emotions, RowCounts(0, 0, 0, 0))
        for index, emotion in enumerate(self.model.emotions):
            by_origin = {origin: counts[index] for origin, counts in self.model.row_counts.items()}
            row_counts[emotion] = RowCounts(**by_origin)
        return extend_dataclass(
            self.summary,
            ModelReport,
            emotions=row_counts,
            absent_emotions=[emotion for emotion, counts in row_counts.items() if not counts.own],
            imbalance_ratio=self.model.imbalance_ratio,
        )

    def predict_vector(self, vector: np.ndarray) -> Prediction:
        return self.predict_vectors([vector])[0]

    def predict_vectors(self, vectors: Sequence[np.ndarray]) -> list[Prediction]:
        if not vectors:
            return []
        predictions, summary = [], self.summary
        for row in self.model.forest.predict_proba(np.stack(vectors)).tolist():
            # An emotion that the corpus lacks stays at 0 until the user labels a sample with it.
            probabilities = dict.fromkeys(self.emotions, 0.0)
            probabilities.update(zip(self.model.emotions, row, strict=True))
            emotion = max(probabilities, key=probabilities.__getitem__)
            predictions.append(Prediction(emotion, probabilities[emotion], probabilities, summary))
        return predictions


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, from_attributes=True)


class ModelRecord(_Record):
    revision: int
    personalized: bool
    labeled_samples: int
    unlabeled_samples: int


class PredictionRecord(_Record):
    """A prediction as the database and exports store it. A new field requires a default."""

    emotion: str
    confidence: float
    probabilities: dict[str, float]
    model: ModelRecord

    def to_prediction(self) -> Prediction:
        model = ModelSummary(**self.model.model_dump())
        return Prediction(self.emotion, self.confidence, self.probabilities, model)


def compute_distribution(emotions: Sequence[str], weights: np.ndarray) -> Mood:
    """Return each emotion's fraction of `weights`, and the emotion with the largest."""
    fractions = (weights / weights.sum()).tolist()
    return Mood(emotions[int(weights.argmax())], dict(zip(emotions, fractions, strict=True)))


def extend_dataclass[Subclass](base: Any, subclass: type[Subclass], **new_fields: Any) -> Subclass:
    """Return a `subclass` with the fields of the dataclass instance `base`, and `new_fields`."""
    base_fields = {field.name: getattr(base, field.name) for field in fields(base)}
    return subclass(**base_fields, **new_fields)
