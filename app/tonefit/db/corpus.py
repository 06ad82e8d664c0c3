"""Queries on the multi-user corpus. A source is the bundled corpus, or one imported dataset."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import delete, distinct, func, insert, select, update
from sqlalchemy.orm import Session

from tonefit.adaptation.data import Corpus
from tonefit.db.models import CorpusAudio, CorpusRow, CorpusSource

BUNDLED_SOURCE_NAME = "initial"
# The digest of a source whose import has not completed.
INCOMPLETE_DIGEST = ""

_BATCH_SIZE = 2_000


@dataclass(frozen=True)
class SourceSummary:
    name: str
    speaker_count: int
    row_count: int
    is_complete: bool


def find_source(session: Session, name: str) -> CorpusSource | None:
    return session.get(CorpusSource, name)


def replace_source(session: Session, source: CorpusSource) -> None:
    """Insert `source` with no rows, replacing any source of the same name."""
    session.execute(delete(CorpusRow).where(CorpusRow.source == source.name))
    session.merge(source)
    session.flush()


def delete_source(session: Session, source: CorpusSource) -> None:
    session.delete(source)


def insert_corpus(session: Session, source_name: str, corpus: Corpus) -> None:
    """Insert the rows of `corpus` into the source `source_name`, without audio."""
    for start in range(0, len(corpus.vectors), _BATCH_SIZE):
        batch = corpus.select_rows(slice(start, start + _BATCH_SIZE))
        labels = batch.speakers.tolist(), batch.conditions.tolist(), batch.emotions.tolist()
        rows = [
            {"vector": vector, "speaker": speaker, "condition": condition, "emotion": emotion}
            for vector, speaker, condition, emotion in zip(batch.vectors, *labels, strict=True)
        ]
        session.execute(insert(CorpusRow).values(source=source_name), rows)


def insert_rows_with_audio(session: Session, rows: Sequence[tuple[CorpusRow, bytes]]) -> None:
    session.add_all(row for row, _ in rows)
    session.flush()
    session.add_all(CorpusAudio(row_id=row.id, flac=flac) for row, flac in rows)


def list_source_summaries(session: Session) -> list[SourceSummary]:
    query = select(
        CorpusSource.name,
        func.count(distinct(CorpusRow.speaker)),
        func.count(CorpusRow.id),
        CorpusSource.digest != INCOMPLETE_DIGEST,
    )
    rows = session.execute(query.outerjoin(CorpusRow).group_by(CorpusSource.name))
    return sorted((SourceSummary(*row) for row in rows), key=lambda source: source.name)


def get_source_digests(session: Session, extractor_name: str) -> dict[str, str]:
    """Return the digest of each complete source for `extractor_name`, the bundled one first."""
    query = select(CorpusSource).where(
        CorpusSource.extractor == extractor_name, CorpusSource.digest != INCOMPLETE_DIGEST
    )
    sources = sorted(
        session.scalars(query), key=lambda source: (source.name != BUNDLED_SOURCE_NAME, source.name)
    )
    return {source.name: source.digest for source in sources}


def count_rows(session: Session, source_names: Collection[str]) -> int:
    query = select(func.count()).where(CorpusRow.source.in_(source_names))
    return session.execute(query).scalar_one()


def load_corpus(session: Session, source_names: Collection[str]) -> Corpus:
    """Load the rows of `source_names` in order, except those whose vector is empty."""
    query = (
        select(CorpusRow.vector, CorpusRow.speaker, CorpusRow.condition, CorpusRow.emotion)
        .where(func.length(CorpusRow.vector) > 0)
        .order_by(CorpusRow.id)
        # In batches, because the allocator does not return the memory of many small objects.
        .execution_options(yield_per=_BATCH_SIZE)
    )
    batches = [
        [np.array(column) for column in zip(*rows, strict=True)]
        for name in source_names
        for rows in session.execute(query.where(CorpusRow.source == name)).partitions()
    ]
    return Corpus(*map(np.concatenate, zip(*batches, strict=True)))


def list_stale_source_names(session: Session, extractor_name: str) -> Sequence[str]:
    """Return the imported sources whose vectors another extractor computed."""
    query = select(CorpusSource.name).where(
        CorpusSource.extractor != extractor_name, CorpusSource.name != BUNDLED_SOURCE_NAME
    )
    return session.scalars(query).all()


def update_source_extractor(session: Session, source_name: str, extractor_name: str) -> None:
    statement = update(CorpusSource).where(CorpusSource.name == source_name)
    session.execute(statement.values(extractor=extractor_name))


def list_row_ids(session: Session, source_name: str) -> Sequence[int]:
    return session.scalars(select(CorpusRow.id).where(CorpusRow.source == source_name)).all()


def find_row_audio(session: Session, row_id: int) -> bytes | None:
    return session.scalar(select(CorpusAudio.flac).where(CorpusAudio.row_id == row_id))


def update_row_vector(session: Session, row_id: int, vector: np.ndarray) -> None:
    session.execute(update(CorpusRow).where(CorpusRow.id == row_id).values(vector=vector))
