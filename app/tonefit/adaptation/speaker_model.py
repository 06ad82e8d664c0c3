"""Estimate one user's emotion means and linear classifier: the prior, updated by their clips.

The thesis takes the plain mean of each emotion's samples (Bang 2019, section 3.2, equation 7). With
one or two clips, that is too noisy to relabel a corpus by. Posterior means replace it here, and
exist for absent emotions too.

In the population's basis, every dimension is an independent random-effects model. For emotion k,
`counts[k]` and `sample_means[k]` are the count and the mean of the user's clips, weighted by the
responsibilities from `normalization.py`, and by `unlabeled_sample_weight` for unlabeled clips:

    means[k]        = prior_means[k] + offset + style[k]
    offset          ~ N(0, offset_variance)
    style[k]        ~ N(0, style_variance[k])
    sample_means[k] ~ N(means[k], 1 / counts[k])

Its posterior has a closed form, in which `offset` and `means` denote posterior means:

    precision[k]              = 1 / (style_variance[k] + 1 / counts[k])
    offset_posterior_variance = 1 / (1 / offset_variance + sum_k precision[k])
    offset                    = offset_posterior_variance
                                * sum_k precision[k] * (sample_means[k] - prior_means[k])
    shrinkage[k]              = 1 - precision[k] * style_variance[k]
    means[k]                  = shrinkage[k] * (prior_means[k] + offset)
                                + (1 - shrinkage[k]) * sample_means[k]
    posterior_variance[k]     = shrinkage[k] * style_variance[k]
                                + shrinkage[k]^2 * offset_posterior_variance

Along the emotion axes, the means from `normalization.py` then replace these. The classifier is
linear discriminant analysis. Its covariance adds the corpus's noise (1), the uncertainty of the
means, and the user's `residuals`: the clips minus their expected sample means.

    covariance    = diag(1 + mean_k posterior_variance[k])
                    + residuals' @ residuals / noise_pseudo_count
    weights[:, k] = inverse(covariance) @ means[k]'
    biases[k]     = -means[k] @ weights[:, k] / 2
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from tonefit.adaptation.normalization import NormalizationResult, fit_normalization
from tonefit.adaptation.population import PopulationPrior

_CALM_EMOTIONS = ("neutral", "sadness", "boredom")


@dataclass(frozen=True)
class SpeakerModel:
    """A linear classifier in the population's basis, with logits `vector @ weights + biases`."""

    means: np.ndarray  # (emotions, dimensions)
    weights: np.ndarray  # (dimensions, emotions)
    biases: np.ndarray  # (emotions,)
    label_posterior: np.ndarray  # (labeled clips,): the probability that each label is correct.
    # 0 for the general classifier, and n / (n + 1) for a posterior from n clips.
    adaptation_ratio: float


def fit_speaker_model(
    population: PopulationPrior,
    emotion_count: int,
    labeled_vectors: np.ndarray,
    labels: np.ndarray,
    unlabeled_vectors: np.ndarray,
) -> SpeakerModel:
    """Return the user's model, by two linear interpolations from the general classifier.

    The first moves toward the posterior from the n labeled clips, with weight n / (n +
    general_pseudo_count). The second moves toward the posterior from all clips, with the
    normalization's `adaptation_weight` times `_compute_unlabeled_weight`.

    Vectors are stored vectors, (clips, dimensions). `labels` are indices below `emotion_count`;
    those past the population's emotions are new emotions.
    """
    config = population.config
    model = SpeakerModel(
        means=population.means,
        weights=population.general_weights,
        biases=population.general_biases,
        label_posterior=np.ones(len(labels)),
        adaptation_ratio=0,
    )
    if len(labels):
        supervised_model, _ = _fit_posterior(population, emotion_count, labeled_vectors, labels)
        if emotion_count > len(population.emotions):
            # The general classifier has no logit for a new emotion, so it cannot be interpolated.
            model = supervised_model
        else:
            weight = len(labels) / (len(labels) + config.general_pseudo_count)
            model = _interpolate_models(model, supervised_model, weight)
    if len(unlabeled_vectors) and config.use_normalization:
        vectors = np.vstack([labeled_vectors, unlabeled_vectors])
        adapted_model, weight = _fit_posterior(population, emotion_count, vectors, labels)
        weight *= _compute_unlabeled_weight(population, vectors)
        model = _interpolate_models(model, adapted_model, weight)
    return model


def _fit_posterior(
    population: PopulationPrior, emotion_count: int, vectors: np.ndarray, labels: np.ndarray
) -> tuple[SpeakerModel, float]:
    """Return the posterior model and the normalization's `adaptation_weight`.

    The first `len(labels)` of the stored `vectors` are labeled. There may be thousands, so only
    their sums and projections are converted to the population's basis.
    """
    config, axes = population.config, population.emotion_axes
    # The prior of a new emotion is the centroid of the known ones, with a larger variance.
    is_new = np.arange(emotion_count) >= len(population.emotions)
    centroid = population.means.mean(axis=0)
    prior_means = np.vstack([population.means, np.tile(centroid, (int(is_new.sum()), 1))])
    style_variance = np.where(
        is_new[:, None], config.new_emotion_style_variance, population.style_variance
    )

    normalization = _normalize_on_axes(population, prior_means, is_new, vectors, labels)
    is_labeled = np.arange(len(vectors)) < len(labels)
    clip_weights = np.where(is_labeled, 1, config.unlabeled_sample_weight)
    responsibilities = normalization.responsibilities * clip_weights[:, None]
    counts = responsibilities.sum(axis=0)[:, None]
    stored_means = (responsibilities.T / np.maximum(counts, 1e-12)).astype(vectors.dtype) @ vectors
    sample_means = stored_means @ population.basis

    precision = counts / (1 + counts * style_variance)
    offset_posterior_variance = 1 / (1 / population.offset_variance + precision.sum(axis=0))
    offset = offset_posterior_variance * (precision * (sample_means - prior_means)).sum(axis=0)
    shrinkage = 1 - precision * style_variance
    means = shrinkage * (prior_means + offset) + (1 - shrinkage) * sample_means
    means += (normalization.means - means @ axes) @ axes.T
    posterior_variance = style_variance * shrinkage + offset_posterior_variance * shrinkage**2

    # Variation within one of the user's emotions, such as the words, is noise too. The sign of the
    # residuals does not affect the covariance, and this order saves a copy.
    residuals = normalization.responsibilities.astype(vectors.dtype) @ stored_means
    residuals -= vectors
    weights = _solve_covariance_system(
        variance=1 + posterior_variance.mean(axis=0),
        residuals=residuals,
        basis=population.basis / np.sqrt(config.noise_pseudo_count),
        targets=means.T,
    )
    model = SpeakerModel(
        means=means,
        weights=weights,
        biases=-(means * weights.T).sum(axis=1) / 2,
        label_posterior=normalization.responsibilities[np.arange(len(labels)), labels],
        adaptation_ratio=len(vectors) / (len(vectors) + 1),
    )
    return model, normalization.adaptation_weight


def _normalize_on_axes(
    population: PopulationPrior,
    prior_means: np.ndarray,
    is_new: np.ndarray,
    vectors: np.ndarray,
    labels: np.ndarray,
) -> NormalizationResult:
    """Run `fit_normalization` on the coordinates of `vectors` along the emotion axes.

    The offset outside the axes predicts part of the offset along them. So the mean of `vectors` is
    split into an emotion component and a remainder, which becomes the origin:

        mean - centroid   = emotion_component @ axes' + error,  error ~ N(0, diag(variance))
        emotion_component = its generalized least-squares estimate
        origin            = mean @ axes - emotion_component
    """
    config, axes, emotions = population.config, population.emotion_axes, population.emotions
    centroid = prior_means.mean(axis=0)
    mean = vectors.mean(axis=0) @ population.basis
    variance = population.offset_variance + population.style_variance + 1 / len(vectors)
    weighted_axes = axes / variance[:, None]
    emotion_component = np.linalg.solve(weighted_axes.T @ axes, weighted_axes.T @ (mean - centroid))
    origin = mean @ axes - emotion_component
    normalization = fit_normalization(
        points=_project_vectors(population, vectors, axes) - origin,
        labels=labels,
        prior_means=(prior_means - centroid) @ axes,
        style_stds=np.where(is_new, config.new_emotion_style_std, config.style_std),
        neutral_index=emotions.index("neutral") if "neutral" in emotions else None,
        config=config,
    )
    return replace(normalization, means=normalization.means + origin)


def _compute_unlabeled_weight(population: PopulationPrior, vectors: np.ndarray) -> float:
    """Return a weight from 0 to 1 that is high if the stored `vectors` are calm or varied.

    Uniformly excited clips get 0: mild anger is indistinguishable from neutral plus an offset.
    """
    config = population.config
    logits = _project_vectors(population, vectors, population.general_weights)
    logits += population.general_biases
    mean_probabilities = softmax(logits / config.general_temperature, axis=1).mean(axis=0)
    calm_fraction = mean_probabilities[np.isin(population.emotions, _CALM_EMOTIONS)].sum()
    variance = _project_vectors(population, vectors, population.emotion_axes).var(axis=0).mean()
    return max(
        float(np.interp(calm_fraction, config.calm_fraction_ramp, (0, 1))),
        float(np.interp(variance, config.variance_ramp, (0, 1))),
    )


def _project_vectors(
    population: PopulationPrior, vectors: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return `vectors @ population.basis @ directions`, multiplied in the cheaper order."""
    return np.asarray(vectors @ (population.basis @ directions).astype(vectors.dtype), float)


def _interpolate_models(base: SpeakerModel, adapted: SpeakerModel, weight: float) -> SpeakerModel:
    """Return `(1 - weight) * base + weight * adapted`, field by field."""
    base_weight = 1 - weight
    return SpeakerModel(
        means=base_weight * base.means + weight * adapted.means,
        weights=base_weight * base.weights + weight * adapted.weights,
        biases=base_weight * base.biases + weight * adapted.biases,
        label_posterior=base_weight * base.label_posterior + weight * adapted.label_posterior,
        adaptation_ratio=base_weight * base.adaptation_ratio + weight * adapted.adaptation_ratio,
    )


def _solve_covariance_system(
    variance: np.ndarray, residuals: np.ndarray, basis: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Solve `(diag(variance) + noise' @ noise) @ x = targets`, where `noise = residuals @ basis`.

    `variance` is (dimensions,), `residuals` is (clips, dimensions), and `targets` and the result
    are (dimensions, emotions).
    """
    if len(residuals) > len(variance):
        scatter = basis.T @ (residuals.T @ residuals) @ basis
        return np.asarray(np.linalg.solve(np.diag(variance) + scatter, targets))
    # The Woodbury identity reduces the system to (clips, clips).
    noise = residuals @ basis
    scaled_targets, scaled_noise = targets / variance[:, None], noise / variance
    capacitance = np.eye(len(noise)) + scaled_noise @ noise.T
    correction = scaled_noise.T @ np.linalg.solve(capacitance, noise @ scaled_targets)
    return np.asarray(scaled_targets - correction)
