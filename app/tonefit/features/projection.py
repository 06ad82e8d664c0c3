"""Reduce the encoder's statistics to their leading principal components.

    vector = clip((statistics - mean) / std, -3, 3) @ matrix * scale

The projection is fitted once, on the corpus, and is stored in the corpus file.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.linalg

from tonefit.networks.quantization import INT7_MAX, QuantizedMatMul, quantize_int8

_COMPONENT_COUNT = 384
# A unit that is inactive in the corpus can be large in another language, and must not dominate.
_MAX_Z_SCORE = 3
_VARIANCE_BATCH_SIZE = 1024
# The parameters of randomized PCA.
_OVERSAMPLE_COUNT = 32
_POWER_ITERATION_COUNT = 2


@dataclass(frozen=True)
class Projection:
    """The parameters of the equation above."""

    mean: np.ndarray  # (statistics,)
    std: np.ndarray  # (statistics,)
    matrix: np.ndarray  # (statistics, dimensions), int8.
    scale: np.ndarray  # (dimensions,)

    def compute_digest(self) -> str:
        """Return 12 hex digits that identify the parameters."""
        digest = hashlib.sha256()
        # This order is part of the extractor's name, which is stored with every vector.
        for array in (self.mean, self.std, self.matrix, self.scale):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:12]


class Projector:
    """A `Projection` in integer arithmetic: in float32, its matrix would outsize the encoder."""

    def __init__(self, projection: Projection, model_dir: Path) -> None:
        self._projection = projection
        self._matmul = QuantizedMatMul(projection.matrix, model_dir)

    def transform(self, statistics: np.ndarray) -> np.ndarray:
        """Return the (clips, dimensions) vectors of `statistics`, (clips, statistics)."""
        z_scores = _standardize_statistics(statistics, self._projection.mean, self._projection.std)
        z_scores *= INT7_MAX / _MAX_Z_SCORE
        scale = self._projection.scale * (_MAX_Z_SCORE / INT7_MAX)
        return np.asarray(self._matmul.multiply_rows(z_scores) * scale)


def fit_projection(statistics: np.ndarray, blocks: Sequence[tuple[int, float]]) -> Projection:
    """Fit a weighted PCA to `statistics`, (clips, statistics).

    `blocks` holds the size and the weight of each consecutive block of columns.
    """
    block_sizes, block_weights = zip(*blocks, strict=True)
    mean = statistics.mean(axis=0, dtype=np.float32)
    variance = np.zeros_like(mean)
    for batch in np.array_split(statistics, len(statistics) // _VARIANCE_BATCH_SIZE + 1):
        variance += ((batch - mean) ** 2).sum(axis=0) / len(statistics)
    # Shrink halfway to the block's median, so that nearly constant units are not amplified.
    medians = [np.median(block) for block in np.split(variance, np.cumsum(block_sizes)[:-1])]
    std = np.sqrt((variance + np.repeat(medians, block_sizes)) / 2 + 1e-12, dtype=np.float32)

    weights = np.repeat(block_weights, block_sizes).astype(np.float32)
    z_scores = _standardize_statistics(statistics, mean, std)
    z_scores *= weights
    matrix, scale = quantize_int8(_compute_principal_axes(z_scores) * weights[:, None])
    return Projection(mean, std, matrix, scale)


def _standardize_statistics(
    statistics: np.ndarray, mean: np.ndarray, std: np.ndarray
) -> np.ndarray:
    z_scores = np.subtract(statistics, mean, dtype=np.float32)
    z_scores /= std
    return np.asarray(z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores))


def _compute_principal_axes(rows: np.ndarray) -> np.ndarray:
    """Return the (columns, components) axes of `rows` by subspace iteration, without a copy."""
    shape = (rows.shape[1], _COMPONENT_COUNT + _OVERSAMPLE_COUNT)
    subspace = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_POWER_ITERATION_COUNT):
        subspace = scipy.linalg.qr(rows.T @ (rows @ subspace), mode="economic")[0]
    scores = rows @ subspace
    eigenvectors = np.linalg.eigh(scores.T @ scores).eigenvectors
    return np.asarray(subspace @ eigenvectors[:, ::-1][:, :_COMPONENT_COUNT])
