"""Estimate a user's emotion means by iterative feature normalization (Rahman and Busso).

The paper classifies the clips, normalizes by those predicted neutral, and repeats. Here that loop
is expectation-maximization (EM) for a Gaussian mixture, with soft labels for every emotion. It runs
only on the axes that separate emotions: on the others, clips cluster by their words.

Model, for clip i and emotion k. `shifts` is `means - prior_means`; it and `m`, the prior means, are
flattened to one row; `kron` is the Kronecker product and J a matrix of ones:

    points[i] | k ~ N(means[k], I)
    shifts        ~ N(0, inverse(prior_precision))
    inverse(prior_precision) = kron(offset_std^2 * J + diag(style_stds^2), I)
                               + intensity_std^2 * m' @ m
    emotion proportions of the unlabeled clips ~ Dirichlet(concentration)

The three terms move the means together, independently, and apart. `concentration` is 2 for neutral
and otherwise 1. A label is a noisy observation of the emotion, so, up to a constant per clip:

    log_likelihoods[k, i] = means[k] @ points[i]' - |means[k]|^2 / 2 + label_terms[k, i]
    label_terms[k, i]     = log(label_one_hot[k, i] + label_error_rate / (emotion_count - 1)),
                            or 0 if clip i is unlabeled

M-step: the posterior mean of the shifts, given the responsibilities r[k, i].

    counts[k]    = sum_i r[k, i]
    precision    = prior_precision + kron(diag(counts), I)
    residuals[k] = sum_i r[k, i] * (points[i] - prior_means[k])
    shifts       = residuals @ inverse(precision)

E-step, with the proportions integrated out. `dirichlet[k]` is `concentration[k]` plus the sum of
r[k, i] over the unlabeled clips; a clip's own previous responsibility is excluded from it.

    r[k, i] is proportional to exp(log_likelihoods[k, i]),
            times (dirichlet[k] - r[k, i]) if clip i is unlabeled

Clips of one emotion fit several hypotheses: all neutral, say, or all sad on another microphone. So
EM runs from several starts, and the results are averaged by their approximate log evidence.
`duplicate_counts` is the number of starts that reach the same means, which count once in total.

    log_evidence = sum_ki r[k, i] * (log_likelihoods[k, i] - log(r[k, i]))
                   - shifts @ prior_precision @ shifts' / 2 - log(det(precision)) / 2
                   + sum_k log(Gamma(dirichlet[k]))
    start_weights is proportional to exp(log_evidence / evidence_temperature) / duplicate_counts
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, softmax, xlogy

from tonefit.adaptation.config import TrainingConfig

_EM_ITERATION_COUNT = 12
# Two starts are duplicates if no coordinate of their means differs by this much.
_DUPLICATE_TOLERANCE = 0.3


@dataclass(frozen=True)
class NormalizationResult:
    """The estimates, averaged over the starts."""

    means: np.ndarray  # (emotions, axes)
    responsibilities: np.ndarray  # (clips, emotions)
    adaptation_weight: float  # From 0 to 1: how far unlabeled clips should move the model.


def fit_normalization(
    points: np.ndarray,
    labels: np.ndarray,
    prior_means: np.ndarray,
    style_stds: np.ndarray,
    neutral_index: int | None,
    config: TrainingConfig,
) -> NormalizationResult:
    """Fit the mixture to `points`, (clips, axes), of which the first `len(labels)` are labeled.

    `prior_means` is (emotions, axes) and centered on 0, and `style_stds` is (emotions,).
    `neutral_index` is None if neutral is not among the emotions.
    """
    emotion_count, axis_count = prior_means.shape
    labeled, unlabeled = slice(len(labels)), slice(len(labels), None)
    prior_precision = np.linalg.inv(
        np.kron(config.offset_std**2 + np.diag(style_stds**2), np.eye(axis_count))
        + config.intensity_std**2 * np.outer(prior_means, prior_means)
    )
    concentration = 1.0 + (np.arange(emotion_count) == neutral_index)
    label_one_hot = np.eye(emotion_count)[:, labels]
    label_terms = np.zeros((emotion_count, len(points)))
    label_terms[:, labeled] = np.log(label_one_hot + config.label_error_rate / (emotion_count - 1))

    # All starts run as one batch of shape (starts, emotions, clips). Clips are last because NumPy
    # is slow to reduce along a last axis as short as the emotions.
    means = _create_initial_means(points, prior_means)
    responsibilities = softmax(_compute_log_likelihoods(points, means, label_terms), axis=1)
    responsibilities[0, :, labeled] = label_one_hot
    for iteration in range(_EM_ITERATION_COUNT + 1):
        # M-step.
        counts = responsibilities.sum(axis=2)
        dirichlet = responsibilities[..., unlabeled].sum(axis=2) + concentration
        data_precision = counts.repeat(axis_count, axis=1)[..., None] * np.eye(prior_means.size)
        precision = prior_precision + data_precision
        residuals = responsibilities @ points - counts[..., None] * prior_means
        shifts = np.linalg.solve(precision, residuals.reshape(len(means), -1, 1))[..., 0]
        means = prior_means + shifts.reshape(means.shape)
        log_likelihoods = _compute_log_likelihoods(points, means, label_terms)
        if iteration == _EM_ITERATION_COUNT:
            break
        # E-step.
        log_likelihoods[..., unlabeled] += np.log(
            dirichlet[..., None] - responsibilities[..., unlabeled]
        )
        responsibilities = softmax(log_likelihoods, axis=1)

    clip_terms = responsibilities * log_likelihoods - xlogy(responsibilities, responsibilities)
    log_evidence = (
        clip_terms.sum(axis=(1, 2))
        - (shifts @ prior_precision * shifts).sum(axis=1) / 2
        - np.linalg.slogdet(precision).logabsdet / 2
        + gammaln(dirichlet).sum(axis=1)
    )
    start_distances = np.abs(means[:, None] - means).max(axis=(2, 3))
    duplicate_counts = (start_distances < _DUPLICATE_TOLERANCE).sum(axis=1)
    start_weights = softmax(log_evidence / config.evidence_temperature - np.log(duplicate_counts))
    adaptation_weights = _compute_adaptation_weights(counts, neutral_index, config)
    return NormalizationResult(
        means=np.tensordot(start_weights, means, 1),
        responsibilities=np.tensordot(start_weights, responsibilities, 1).T,
        adaptation_weight=float(start_weights @ adaptation_weights),
    )


def _create_initial_means(points: np.ndarray, prior_means: np.ndarray) -> np.ndarray:
    """Return the (starts, emotions, axes) means from which EM starts: `prior_means` plus offsets.

    Starts 0 and 1 have no offset; start 0 also takes the labels as certain in its first M-step.
    Start 2 centers the means on the centroid of `points`, and start 3 + k puts emotion k there.
    """
    centroid = points.mean(axis=0)
    offsets = np.vstack([np.zeros((2, len(centroid))), centroid, centroid - prior_means])
    return np.asarray(prior_means + offsets[:, None])


def _compute_log_likelihoods(
    points: np.ndarray, means: np.ndarray, label_terms: np.ndarray
) -> np.ndarray:
    """Return the (starts, emotions, clips) log-likelihoods of `points` under `means`."""
    log_likelihoods = means @ points.T
    log_likelihoods += label_terms
    log_likelihoods -= (means**2).sum(axis=2, keepdims=True) / 2
    return np.asarray(log_likelihoods)


def _compute_adaptation_weights(
    counts: np.ndarray, neutral_index: int | None, config: TrainingConfig
) -> np.ndarray:
    """Return each start's adaptation weight, from its soft `counts`, (starts, emotions).

        weight = max_adaptation_weight * min(neutral_fraction / full_weight_neutral_fraction, 1)

    As in the paper, neutral speech is the reference: anger alone does not identify the offset.
    """
    if neutral_index is None:
        return np.full(len(counts), config.max_adaptation_weight)
    neutral_fraction = counts[:, neutral_index] / counts.sum(axis=1)
    ramp = np.minimum(neutral_fraction / config.full_weight_neutral_fraction, 1)
    return np.asarray(config.max_adaptation_weight * ramp)
