"""Train a user's model: a pure, seeded function of their samples and the population prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from tonefit.adaptation.classifier import ForestClassifier, fit_forest
from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.data import LabeledData
from tonefit.adaptation.discriminant import DiscriminantProjection, adapt_corpus_to_speaker
from tonefit.adaptation.mapping import map_absent_emotions
from tonefit.adaptation.oversampling import generate_synthetic_rows
from tonefit.adaptation.population import PopulationPrior
from tonefit.adaptation.selection import select_by_mtd
from tonefit.adaptation.speaker_model import SpeakerModel, fit_speaker_model

_SEED = 0
# Keeps the weights of every class positive, even if all its labels appear to be wrong.
_MIN_LABEL_POSTERIOR = 0.01


@dataclass(frozen=True)
class UserModel:
    """A user's classifier, and a summary of its training set."""

    # The population's emotions, then the new emotions that the user has labeled.
    emotions: tuple[str, ...]
    forest: ForestClassifier
    # The row count of each emotion, by origin: "own", "selected", "mapped" and "synthetic".
    row_counts: dict[str, list[int]]
    imbalance_ratio: float
    unlabeled_sample_count: int

    @property
    def labeled_sample_count(self) -> int:
        return sum(self.row_counts["own"])


def train_user_model(
    population: PopulationPrior,
    labeled_vectors: np.ndarray,
    labels: Sequence[str],
    unlabeled_vectors: np.ndarray,
) -> UserModel:
    """Run every stage, and return the user's model. With no samples, it is the general model.

    Vectors are (clips, dimensions), oldest first, and `labels` are emotion names. Only the newest
    `max_unlabeled_samples` of `unlabeled_vectors` are used.
    """
    config = population.config
    new_emotions = tuple(emotion for emotion in population.new_emotions if emotion in labels)
    emotions = population.emotions + new_emotions
    label_indices = np.array([emotions.index(label) for label in labels], int)
    unlabeled_vectors = unlabeled_vectors[-config.max_unlabeled_samples :]

    speaker_model = fit_speaker_model(
        population, len(emotions), labeled_vectors, label_indices, unlabeled_vectors
    )
    projection = DiscriminantProjection.from_speaker_model(speaker_model)
    corpus, candidates = adapt_corpus_to_speaker(population, speaker_model, projection)
    stored_projection = projection.compose_basis(population.basis)
    user_data = LabeledData(stored_projection.transform(labeled_vectors), label_indices)

    selected = mapped = synthetic = user_data.create_empty()
    if config.use_selection:
        selected = select_by_mtd(candidates, projection.means)
    if config.use_mapping:
        absent_labels = np.setdiff1d(np.arange(len(emotions)), label_indices)
        mapped = map_absent_emotions(user_data, corpus, population.corpus_speakers, absent_labels)
    if config.use_oversampling:
        synthetic = generate_synthetic_rows(user_data + selected + mapped, _SEED)

    training_data = user_data + selected + mapped + synthetic
    row_weights = np.ones(len(training_data))
    label_posterior = speaker_model.label_posterior.clip(_MIN_LABEL_POSTERIOR)
    row_weights[: len(user_data)] = config.user_row_weight * label_posterior
    classifier = fit_forest(training_data, row_weights, projection, config, _SEED)

    origins = {"own": user_data, "selected": selected, "mapped": mapped, "synthetic": synthetic}
    temperature = _compute_temperature(speaker_model, config)
    return UserModel(
        emotions=emotions,
        forest=ForestClassifier(classifier, stored_projection, temperature),
        row_counts={
            origin: data.count_labels(len(emotions)).tolist() for origin, data in origins.items()
        },
        imbalance_ratio=training_data.imbalance_ratio,
        unlabeled_sample_count=len(unlabeled_vectors),
    )


def adapt_user_model(
    model: UserModel,
    population: PopulationPrior,
    labeled_vectors: np.ndarray,
    labels: Sequence[str],
    unlabeled_vectors: np.ndarray,
) -> UserModel:
    """Return `model` adapted to `unlabeled_vectors`, at a fraction of the cost of training.

    As in Rahman and Busso, the classifier is fixed and only its inputs are normalized again. The
    other parameters are those of `train_user_model`; labels that `model` lacks are ignored.
    """
    config = population.config
    is_known = np.isin(labels, model.emotions)
    label_indices = np.array(
        [model.emotions.index(label) for label in compress(labels, is_known)], int
    )
    unlabeled_vectors = unlabeled_vectors[-config.max_unlabeled_samples :]
    speaker_model = fit_speaker_model(
        population, len(model.emotions), labeled_vectors[is_known], label_indices, unlabeled_vectors
    )
    projection = DiscriminantProjection.from_speaker_model(speaker_model)
    forest = replace(
        model.forest,
        projection=projection.compose_basis(population.basis),
        temperature=_compute_temperature(speaker_model, config),
    )
    return replace(model, forest=forest, unlabeled_sample_count=len(unlabeled_vectors))


def _compute_temperature(speaker_model: SpeakerModel, config: TrainingConfig) -> float:
    """Interpolate from the general to the personal temperature, by the `adaptation_ratio`."""
    temperatures = (config.general_temperature, config.personal_temperature)
    return float(np.interp(speaker_model.adaptation_ratio, (0, 1), temperatures))
