"""Select similar data by Maximum Threshold Distance, MTD (Bang 2019, section 3.2).

For candidate i and the user's emotions j and k (equations 8 and 9, and algorithm 1):

    distances[i, k] = |candidates[i] - means[k]|
    thresholds[k]   = max_j |means[k] - means[j]| / 2

Candidate i is selected if distances[i, k] < thresholds[k] for any k. Its label in the corpus is
ignored, and becomes argmin_k distances[i, k].
"""

import numpy as np
from scipy.spatial.distance import cdist

from tonefit.adaptation.data import LabeledData


def select_by_mtd(candidates: np.ndarray, means: np.ndarray) -> LabeledData:
    """Return the selected rows of `candidates`, labeled with indices into the user's `means`.

    Both are (rows, dimensions). A single mean has a threshold of 0, and selects no rows.
    """
    thresholds = cdist(means, means).max(axis=1) / 2
    distances = cdist(candidates, means)
    is_selected = (distances < thresholds).any(axis=1)
    return LabeledData(candidates, distances.argmin(axis=1)).select_rows(is_selected)
