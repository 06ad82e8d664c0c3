"""Project vectors to the few dimensions that separate one user's emotions.

The thesis's stages (Bang 2019, sections 3.2 to 3.5) use Euclidean distances between raw features.
Here they run in a space of `emotion_count - 1` dimensions, in which the nearest mean is the speaker
model's likeliest emotion. Classical multidimensional scaling gives the means in that space. With
`centering = I - 1 / emotion_count`, and M, W and b the speaker model's means, weights and biases:

    gram  = centering @ M @ W @ centering, symmetrized
    means = centering @ eigenvectors * sqrt(eigenvalues), without the smallest eigenvalue of gram

A vector's point is the solution, up to a constant that is the same for every emotion k, of

    point @ means[k]' - |means[k]|^2 / 2 = vector @ W[:, k] + b[k]

which is `point = vector @ matrix + shift`, where

    matrix = W @ pinv(means)'
    shift  = (b + |means|^2 / 2) @ pinv(means)'
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tonefit.adaptation.data import LabeledData
from tonefit.adaptation.population import PopulationPrior
from tonefit.adaptation.speaker_model import SpeakerModel

_MIN_EIGENVALUE = 1e-6


@dataclass(frozen=True)
class DiscriminantProjection:
    """An affine map from vectors to points, and the emotions' means among those points."""

    matrix: np.ndarray  # (dimensions, emotions - 1)
    shift: np.ndarray  # (emotions - 1,)
    means: np.ndarray  # (emotions, emotions - 1)

    @classmethod
    def from_speaker_model(cls, model: SpeakerModel) -> Self:
        """Return the projection of `model`, for vectors in the population's basis."""
        emotion_count = len(model.means)
        centering = np.eye(emotion_count) - 1 / emotion_count
        gram = centering @ model.means @ model.weights @ centering
        eigenvalues, eigenvectors = np.linalg.eigh((gram + gram.T) / 2)
        means = centering @ eigenvectors[:, 1:] * np.sqrt(eigenvalues[1:].clip(_MIN_EIGENVALUE))
        pseudo_inverse = np.linalg.pinv(means).T
        shift = (model.biases + (means**2).sum(axis=1) / 2) @ pseudo_inverse
        return cls(model.weights @ pseudo_inverse, shift, means)

    def compose_basis(self, basis: np.ndarray) -> Self:
        """Return the projection that multiplies by `basis` first, and so takes stored vectors."""
        return replace(self, matrix=basis @ self.matrix)

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (rows, emotions - 1) points of `vectors`, (rows, dimensions)."""
        return np.asarray(vectors @ self.matrix.astype(vectors.dtype) + self.shift)

    def compute_log_likelihoods(self, points: np.ndarray) -> np.ndarray:
        """Return the (rows, emotions) log-likelihoods of `points`, up to a constant per row."""
        return np.asarray(points @ self.means.T - (self.means**2).sum(axis=1) / 2)


def adapt_corpus_to_speaker(
    population: PopulationPrior, model: SpeakerModel, projection: DiscriminantProjection
) -> tuple[LabeledData, np.ndarray]:
    """Return the corpus moved to the means of `model`, and the candidate points for selection.

    `projection` is that of `model`. A corpus vector of emotion k becomes

        point = projection.transform(vector + model.means[k] - population.means[k])
    """
    known_count = len(population.emotions)
    shifts = (model.means[:known_count] - population.means) @ projection.matrix
    # Rows of other emotions have the label -1, which indexes this last row: the mean shift.
    shifts = np.vstack([shifts, shifts.mean(axis=0)])
    points = projection.transform(population.corpus_vectors) + shifts[population.corpus_labels]
    corpus = LabeledData(points, population.corpus_labels)

    # No corpus row is near a new emotion, so the residuals of emotion 0 are copied to its mean.
    candidates = corpus.select_rows(population.candidate_indices)
    residuals = candidates.features[candidates.labels == 0] - projection.transform(model.means[0])
    copies = [residuals + mean for mean in projection.transform(model.means[known_count:])]
    return corpus, np.vstack([candidates.features, *copies])
