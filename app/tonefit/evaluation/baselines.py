"""Implement the papers' methods as published, and the thesis's baselines (section 4.1.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.mixture import GaussianMixture
from sklearn.svm import LinearSVC

from tonefit.adaptation.data import LabeledData, compute_group_means, encode_groups
from tonefit.adaptation.mapping import map_absent_emotions
from tonefit.adaptation.oversampling import generate_synthetic_rows
from tonefit.adaptation.selection import select_by_mtd

_TREE_COUNT = 50

_MLLR_COMPONENT_COUNT = 4
# The identity transform counts as this many clips, which keeps the system solvable for one clip.
_MLLR_PSEUDO_COUNT = 1.0

_IFN_MAX_ITERATIONS = 10
_IFN_MIN_NEUTRAL_CLIPS = 2
# Relative to the corpus's variance. It keeps the variance of identical clips positive.
_IFN_VARIANCE_FLOOR_RATIO = 0.05

# Maps (clips, dimensions) features to a (clips,) mask of the neutral clips.
type NeutralDetector = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FittedClassifier:
    """The result of any method, and the imbalance ratio of its training set if it has one."""

    # Maps (clips, dimensions) features to (clips, classes) probabilities.
    predict_proba: Callable[[np.ndarray], np.ndarray]
    imbalance_ratio: float | None = None


class ForestBaselines:
    """The methods that fit a plain random forest, each to another training set.

    `speakers` holds the speaker index of each row of `corpus`.
    """

    def __init__(self, corpus: LabeledData, speakers: np.ndarray, emotion_count: int) -> None:
        self._corpus = corpus
        self._speakers = speakers
        self._emotion_count = emotion_count

    @cached_property
    def general_classifier(self) -> FittedClassifier:
        """The speaker-independent forest, fitted to the corpus."""
        return self._fit_forest(self._corpus)

    def fit_user_only(self, user_data: LabeledData) -> FittedClassifier:
        """Fit a forest to `user_data` alone."""
        return self._fit_forest(user_data)

    def fit_with_smote(self, data: LabeledData) -> FittedClassifier:
        """Fit a forest to `data` after iterative SMOTE."""
        return self._fit_forest(data + generate_synthetic_rows(data, seed=0))

    def fit_thesis_method(self, user_data: LabeledData) -> FittedClassifier:
        """Run selection, mapping and SMOTE on the plain means of `user_data`, unnormalized."""
        user_labels = np.unique(user_data.labels)
        means = compute_group_means(user_data.features, encode_groups(user_data.labels))
        selected = select_by_mtd(self._corpus.features, means)
        selected = LabeledData(selected.features, user_labels[selected.labels])
        absent_labels = np.setdiff1d(np.arange(self._emotion_count), user_labels)
        mapped = map_absent_emotions(user_data, self._corpus, self._speakers, absent_labels)
        return self.fit_with_smote(user_data + selected + mapped)

    def _fit_forest(self, data: LabeledData) -> FittedClassifier:
        forest = RandomForestClassifier(_TREE_COUNT, random_state=0).fit(data.features, data.labels)
        # The forest has no column for an emotion that `data` lacks.
        class_to_emotion = np.eye(self._emotion_count)[forest.classes_]
        return FittedClassifier(
            lambda features: forest.predict_proba(features) @ class_to_emotion, data.imbalance_ratio
        )


class MllrBaseline:
    """Maximum likelihood linear regression, with optional LDM-MDT selection (section 2.2.3).

    The thesis has no equations for either. Here each emotion is a Gaussian mixture over the vectors
    of `corpus`. The transform of the means is diagonal, because a few clips cannot determine a full
    one: `adapted_means = means * (1 + gain) + bias`.
    """

    def __init__(self, corpus: LabeledData) -> None:
        mixtures = [
            GaussianMixture(_MLLR_COMPONENT_COUNT, covariance_type="diag", random_state=0).fit(
                corpus.features[corpus.labels == label].astype(float)
            )
            for label in np.unique(corpus.labels)
        ]
        # Means and variances are (emotions, components, dimensions).
        self._means = np.stack([mixture.means_ for mixture in mixtures])
        self._variances = np.stack([mixture.covariances_ for mixture in mixtures])
        self._log_weights = np.log([mixture.weights_ for mixture in mixtures])
        distances = self._compute_likelihood_distances(corpus)
        self._thresholds = np.bincount(corpus.labels, distances) / corpus.count_labels()

    def fit_plain(self, user_data: LabeledData) -> FittedClassifier:
        """Adapt the means to all of `user_data`."""
        return self._create_classifier(self._adapt_means(user_data), user_data)

    def fit_with_ldm_mdt(self, user_data: LabeledData) -> FittedClassifier:
        """Adapt to the rows of `user_data` whose likelihood distance reaches the corpus's mean.

        An emotion without such a row keeps its initial means.
        """
        distances = self._compute_likelihood_distances(user_data)
        selected = user_data.select_rows(distances >= self._thresholds[user_data.labels])
        has_rows = selected.count_labels(len(self._means))[:, None, None] > 0
        means = np.where(has_rows, self._adapt_means(selected), self._means)
        return self._create_classifier(means, user_data)

    def _adapt_means(self, data: LabeledData) -> np.ndarray:
        """Return the means after a weighted ridge regression on `data` in each dimension."""
        scores = self._score_components(data.features, self._means)
        scores = scores[np.arange(len(data)), data.labels]
        responsibilities = softmax(scores, axis=1)
        weights = responsibilities[..., None] / self._variances[data.labels]
        means = self._means[data.labels]
        design = np.stack([np.ones_like(means), means], axis=-1)
        precision = 1 / self._variances.mean(axis=(0, 1))
        ridge = _MLLR_PSEUDO_COUNT * np.stack([precision, np.ones_like(precision)], axis=1)
        # Indices: n clips, c components, d dimensions, and i and j over (bias, gain).
        gram = np.einsum("ncd,ncdi,ncdj->dij", weights, design, design)
        targets = np.einsum("ncd,ncdi->di", weights * (data.features[:, None] - means), design)
        bias, gain = np.linalg.solve(gram + ridge[..., None] * np.eye(2), targets[..., None]).T[0]
        return np.asarray(self._means * (1 + gain) + bias)

    def _compute_likelihood_distances(self, data: LabeledData) -> np.ndarray:
        """Return each row's log-likelihood under its label, minus the mean over all emotions."""
        scores = self._score_emotions(data.features, self._means)
        return np.asarray(scores[np.arange(len(data)), data.labels] - scores.mean(axis=1))

    def _create_classifier(self, means: np.ndarray, user_data: LabeledData) -> FittedClassifier:
        return FittedClassifier(
            lambda features: softmax(self._score_emotions(features, means), axis=1),
            user_data.imbalance_ratio,
        )

    def _score_emotions(self, features: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Return the (clips, emotions) log-likelihoods of `features`, up to a constant."""
        return np.asarray(logsumexp(self._score_components(features, means), axis=2))

    def _score_components(self, features: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Return the (clips, emotions, components) joint log-densities, up to a constant."""
        precisions = 1 / self._variances
        deviance = (
            np.tensordot(features**2, precisions, (1, 2))
            - 2 * np.tensordot(features, means * precisions, (1, 2))
            + (means**2 * precisions + np.log(self._variances)).sum(axis=2)
        )
        return np.asarray(self._log_weights - deviance / 2)


class IfnBaseline:
    """Iterative feature normalization as in Rahman and Busso: neutral versus emotional speech.

    The corpus is `features`, (clips, dimensions), with the per-clip `is_neutral` and `speakers`.
    """

    def __init__(self, features: np.ndarray, is_neutral: np.ndarray, speakers: np.ndarray) -> None:
        self._corpus_reference = features[is_neutral]
        self._variance_floor = _IFN_VARIANCE_FLOOR_RATIO * self._corpus_reference.var(axis=0)
        z_scores = self._compute_z_scores(features, self._corpus_reference)
        self._global_svm = _fit_svm(z_scores, is_neutral)

        for speaker in np.unique(speakers):
            is_speaker = speakers == speaker
            reference = features[is_speaker & is_neutral]
            if len(reference) >= _IFN_MIN_NEUTRAL_CLIPS:
                z_scores[is_speaker] = self._compute_z_scores(features[is_speaker], reference)
        self._normalized_svm = _fit_svm(z_scores, is_neutral)

    def detect_neutral(self, features: np.ndarray) -> np.ndarray:
        """Return the (clips,) mask of neutral `features`, without speaker normalization."""
        z_scores = self._compute_z_scores(features, self._corpus_reference)
        return np.asarray(self._global_svm.predict(z_scores))

    def fit_detector(self, unlabeled_features: np.ndarray) -> NeutralDetector:
        """Classify `unlabeled_features`, normalize by the neutral ones, and repeat until stable."""
        detector: NeutralDetector = self.detect_neutral
        was_neutral = np.zeros(len(unlabeled_features), bool)
        for _ in range(_IFN_MAX_ITERATIONS):
            is_neutral = detector(unlabeled_features)
            if is_neutral.sum() < _IFN_MIN_NEUTRAL_CLIPS or np.array_equal(is_neutral, was_neutral):
                break
            detector = self._create_detector(unlabeled_features[is_neutral])
            was_neutral = is_neutral
        return detector

    def _create_detector(self, reference: np.ndarray) -> NeutralDetector:
        return lambda features: self._normalized_svm.predict(
            self._compute_z_scores(features, reference)
        )

    def _compute_z_scores(self, features: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Standardize `features` by the mean and variance of the neutral clips in `reference`."""
        std = np.sqrt(reference.var(axis=0) + self._variance_floor)
        return np.asarray((features - reference.mean(axis=0)) / std)


def _fit_svm(features: np.ndarray, is_neutral: np.ndarray) -> LinearSVC:
    return LinearSVC(C=0.01, class_weight="balanced").fit(features, is_neutral)
