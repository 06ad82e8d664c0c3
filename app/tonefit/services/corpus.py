"""Install the bundled corpus, and import or remove the operator's datasets."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tonefit.audio.io import decode_audio, encode_flac
from tonefit.core.exceptions import InvalidInputError, NotFoundError
from tonefit.datasets.corpus_file import compute_file_digest, read_corpus
from tonefit.datasets.extraction import CLEAN, FeatureFunction, extract_features
from tonefit.datasets.loading import Clip, Dataset
from tonefit.db import corpus
from tonefit.db.corpus import BUNDLED_SOURCE_NAME, INCOMPLETE_DIGEST, SourceSummary
from tonefit.db.database import Database
from tonefit.db.model_store import delete_population
from tonefit.db.models import CorpusRow, CorpusSource
from tonefit.features.extractor import FeatureExtractor

_BATCH_SIZE = 100


def install_bundled_corpus(database: Database, corpus_file: Path, extractor_name: str) -> None:
    """Copy the rows of `corpus_file` into `database`, unless this version is already there."""
    digest = compute_file_digest(corpus_file)
    with database.begin_transaction("corpus") as session:
        source = corpus.find_source(session, BUNDLED_SOURCE_NAME)
        if not source or (source.digest, source.extractor) != (digest, extractor_name):
            source = CorpusSource(name=BUNDLED_SOURCE_NAME, digest=digest, extractor=extractor_name)
            corpus.replace_source(session, source)
            corpus.insert_corpus(session, source.name, read_corpus(corpus_file))


def list_sources(database: Database) -> list[SourceSummary]:
    with database.open_read_session() as session:
        return corpus.list_source_summaries(session)


def import_dataset(database: Database, extractor: FeatureExtractor, dataset: Dataset) -> int:
    """Add `dataset` to the corpus, and return the clip count. Servers use it once complete."""
    name = dataset.name
    with database.open_read_session() as session:
        existing = corpus.find_source(session, name)
    if name == BUNDLED_SOURCE_NAME or (existing and existing.digest != INCOMPLETE_DIGEST):
        raise InvalidInputError(
            f"The corpus already has a source named {name!r}. Choose another --name, or first run "
            "`tonefit corpus remove`."
        )
    # No feature cache, because it would keep the speakers' vectors after their removal.
    feature_function = FeatureFunction(extractor.name, extractor.embed_audio)
    extracted = extract_features(dataset.clips, feature_function, CLEAN, cache_dir=None)
    clips, vectors = extracted.clips, extracted.features

    with database.begin_transaction("corpus") as session:
        source = CorpusSource(name=name, digest=INCOMPLETE_DIGEST, extractor=extractor.name)
        corpus.replace_source(session, source)
    with tqdm(desc=f"{name}, storing", total=len(clips), unit="clip") as progress:
        for start in range(0, len(clips), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            _insert_clips(database, dataset, clips[batch], vectors[batch])
            progress.update(len(clips[batch]))

    labels = repr([(clip.speaker, clip.emotion) for clip in clips]).encode()
    with database.begin_transaction("corpus") as session:
        source = _require_source(corpus.find_source(session, name), name)
        source.digest = hashlib.sha256(labels + vectors.tobytes()).hexdigest()
    return len(clips)


def remove_source(database: Database, name: str) -> None:
    if name == BUNDLED_SOURCE_NAME:
        raise InvalidInputError(
            f"{name!r} is the bundled corpus. Set TONEFIT_CORPUS_FILE to replace it."
        )
    with database.begin_transaction("corpus") as session:
        if not (source := corpus.find_source(session, name)):
            raise NotFoundError(f"The corpus has no source {name!r}. See `tonefit corpus list`.")
        corpus.delete_source(session, source)
        delete_population(session)
    database.request_wal_checkpoint()


def _insert_clips(
    database: Database, dataset: Dataset, clips: Sequence[Clip], vectors: np.ndarray
) -> None:
    """Store `clips` with their audio, from which a later encoder recomputes `vectors`."""
    rows = []
    for clip, vector in zip(clips, vectors, strict=True):
        row = CorpusRow(
            source=dataset.name,
            speaker=dataset.qualify_speaker(clip),
            condition=CLEAN.name,
            emotion=clip.emotion,
            vector=vector,
        )
        rows.append((row, encode_flac(decode_audio(clip.path.read_bytes()))))
    with database.begin_transaction("corpus") as session:
        _require_source(corpus.find_source(session, dataset.name), dataset.name)
        corpus.insert_rows_with_audio(session, rows)


def _require_source(source: CorpusSource | None, name: str) -> CorpusSource:
    if not source:
        raise NotFoundError(f"The source {name!r} was removed during its import.")
    return source
