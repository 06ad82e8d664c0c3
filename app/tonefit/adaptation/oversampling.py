"""Generate virtual cases by iterative SMOTE (Bang 2019, section 3.4, algorithm 3).

SMOTE interpolates between a row of a class and one of its five nearest neighbors in that class:

    synthetic_row = row + u * (neighbor - row),  u uniform on [0, 1)

Each iteration grows the class that is currently smallest, counting earlier synthetic rows:

    size = min(size + ceil(growth * size), majority_size)

`growth` is 0.5 for as many iterations as there are classes, and then 2 while the imbalance ratio,
`majority_size` over the smallest size, is 2 or more. The thesis prints that condition inverted. It
also has no cap at `majority_size`, without which two classes can overtake each other indefinitely.
"""

import math
from collections import Counter, defaultdict

import numpy as np
from imblearn.over_sampling import SMOTE, RandomOverSampler
from sklearn import config_context

from tonefit.adaptation.data import LabeledData

MAX_IMBALANCE_RATIO = 2

_NEIGHBOR_COUNT = 5
_INITIAL_GROWTH = 0.5
_FINAL_GROWTH = 2


def generate_synthetic_rows(real_data: LabeledData, seed: int) -> LabeledData:
    """Return the synthetic rows that bring the imbalance ratio of `real_data` below 2."""
    rng = np.random.RandomState(seed)  # imbalanced-learn does not accept a Generator.
    data = real_data
    for neighbor_count, target_sizes in _plan_batches(real_data.count_labels()):
        data += _oversample_classes(data, target_sizes, neighbor_count, rng)
    return data.select_rows(slice(len(real_data), None))


def _plan_batches(counts: np.ndarray) -> list[tuple[int, dict[int, int]]]:
    """Return the iterations for classes of `counts` rows, as (neighbor count, sizes by label).

    Validation dominates the time of a sampler call. A class grows independently of the others, so
    the nth iterations of all classes form one batch if they have the same neighbor count.
    """
    sizes = {label: count for label, count in enumerate(counts.tolist()) if count}
    majority_size = max(sizes.values())
    batches: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    iteration_counts: Counter[int] = Counter()

    def grow_minority(growth: float) -> None:
        label, size = min(sizes.items(), key=lambda item: item[1])
        if size < majority_size:
            sizes[label] = min(size + math.ceil(growth * size), majority_size)
            neighbor_count = min(_NEIGHBOR_COUNT, size - 1)
            batches[iteration_counts[label], neighbor_count][label] = sizes[label]
            iteration_counts[label] += 1

    for _ in range(len(sizes)):
        grow_minority(_INITIAL_GROWTH)
    while majority_size / min(sizes.values()) >= MAX_IMBALANCE_RATIO:
        grow_minority(_FINAL_GROWTH)
    return [(neighbor_count, batch) for (_, neighbor_count), batch in sorted(batches.items())]


def _oversample_classes(
    data: LabeledData, target_sizes: dict[int, int], neighbor_count: int, rng: np.random.RandomState
) -> LabeledData:
    """Return the rows that grow classes of `data` to `target_sizes`, which is keyed by label."""
    if neighbor_count:
        sampler = SMOTE(
            sampling_strategy=target_sizes, k_neighbors=neighbor_count, random_state=rng
        )
    else:  # A class of one row can only be duplicated.
        sampler = RandomOverSampler(sampling_strategy=target_sizes, random_state=rng)
    # A sampler requires two classes, so one row of another class is passed with those that grow.
    is_input = np.isin(data.labels, list(target_sizes))
    is_input[is_input.argmin()] = True
    inputs = data.select_rows(is_input)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        features, labels = sampler.fit_resample(inputs.features, inputs.labels)
    return LabeledData(features, labels).select_rows(slice(len(inputs), None))
