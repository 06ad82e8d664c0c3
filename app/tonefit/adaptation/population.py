"""Fit the prior for every user to the corpus. Neither paper has this stage.

A session is one speaker in one recording condition. A vector of emotion k, from session s of
speaker p, follows a random-effects model:

    vector = means[k] + offsets[s] + styles[p, k] + noise

`means` and `offsets` are least-squares estimates, and `styles[p, k]` is the mean of what remains.
With cov(x) the mean of x' @ x over the rows x:

    within            = pooled covariance within each pair of session and emotion
    channel_offsets   = offsets[s] - mean of the offsets of speaker p's sessions
    noise_covariance  = (1 - noise_shrinkage) * within + noise_shrinkage * mean(diag(within)) * I
                        + channel_noise_weight * cov(channel_offsets)

A generalized eigendecomposition gives the basis that whitens the noise and decorrelates the
offsets, so that `speaker_model.py` can treat the dimensions as independent:

    basis' @ noise_covariance @ basis = I
    basis' @ cov(offsets) @ basis     = diag(eigenvalues)

In that basis, the prior variances of a new user's offset and styles are, per dimension:

    offset_variance = offset_variance_scale * eigenvalues + offset_variance_floor
    style_variance  = style_variance_scale * mean(styles^2) + style_variance_floor
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.linear_model import LogisticRegression

from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.data import (
    CLEAN_CONDITION,
    Corpus,
    LabeledData,
    compute_group_means,
    encode_groups,
)
from tonefit.core.exceptions import ConfigurationError

_LEAST_SQUARES_ITERATION_COUNT = 4


@dataclass(frozen=True)
class PopulationPrior:
    """The fitted prior. All arrays after `basis` are expressed in that basis.

    The field names are the keys of `to_arrays`: a stored prior with other names is refitted.
    """

    config: TrainingConfig
    emotions: tuple[str, ...]  # The requested emotions that the corpus has.
    new_emotions: tuple[str, ...]  # The others, which are learned only from a user's labels.
    basis: np.ndarray  # (dimensions, dimensions): `stored_vector @ basis` is in this basis.
    means: np.ndarray  # (emotions, dimensions)
    # (dimensions, emotions - 1): orthonormal, and spanning the differences between the means.
    emotion_axes: np.ndarray
    offset_variance: np.ndarray  # (dimensions,)
    style_variance: np.ndarray  # (dimensions,)
    # The logits for an unknown speaker are `vector @ general_weights + general_biases`.
    general_weights: np.ndarray  # (dimensions, emotions)
    general_biases: np.ndarray  # (emotions,)
    # The corpus's clean rows, minus their sessions' offsets.
    corpus_vectors: np.ndarray  # (rows, dimensions)
    corpus_labels: np.ndarray  # (rows,) of indices into `emotions`, or -1 for another emotion.
    corpus_speakers: np.ndarray  # (rows,) of speaker indices.
    candidate_indices: np.ndarray  # The fixed random subset of the rows that selection considers.

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return every field except `config` as an array that `np.savez` stores without pickle."""
        return {name: np.asarray(getattr(self, name)) for name in self._list_array_names()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], config: TrainingConfig) -> Self:
        """Restore a prior from the `arrays` of `to_arrays`. Raise `ValueError` for other keys."""
        expected_names, names = set(cls._list_array_names()), set(arrays)
        if names != expected_names:
            raise ValueError(
                f"`arrays` has the missing keys {sorted(expected_names - names)} and the unknown "
                f"keys {sorted(names - expected_names)}"
            )
        values: dict[str, Any] = dict(arrays)
        for name in ("emotions", "new_emotions"):
            values[name] = tuple(values[name].tolist())
        return cls(config=config, **values)

    @classmethod
    def _list_array_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "config"]


def fit_population_prior(
    corpus: Corpus, emotions: Sequence[str], config: TrainingConfig
) -> PopulationPrior:
    """Fit the prior to `corpus`, which must have two or more of the requested `emotions`.

    The corpus's other emotions still contribute to the offsets and the variances.
    """
    emotion_names, emotion_indices = np.unique(corpus.emotions, return_inverse=True)
    known_emotions = tuple(name for name in emotions if name in emotion_names)
    if len(known_emotions) < 2:
        raise ConfigurationError(
            "TONEFIT_EMOTIONS must include two or more of the corpus's emotions: "
            f"{', '.join(emotion_names)}. It is the complete, comma-separated list, and was read "
            f"as {list(emotions)}."
        )
    vectors = corpus.vectors.astype(np.float32, copy=False)
    speakers = encode_groups(corpus.speakers)
    sessions = encode_groups(speakers, corpus.conditions)
    means, offsets = _fit_means_and_offsets(vectors, emotion_indices, sessions)

    session_speakers = _get_group_values(speakers, sessions)
    channel_offsets = _subtract_group_means(
        offsets, compute_group_means(offsets, session_speakers), session_speakers
    )
    noise_covariance = _estimate_within_covariance(
        vectors, encode_groups(sessions, emotion_indices), config.noise_shrinkage
    )
    noise_covariance += config.channel_noise_weight * _compute_covariance(channel_offsets)
    eigenvalues, basis = scipy.linalg.eigh(_compute_covariance(offsets), noise_covariance)

    style_groups = encode_groups(speakers, emotion_indices)
    styles = compute_group_means(_subtract_group_means(vectors, offsets, sessions), style_groups)
    styles = (styles - means[_get_group_values(emotion_indices, style_groups)]) @ basis

    known_means = means[np.searchsorted(emotion_names, known_emotions)] @ basis
    mean_axes = np.linalg.svd(known_means - known_means.mean(axis=0), full_matrices=False).Vh

    labels = np.array(
        [known_emotions.index(name) if name in known_emotions else -1 for name in emotion_names]
    )[emotion_indices]
    is_known, is_clean = labels >= 0, corpus.conditions == CLEAN_CONDITION
    basis_float32 = basis.astype(np.float32)
    general_weights, general_biases = _fit_general_classifier(
        LabeledData(vectors[is_known] @ basis_float32, labels[is_known]),
        np.where(is_clean[is_known], config.clean_row_weight, 1),
        config,
    )

    clean_vectors = _subtract_group_means(vectors[is_clean], offsets, sessions[is_clean])
    shuffled_indices = np.random.default_rng(0).permutation(len(clean_vectors))
    return PopulationPrior(
        config=config,
        emotions=known_emotions,
        new_emotions=tuple(name for name in emotions if name not in known_emotions),
        basis=basis,
        means=known_means,
        emotion_axes=mean_axes[: len(known_emotions) - 1].T,
        offset_variance=(
            config.offset_variance_scale * eigenvalues.clip(0) + config.offset_variance_floor
        ),
        style_variance=(
            config.style_variance_scale * np.mean(styles**2, axis=0) + config.style_variance_floor
        ),
        general_weights=general_weights,
        general_biases=general_biases,
        corpus_vectors=clean_vectors @ basis_float32,
        corpus_labels=labels[is_clean],
        corpus_speakers=speakers[is_clean],
        candidate_indices=shuffled_indices[: config.candidate_count],
    )


def _fit_general_classifier(
    data: LabeledData, row_weights: np.ndarray, config: TrainingConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (dimensions, emotions) weights and the biases of a logistic regression on `data`.

    It is discriminative because an unknown speaker's offset remains, and is far from Gaussian.
    """
    # The full penalty would underfit a small corpus.
    penalty = config.general_l2_penalty * min(1, len(data) / config.full_penalty_row_count)
    regression = LogisticRegression(C=1 / penalty, class_weight="balanced", tol=1e-3)
    regression.fit(data.features, data.labels, row_weights / row_weights.mean())
    weights, biases = regression.coef_.T, regression.intercept_
    if len(biases) == 1:  # For two classes, scikit-learn stores only the second's logit.
        weights, biases = np.hstack([0 * weights, weights]), np.hstack([0, biases])
    return weights.astype(float), biases.astype(float)


def _fit_means_and_offsets(
    vectors: np.ndarray, emotion_indices: np.ndarray, sessions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (emotions, dimensions) means and (sessions, dimensions) offsets of `vectors`.

    Sessions differ in their proportions of emotions, so the estimates alternate:

        offsets[s] = mean over the rows of session s of (vector - means[its emotion])
        means[k]   = mean over the rows of emotion k of (vector - offsets[its session])
    """
    emotion_means = compute_group_means(vectors, emotion_indices)
    session_means = compute_group_means(vectors, sessions)
    counts = np.zeros((len(session_means), len(emotion_means)), np.float32)
    np.add.at(counts, (sessions, emotion_indices), 1)
    means = emotion_means
    for _ in range(_LEAST_SQUARES_ITERATION_COUNT):
        offsets = session_means - counts @ means / counts.sum(axis=1, keepdims=True)
        means = emotion_means - counts.T @ offsets / counts.sum(axis=0)[:, None]
    return means, offsets


def _estimate_within_covariance(
    vectors: np.ndarray, groups: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Return the pooled covariance of `vectors` within `groups`, shrunk toward a multiple of I."""
    means = compute_group_means(vectors, groups)
    degrees_of_freedom = max(len(vectors) - len(means), 1)
    within = _compute_covariance(_subtract_group_means(vectors, means, groups))
    within = within * len(vectors) / degrees_of_freedom
    isotropic = within.diagonal().mean() * np.eye(len(within))
    return np.asarray((1 - shrinkage) * within + shrinkage * isotropic)


def _get_group_values(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return one of the per-row `values` for each group, within which they are constant."""
    return np.asarray(values[np.unique(groups, return_index=True)[1]])


def _subtract_group_means(vectors: np.ndarray, means: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `vectors - means[groups]` in one allocation: these are start-up's largest arrays."""
    residuals = means[groups]
    return np.asarray(np.subtract(vectors, residuals, out=residuals))


def _compute_covariance(residuals: np.ndarray) -> np.ndarray:
    """Return the covariance of `residuals`, (rows, dimensions), about a mean of zero."""
    return np.asarray(residuals.T @ residuals / len(residuals), np.float64)
