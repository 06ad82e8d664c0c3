"""Read and write `corpus.npz`, which holds the projection and the initial corpus."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tonefit.adaptation.data import Corpus
from tonefit.core.exceptions import ConfigurationError
from tonefit.core.files import write_atomically
from tonefit.features.extractor import ENCODER_NAME
from tonefit.features.projection import Projection
from tonefit.networks.quantization import quantize_int8


@dataclass(frozen=True)
class CorpusFile:
    """A projection, and the corpus whose vectors it produced."""

    projection: Projection
    corpus: Corpus


def write_corpus_file(corpus_file: CorpusFile, path: Path) -> None:
    """Write `corpus_file` to `path` atomically, with its vectors quantized to int8."""
    projection, corpus = corpus_file.projection, corpus_file.corpus
    vectors, vector_scale = quantize_int8(corpus.vectors)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        # The keys are a stored format.
        np.savez_compressed(
            file,
            encoder=ENCODER_NAME,
            mean=projection.mean,
            deviation=projection.std,
            matrix=projection.matrix,
            scale=projection.scale,
            vectors=vectors,
            vector_scale=vector_scale,
            speakers=corpus.speakers,
            conditions=corpus.conditions,
            emotions=corpus.emotions,
        )


def read_projection(path: Path) -> Projection:
    """Return the projection in `path`. Raise `ConfigurationError` if it is another encoder's."""
    with np.load(path) as arrays:
        if (encoder_name := str(arrays["encoder"])) != ENCODER_NAME:
            raise ConfigurationError(
                f"{path} was built for another encoder: {encoder_name!r}, expected "
                f"{ENCODER_NAME!r}. Run `tonefit corpus build`."
            )
        return Projection(arrays["mean"], arrays["deviation"], arrays["matrix"], arrays["scale"])


def read_corpus(path: Path) -> Corpus:
    """Return the corpus in `path`, with float32 vectors."""
    with np.load(path) as arrays:
        vectors = arrays["vectors"] * arrays["vector_scale"]
        return Corpus(vectors, arrays["speakers"], arrays["conditions"], arrays["emotions"])


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 hex digest of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
