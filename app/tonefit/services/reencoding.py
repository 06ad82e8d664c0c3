"""Recompute stored vectors from their audio after the extractor changes."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from tonefit.audio.io import decode_audio
from tonefit.core.exceptions import InvalidAudioError, TonefitError, UserNotFoundError
from tonefit.db import corpus, samples, users, vectors
from tonefit.db.database import Database
from tonefit.db.models import Sample, User
from tonefit.db.vectors import VectorSnapshot
from tonefit.features.extractor import FeatureExtractor

# The extractor name of a source whose rows are partly re-encoded. No server uses such a source.
_MIXED_EXTRACTOR_NAME = "mixed"

logger = logging.getLogger(__name__)


class VectorLoader:
    """The only reader of sample vectors. It re-encodes stale ones first.

    A stale sample whose audio cannot be decoded stays stored, and is left out of snapshots.
    """

    def __init__(self, database: Database, extractor: FeatureExtractor) -> None:
        self._database = database
        self._extractor = extractor
        self._undecodable_ids: set[str] = set()

    @contextmanager
    def open_snapshot(self, user: User) -> Iterator[VectorSnapshot]:
        """Yield the current vectors of `user`, or raise `UserNotFoundError` if erased."""
        while True:
            with self._database.open_read_session() as session:
                if not (current_user := users.reload_user(session, user)):
                    raise UserNotFoundError("The user was erased during the request.")
                # Checked in the yielded snapshot, because an import can add stale vectors.
                stale_ids = set(vectors.list_stale_sample_ids(session, self._extractor.name, user))
                if stale_ids <= self._undecodable_ids:
                    dimension_count = self._extractor.dimension_count
                    yield VectorSnapshot(session, current_user, dimension_count, stale_ids)
                    return
            for sample_id in stale_ids:
                self.reencode_sample(sample_id)

    def load_sample(self, user_id: str, sample_id: str | None) -> tuple[User, Sample]:
        """Return the user and their sample `sample_id`, or their newest, with a current vector."""
        while True:
            with self._database.open_autocommit_session() as session:
                user, sample = samples.get_sample(session, user_id, sample_id)
            if sample.extractor == self._extractor.name:
                return user, sample
            if sample.id in self._undecodable_ids:
                raise InvalidAudioError(
                    f"The stored audio of sample {sample.id} is damaged. Delete the sample."
                )
            self.reencode_sample(sample.id)

    def reencode_sample(self, sample_id: str) -> None:
        """Recompute one vector in its own transaction, so that an interruption loses no work."""
        if sample_id in self._undecodable_ids:
            return
        with self._database.open_read_session() as session:
            if not vectors.is_sample_stale(session, sample_id, self._extractor.name):
                return  # It was erased, or another thread re-encoded it.
            flac = samples.get_sample_audio(session, [sample_id]).get(sample_id)
        if (vector := _embed_flac(self._extractor, flac, f"sample {sample_id}")) is None:
            self._undecodable_ids.add(sample_id)
            return
        with self._database.begin_transaction() as session:
            vectors.update_sample_vector(session, sample_id, vector, self._extractor.name)


class BackgroundReencoder:
    """Re-encodes the imported corpora, and every sample that was stale at startup."""

    def __init__(
        self, database: Database, extractor: FeatureExtractor, loader: VectorLoader
    ) -> None:
        self._database = database
        self._extractor = extractor
        self._loader = loader
        self._tasks: deque[Callable[[], None]] = deque([self._schedule_stale_vectors])

    def run_next_task(self) -> bool:
        """Run one task, and return whether more remain. A task that raises is retried."""
        if self._tasks:
            self._tasks[0]()
            self._tasks.popleft()
        return bool(self._tasks)

    def _schedule_stale_vectors(self) -> None:
        extractor_name = self._extractor.name
        with self._database.open_read_session() as session:
            row_ids_by_source = {
                name: corpus.list_row_ids(session, name)
                for name in corpus.list_stale_source_names(session, extractor_name)
            }
            sample_ids = vectors.list_stale_sample_ids(session, extractor_name)
        for name, row_ids in row_ids_by_source.items():
            logger.info("Re-encoding the imported corpus %r in the background", name)
            self._tasks.append(partial(self._set_source_extractor, name, _MIXED_EXTRACTOR_NAME))
            self._tasks.extend(partial(self._reencode_row, row_id) for row_id in row_ids)
            self._tasks.append(partial(self._set_source_extractor, name, extractor_name))
        if sample_ids:
            logger.info("Re-encoding %d stored samples in the background", len(sample_ids))
        self._tasks.extend(partial(self._loader.reencode_sample, id_) for id_ in sample_ids)

    def _set_source_extractor(self, source_name: str, extractor_name: str) -> None:
        with self._database.begin_transaction("corpus") as session:
            corpus.update_source_extractor(session, source_name, extractor_name)

    def _reencode_row(self, row_id: int) -> None:
        with self._database.open_read_session() as session:
            flac = corpus.find_row_audio(session, row_id)
        if flac is None:  # The source was removed.
            return
        vector = _embed_flac(self._extractor, flac, f"corpus row {row_id}")
        with self._database.begin_transaction() as session:
            # An empty vector excludes the row from the corpus.
            corpus.update_row_vector(session, row_id, np.empty(0) if vector is None else vector)


def _embed_flac(extractor: FeatureExtractor, flac: bytes | None, subject: str) -> np.ndarray | None:
    """Return the vector of `flac`, or log `subject` and return None if it cannot be decoded."""
    try:
        return extractor.embed_stored_audio(decode_audio(flac or b""))
    except TonefitError as error:
        logger.error("Excluding %s from training: its audio is damaged (%s)", subject, error.code)
        return None
