"""Fill the user's absent emotions from the most similar speaker (Bang 2019, section 3.3).

Eight distribution factors describe the rows of one speaker and emotion, in each dimension
(equations 10 to 16). With `residuals` the rows minus their mean:

    mean, median, maximum, minimum
    variance = mean(residuals^2), and its square root
    skewness = mean(residuals^3) / variance^1.5
    kurtosis = mean(residuals^4) / variance^2 - 3

For corpus speaker p, summed over the emotions that both have, the factors and the dimensions
(equation 17):

    squared_distances[p] = sum (factors[p] - user_factors)^2

The nearest speaker maximizes the similarity of equation 18, 1 / (1 + distance). Unlike in the
thesis, a factor is omitted if the user has too few rows to define it, and a speaker who has fewer
of the user's emotions than another is infinitely distant.
"""

import numpy as np

from tonefit.adaptation.data import LabeledData

# The row count that defines each factor, in the order above.
_MIN_ROWS_BY_FACTOR = np.array([1, 1, 2, 2, 2, 2, 3, 4])


def map_absent_emotions(
    user_data: LabeledData, corpus: LabeledData, speakers: np.ndarray, absent_labels: np.ndarray
) -> LabeledData:
    """Return, for each of `absent_labels`, the `corpus` rows of the nearest speaker who has it.

    `speakers` holds the speaker index of each corpus row. Empty `user_data` gives no rows.
    """
    if not len(user_data) or not len(absent_labels):
        return user_data.create_empty()
    squared_distances = _compute_squared_distances(user_data, corpus, speakers)
    is_mapped = np.zeros(len(corpus), bool)
    for label in np.intersect1d(absent_labels, corpus.labels):
        corpus_mask = corpus.labels == label
        candidate_speakers = speakers[corpus_mask]
        nearest_speaker = candidate_speakers[squared_distances[candidate_speakers].argmin()]
        is_mapped |= corpus_mask & (speakers == nearest_speaker)
    return corpus.select_rows(is_mapped)


def _compute_squared_distances(
    user_data: LabeledData, corpus: LabeledData, speakers: np.ndarray
) -> np.ndarray:
    """Return the squared distance from `user_data` to each speaker, by speaker index."""
    squared_distances, common_emotion_counts = np.zeros((2, speakers.max() + 1))
    for label in np.intersect1d(user_data.labels, corpus.labels):
        user_points = user_data.features[user_data.labels == label]
        corpus_mask = corpus.labels == label
        _, user_factors = _compute_factors(user_points, np.zeros(len(user_points), int))
        speaker_indices, factors = _compute_factors(
            corpus.features[corpus_mask], speakers[corpus_mask]
        )
        differences = (factors - user_factors)[:, len(user_points) >= _MIN_ROWS_BY_FACTOR]
        squared_distances[speaker_indices] += (differences**2).sum(axis=(1, 2))
        common_emotion_counts[speaker_indices] += 1
    is_comparable = common_emotion_counts == common_emotion_counts.max()
    return np.where(is_comparable, squared_distances, np.inf)


def _compute_factors(points: np.ndarray, speakers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `speakers`, and the (speakers, 8, dimensions) factors of `points`."""
    speaker_indices, counts = np.unique(speakers, return_counts=True)
    starts = np.cumsum(counts) - counts
    # Sort each dimension by speaker and then by value, so that order statistics are lookups.
    order = np.lexsort((points, np.broadcast_to(speakers[:, None], points.shape)), axis=0)
    sorted_points = np.take_along_axis(points, order, axis=0)

    def average_by_speaker(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(values, starts) / counts[:, None])

    mean = average_by_speaker(sorted_points)
    median = (sorted_points[starts + (counts - 1) // 2] + sorted_points[starts + counts // 2]) / 2
    maximum, minimum = sorted_points[starts + counts - 1], sorted_points[starts]
    residuals = sorted_points - mean.repeat(counts, axis=0)
    squared_residuals = residuals**2
    variance = average_by_speaker(squared_residuals)
    nonzero_variance = np.maximum(variance, 1e-12)
    skewness = average_by_speaker(squared_residuals * residuals) / nonzero_variance**1.5
    kurtosis = average_by_speaker(squared_residuals**2) / nonzero_variance**2 - 3
    factors = [mean, median, maximum, minimum, variance, np.sqrt(variance), skewness, kurtosis]
    return speaker_indices, np.stack(factors, axis=1)
