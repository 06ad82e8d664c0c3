"""Rank unlabeled samples by the value of a label. Neither paper has this stage.

It is margin sampling with a diversity penalty. From sample i's two highest classifier scores:

    uncertainty[i] = 1 / (1 + best[i] - second_best[i])

The most uncertain sample j is ranked next. Its label would partly determine those of similar
samples, so every uncertainty[i] is then multiplied by

    dissimilarity[j, i] = 1 - exp(-squared_distances[j, i] / bandwidth)

where `squared_distances` are Euclidean, between stored vectors, and `bandwidth` is half their
median.
"""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from tonefit.adaptation.training import UserModel

_BANDWIDTH_TO_MEDIAN_RATIO = 0.5


def rank_by_informativeness(model: UserModel, vectors: np.ndarray) -> np.ndarray:
    """Return the indices of `vectors`, (clips, dimensions), most informative to `model` first."""
    second_best, best = np.sort(model.forest.decision_function(vectors), axis=1)[:, -2:].T
    uncertainty = 1 / (1 + best - second_best)
    squared_distances = euclidean_distances(vectors.astype(float), squared=True)
    bandwidth = _BANDWIDTH_TO_MEDIAN_RATIO * np.median(squared_distances) + 1e-6
    dissimilarity = -np.expm1(-squared_distances / bandwidth)
    ranking = []
    is_ranked = np.zeros(len(vectors), bool)
    for _ in range(len(vectors)):
        index = int(np.where(is_ranked, -1, uncertainty).argmax())
        ranking.append(index)
        is_ranked[index] = True
        uncertainty *= dissimilarity[index]
    return np.array(ranking)
