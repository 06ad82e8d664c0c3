"""Define the data that the stages exchange, and compute statistics by group."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

# The condition of a clip without augmentation. It is stored with the corpus.
CLEAN_CONDITION = "clean"


@dataclass(frozen=True)
class Corpus:
    """The multi-speaker corpus, with one row per clip and recording condition."""

    vectors: np.ndarray  # (rows, dimensions)
    speakers: np.ndarray  # (rows,) of names, like the next two.
    conditions: np.ndarray
    emotions: np.ndarray

    def select_rows(self, index: np.ndarray | slice) -> Corpus:
        """Return the rows at `index`: a mask, an array of indices or a slice."""
        return Corpus(
            self.vectors[index], self.speakers[index], self.conditions[index], self.emotions[index]
        )


@dataclass(frozen=True)
class LabeledData:
    """A training set. `+` concatenates two of them."""

    features: np.ndarray  # (rows, dimensions)
    labels: np.ndarray  # (rows,) of emotion indices.

    def __add__(self, other: LabeledData) -> LabeledData:
        return LabeledData(
            np.vstack([self.features, other.features]), np.hstack([self.labels, other.labels])
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def imbalance_ratio(self) -> float:
        """The size of the largest class divided by that of the smallest nonempty class."""
        counts = self.count_labels()
        return float(counts.max() / counts[counts > 0].min())

    def select_rows(self, index: np.ndarray | slice) -> LabeledData:
        """Return the rows at `index`: a mask, an array of indices or a slice."""
        return LabeledData(self.features[index], self.labels[index])

    def create_empty(self) -> LabeledData:
        """Return a training set with the same dimensions and dtypes, and no rows."""
        return self.select_rows(slice(0))

    def count_labels(self, emotion_count: int = 0) -> np.ndarray:
        """Return the row count of each label, padded with zeros to `emotion_count` entries."""
        return np.bincount(self.labels, minlength=emotion_count)


def encode_groups(*keys: np.ndarray) -> np.ndarray:
    """Return (rows,) consecutive group indices, equal for rows that are equal in all `keys`."""
    combined_codes = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        values, codes = np.unique(key, return_inverse=True)
        combined_codes = combined_codes * len(values) + codes
    return np.unique(combined_codes, return_inverse=True)[1]


def compute_group_means(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the (groups, dimensions) means of `rows` by their group indices, `groups`."""
    weights = (1 / np.bincount(groups)[groups]).astype(rows.dtype)
    return np.asarray(sparse.csr_array((weights, (groups, np.arange(len(rows))))) @ rows)
