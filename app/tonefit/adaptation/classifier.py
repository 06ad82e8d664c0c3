"""Fit the random forest (Bang 2019, section 3.5), and calibrate its probabilities.

The trees' features are each emotion's margin over the best other emotion, so that one split can
follow an entire decision boundary:

    margins(l)[k] = l[k] - max over j != k of l[j],  for a point's log-likelihoods l

Selection labels rows by their nearest mean, which makes the classes separable and the trees
overconfident. So the trees vote on perturbed copies of each clip, with fixed Gumbel noise g:

    scores        = l / temperature
    votes         = mean over g and the trees of tree(margins((scores + g) * temperature))
    probabilities = (1 - smoothing) * votes + smoothing / emotion_count

By the Gumbel-max trick, `votes` approximates softmax(scores) if every tree predicts the largest
margin. It differs where the training rows moved the trees' boundaries.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier

from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.data import LabeledData
from tonefit.adaptation.discriminant import DiscriminantProjection

_PERTURBATION_COUNT = 128
_SMOOTHING = 0.01
_BATCH_SIZE = 256


@dataclass(frozen=True)
class ForestClassifier:
    """A fitted forest, and the `projection` from stored vectors to its inputs."""

    classifier: RandomForestClassifier
    projection: DiscriminantProjection
    temperature: float

    def decision_function(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (clips, emotions) scores of `vectors`, (clips, dimensions)."""
        points = self.projection.transform(vectors)
        return np.asarray(self.projection.compute_log_likelihoods(points) / self.temperature)

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (clips, emotions) probabilities of `vectors`, (clips, dimensions)."""
        scores = self.decision_function(vectors)
        batches = np.split(scores, range(_BATCH_SIZE, len(scores), _BATCH_SIZE))
        votes = np.vstack([self._compute_votes(batch) for batch in batches])
        return np.asarray((1 - _SMOOTHING) * votes + _SMOOTHING / votes.shape[1])

    def _compute_votes(self, scores: np.ndarray) -> np.ndarray:
        clip_count, emotion_count = scores.shape
        perturbed_scores = scores[:, None] + _generate_gumbel_noise(emotion_count)
        margins = _compute_margins(perturbed_scores.reshape(-1, emotion_count) * self.temperature)
        # The forest's own `predict_proba` spends far longer on validation than on the trees.
        tree_votes = [tree.tree_.predict(margins) for tree in self.classifier.estimators_]
        classes = self.classifier.classes_
        forest_votes = np.mean(tree_votes, axis=0).reshape(clip_count, -1, len(classes))
        votes = np.zeros((clip_count, emotion_count))
        votes[:, classes] = forest_votes.mean(axis=1)
        return votes


def fit_forest(
    data: LabeledData,
    row_weights: np.ndarray,
    projection: DiscriminantProjection,
    config: TrainingConfig,
    seed: int,
) -> RandomForestClassifier:
    """Fit a forest to the margins of `data`, whose features are points of `projection`.

    `row_weights` are normalized to sum to 1 within each emotion, so that the classes are balanced.
    """
    # Subsampling loses little, because the projection was fitted on every label.
    if len(data) > config.max_forest_rows:
        indices = np.random.default_rng(seed).permutation(len(data))[: config.max_forest_rows]
        data, row_weights = data.select_rows(indices), row_weights[indices]
    row_weights = row_weights / np.bincount(data.labels, row_weights)[data.labels]
    classifier = RandomForestClassifier(
        n_estimators=config.tree_count,
        min_samples_leaf=int(np.clip(data.count_labels().max() // 10, 1, config.min_rows_per_leaf)),
        max_leaf_nodes=config.max_leaf_count,
        max_features=None,
        random_state=seed,
    )
    margins = _compute_margins(projection.compute_log_likelihoods(data.features))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        classifier.fit(margins, data.labels, row_weights)
    return classifier


def _compute_margins(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the float32 margins of `log_likelihoods`, both (rows, emotions)."""
    second_best, best = np.hsplit(np.sort(log_likelihoods, axis=1)[:, -2:], 2)
    best_other = np.where(log_likelihoods == best, second_best, best)
    return np.asarray(log_likelihoods - best_other, np.float32)


@cache
def _generate_gumbel_noise(emotion_count: int) -> np.ndarray:
    """Return (perturbations, `emotion_count`) Gumbel noise, by Latin hypercube sampling.

    Every cyclic shift of the columns is included, so that the noise favors no emotion.
    """
    stratum_count = math.ceil(_PERTURBATION_COUNT / emotion_count)
    rng = np.random.default_rng(0)
    strata = np.stack([rng.permutation(stratum_count) for _ in range(emotion_count)], axis=1)
    quantiles = (strata + (np.arange(emotion_count) + 0.5) / emotion_count) / stratum_count
    noise = -np.log(-np.log(quantiles))
    return np.vstack([np.roll(noise, shift, axis=1) for shift in range(emotion_count)])
