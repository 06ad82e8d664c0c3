"""Export one user's data, and import it on this server or another."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import batched
from typing import IO

import numpy as np
from pydantic_core import to_json

from tonefit.answers import Imported
from tonefit.audio import SAMPLE_RATE
from tonefit.audio.io import decode_audio
from tonefit.audio.vad import MIN_SPEECH_S
from tonefit.core.emotions import normalize_emotion_name
from tonefit.core.exceptions import InvalidArchiveError, TonefitError, UserNotFoundError
from tonefit.db import Session, events, samples, users
from tonefit.db.database import Database
from tonefit.db.models import Sample, User
from tonefit.features.extractor import FeatureExtractor
from tonefit.services import archive
from tonefit.services.archive import ArchivedSample, ArchiveReader, SampleRecord, UserRecord
from tonefit.services.model_registry import ModelRegistry

# Short transactions, because a long one blocks SQLite's writers or its checkpoints.
_BATCH_SIZE = 50
_DURATION_TOLERANCE_S = 0.01


class ImportExportService:
    def __init__(
        self, database: Database, extractor: FeatureExtractor, registry: ModelRegistry
    ) -> None:
        self._database = database
        self._extractor = extractor
        self._registry = registry

    def export_user(self, user_id: str) -> Iterator[bytes]:
        """Return the chunks of a zip. An unknown `user_id` raises before the first chunk."""
        with self._database.open_autocommit_session() as session:
            user = users.get_user(session, user_id)
        return archive.stream_zip(self._generate_members(user))

    def import_user(self, user_id: str, file: IO[bytes]) -> Imported:
        """Validate the export in `file`, and then add the samples that `user_id` lacks."""
        reader = ArchiveReader(file)
        record = reader.read_user()
        for sample in reader.iterate_samples():
            self._validate_sample(sample)

        with self._database.begin_user_transaction(user_id) as session:
            user = users.find_user(session, user_id) or users.insert_user(
                session, User(id=user_id, created_at=record.created_at)
            )
            ids_by_time = samples.get_sample_ids_by_time(session, user)
        imported_count = 0
        for batch in batched(reader.iterate_samples(), _BATCH_SIZE, strict=False):
            # Imports are serialized, because a sample keeps its id if no user has that id.
            with self._database.begin_user_transaction(user_id, "import") as session:
                user = _reload_user(session, user)
                new_samples = list(_select_new_samples(session, user, batch, ids_by_time))
                samples.insert_samples(session, user, new_samples)
            imported_count += len(new_samples)
        with self._database.begin_user_transaction(user_id) as session:
            user = _reload_user(session, user)
            user.revision = max(user.revision, record.revision)
        self._registry.retrain_after_commit(user)
        return Imported(imported_count, record.samples - imported_count)

    def _generate_members(self, user: User) -> Iterator[tuple[str, bytes]]:
        with self._database.open_autocommit_session() as session:
            event_bodies = [body for _, body in events.list_events(session, user.id)]
        yield archive.EVENTS_FILE_NAME, to_json(event_bodies)

        sample_count = 0
        for sample, flac in self._iterate_samples(user):
            sample_count += 1
            fields = {name: getattr(sample, name) for name in SampleRecord.model_fields}
            content = to_json({**fields, "vector": sample.vector.tolist()})
            yield archive.format_member_name(sample.position, ".json"), content
            yield archive.format_member_name(sample.position, ".flac"), flac

        record = UserRecord(
            format=archive.FORMAT_VERSION,
            id=user.id,
            created_at=user.created_at,
            revision=user.revision,
            samples=sample_count,
        )
        yield archive.USER_FILE_NAME, to_json(record, indent=2)

    def _iterate_samples(self, user: User) -> Iterator[tuple[Sample, bytes]]:
        last_position = 0
        while True:
            with self._database.open_read_session() as session:
                _reload_user(session, user)
                rows = samples.list_samples_with_audio(session, user, last_position, _BATCH_SIZE)
            if not rows:
                return
            yield from rows
            last_position = rows[-1][0].position

    def _validate_sample(self, sample: ArchivedSample) -> None:
        """Check the vector's length, and that a later encoder can decode the audio."""
        name, record = sample.member_name, sample.record
        try:
            is_flac = sample.flac.startswith(b"fLaC")
            duration_s = len(decode_audio(sample.flac)) / SAMPLE_RATE if is_flac else 0
        except TonefitError as error:
            raise InvalidArchiveError(f"The audio of {name} is invalid. {error}") from error
        if (
            duration_s < MIN_SPEECH_S / 2
            or abs(duration_s - record.duration_s) > _DURATION_TOLERANCE_S
        ):
            raise InvalidArchiveError(
                f"The audio of {name} has {duration_s:.2f} s of FLAC: expected "
                f"{record.duration_s:.2f} s, as in `duration_s`, and at least {MIN_SPEECH_S / 2} s."
            )
        dimension_count = self._extractor.dimension_count
        if record.extractor == self._extractor.name and len(record.vector) != dimension_count:
            raise InvalidArchiveError(
                f"{name}: `vector` has {len(record.vector)} values: expected {dimension_count}."
            )


def _reload_user(session: Session, user: User) -> User:
    if current_user := users.reload_user(session, user):
        return current_user
    raise UserNotFoundError("The user was erased during the transfer.")


def _select_new_samples(
    session: Session,
    user: User,
    batch: Sequence[ArchivedSample],
    ids_by_time: Mapping[datetime, str],
) -> Iterator[tuple[Sample, bytes]]:
    """Yield a row and its FLAC for each sample of `batch` that `user` does not have.

    A duplicate has the same id, the same idempotency key and request digest, or the same time
    and audio. `ids_by_time` indexes the samples that the user had before the import.
    """
    records = [sample.record for sample in batch]
    # If another user has the sample's id, it gets one that a repeated import derives again.
    fallback_ids = {
        record.id: hashlib.sha256(f"{user.key} {record.id}".encode()).hexdigest()[:32]
        for record in records
    }
    owners = samples.get_sample_owners(session, [*fallback_ids, *fallback_ids.values()])
    request_digests = samples.get_request_digests(
        session, user, {record.idempotency_key for record in records if record.idempotency_key}
    )
    same_time_ids = [ids_by_time.get(record.created_at, "") for record in records]
    existing_audio = samples.get_sample_audio(session, set(same_time_ids))

    for sample, same_time_id in zip(batch, same_time_ids, strict=True):
        record = sample.record
        key, digest = record.idempotency_key, record.request_digest
        if (
            user.key in (owners.get(record.id), owners.get(fallback_ids[record.id]))
            or (key and digest and request_digests.get(key) == digest)
            or existing_audio.get(same_time_id) == sample.flac
        ):
            continue
        row = Sample(**record.model_dump(exclude={"vector"}))
        row.id = fallback_ids[record.id] if record.id in owners else record.id
        row.label = normalize_emotion_name(record.label or "") or None
        row.vector = np.array(record.vector, np.float32)
        # An idempotency key stays with the sample that has it.
        row.idempotency_key = key if key and key not in request_digests else None
        owners[row.id] = user.key
        if key:
            request_digests.setdefault(key, digest)
        yield row, sample.flac
