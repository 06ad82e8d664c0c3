"""Queries on sample vectors. A vector is stale if another extractor computed it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sqlalchemy import ColumnElement, LargeBinary, Row, Select, select, type_coerce, update
from sqlalchemy.orm import Session

from tonefit.db.models import Sample, User, Vector
from tonefit.db.samples import select_user_samples

_BATCH_SIZE = 1_000


@dataclass(frozen=True)
class TrainingSamples:
    """One user's training data, oldest first. Vectors are (samples, dimensions)."""

    labeled_vectors: np.ndarray
    labels: Sequence[str]
    unlabeled_vectors: np.ndarray

    @classmethod
    def create_empty(cls, dimension_count: int) -> Self:
        empty_vectors = np.zeros((0, dimension_count), np.float32)
        return cls(empty_vectors, (), empty_vectors)


@dataclass(frozen=True)
class VectorSnapshot:
    """One user's vectors in the snapshot of `session`, except those of `excluded_ids`."""

    session: Session
    user: User
    dimension_count: int
    excluded_ids: Collection[str]

    def load_training_samples(
        self, emotions: Sequence[str], max_unlabeled_count: int
    ) -> TrainingSamples:
        """Load the samples labeled with one of `emotions`, and the newest unlabeled ones."""
        labeled_rows = self._load_rows(self._select_samples().where(Sample.label.in_(emotions)))
        unlabeled_rows = self._load_rows(self._select_unlabeled(max_unlabeled_count))
        return TrainingSamples(
            labeled_vectors=self._stack_vectors(labeled_rows),
            labels=[row.label for row in labeled_rows],
            unlabeled_vectors=self._stack_vectors(unlabeled_rows),
        )

    def list_unlabeled_samples(self, limit: int) -> Sequence[Sample]:
        """Return the newest `limit` unlabeled samples, newest first."""
        return self.session.scalars(self._select_unlabeled(limit)).all()

    def iterate_batches(
        self, since: datetime | None, until: datetime | None
    ) -> Iterator[Sequence[Row[datetime, str | None, np.ndarray]]]:
        """Yield the `created_at`, `label` and `vector` of the samples in the closed interval."""
        columns = Sample.created_at, Sample.label, Sample.vector
        query = self._select_samples().with_only_columns(*columns)
        if since:
            query = query.where(Sample.created_at >= since)
        if until:
            query = query.where(Sample.created_at <= until)
        return self.session.execute(query.execution_options(yield_per=_BATCH_SIZE)).partitions()

    def _select_samples(self) -> Select[Sample]:
        query = select_user_samples(self.user)
        return query.where(Sample.id.not_in(self.excluded_ids)) if self.excluded_ids else query

    def _select_unlabeled(self, limit: int) -> Select[Sample]:
        query = self._select_samples().where(Sample.label.is_(None))
        return query.order_by(Sample.position.desc()).limit(limit)

    def _load_rows(self, query: Select[Sample]) -> list[Any]:
        # For thousands of rows, raw bytes sorted in Python are faster than arrays sorted in SQL.
        raw_vector = type_coerce(Sample.vector, LargeBinary).label("vector")
        columns = query.with_only_columns(Sample.position, Sample.label, raw_vector)
        return sorted(self.session.connection().execute(columns).all(), key=attrgetter("position"))

    def _stack_vectors(self, rows: Sequence[Any]) -> np.ndarray:
        vectors = np.frombuffer(b"".join(row.vector for row in rows), Vector.DTYPE)
        return vectors.reshape(len(rows), self.dimension_count)


def list_stale_sample_ids(
    session: Session, extractor_name: str, user: User | None = None
) -> Sequence[str]:
    """Return the ids of the samples with a stale vector, for `user` or for all users."""
    query = select_user_samples(user) if user else select(Sample)
    return session.scalars(
        query.with_only_columns(Sample.id).where(_is_stale(extractor_name))
    ).all()


def is_sample_stale(session: Session, sample_id: str, extractor_name: str) -> bool:
    query = select(Sample.id).where(Sample.id == sample_id, _is_stale(extractor_name))
    return session.scalar(query) is not None


def update_sample_vector(
    session: Session, sample_id: str, vector: np.ndarray, extractor_name: str
) -> None:
    statement = update(Sample).where(Sample.id == sample_id)
    session.execute(statement.values(vector=vector, extractor=extractor_name))


def _is_stale(extractor_name: str) -> ColumnElement[bool]:
    # Two ranges, because `!=` cannot use the index.
    return (Sample.extractor < extractor_name) | (Sample.extractor > extractor_name)
