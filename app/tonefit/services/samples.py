"""Store, label, list, predict and delete a user's samples."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from tonefit import answers
from tonefit.adaptation.active_learning import rank_by_informativeness
from tonefit.answers import Order, Page, Prediction, SamplePrediction
from tonefit.audio import SAMPLE_RATE
from tonefit.audio.io import AudioFile, encode_flac
from tonefit.audio.vad import extract_speech
from tonefit.core.emotions import parse_label
from tonefit.core.exceptions import IdempotencyConflictError, InvalidParameterError
from tonefit.db import samples, users
from tonefit.db.database import Database
from tonefit.db.models import Sample, User, get_utc_now
from tonefit.features.extractor import FeatureExtractor
from tonefit.observability import Metrics
from tonefit.services import pagination
from tonefit.services.model_registry import ModelRegistry
from tonefit.services.predictions import PredictionRecord, extend_dataclass
from tonefit.services.reencoding import VectorLoader

# Ranking is quadratic in the number of candidates.
_MAX_RANKED_SAMPLES = 1_000
# Small, so that uploads can write between the batches.
_EXPIRY_BATCH_SIZE = 200


class SampleService:
    def __init__(
        self,
        database: Database,
        extractor: FeatureExtractor,
        loader: VectorLoader,
        registry: ModelRegistry,
        metrics: Metrics,
    ) -> None:
        self.emotions = registry.emotions
        self._database = database
        self._extractor = extractor
        self._loader = loader
        self._registry = registry
        self._stage_duration = metrics.stage_duration

    def add_sample(
        self,
        user_id: str,
        audio: AudioFile,
        *,
        label: str | None,
        idempotency_key: str | None,
        retrain: bool,
    ) -> answers.Sample:
        """Store `audio`. A repeat with the same `idempotency_key` returns the first sample."""
        sample = Sample(label=parse_label(label, self.emotions))
        if idempotency_key:
            sample.idempotency_key = _hash_idempotency_key(idempotency_key)
            sample.request_digest = audio.compute_digest(sample.label)
            with self._database.open_autocommit_session() as session:
                existing = samples.find_upload(session, user_id, sample.idempotency_key)
            if existing:
                return _replay_upload(user_id, existing, sample)

        waveform, sample.vector = self._extract_features(audio)
        sample.duration_s, sample.extractor = len(waveform) / SAMPLE_RATE, self._extractor.name
        registry = self._registry
        get_model = registry.get_current_model if retrain else registry.get_last_trained_model
        prediction = get_model(self._find_user(user_id)).predict_vector(sample.vector)
        sample.prediction = PredictionRecord.model_validate(prediction).model_dump()
        flac = encode_flac(waveform)

        with self._database.begin_user_transaction(user_id) as session:
            # A concurrent request with the same key may have committed since the first check.
            if sample.idempotency_key and (
                existing := samples.find_upload(session, user_id, sample.idempotency_key)
            ):
                return _replay_upload(user_id, existing, sample)
            user = users.find_user(session, user_id) or users.insert_user(session, User(id=user_id))
            samples.insert_samples(session, user, [(sample, flac)])
        if sample.label and retrain:
            registry.retrain_after_commit(user)
        return _serialize_sample(user_id, sample)

    def predict_audio(self, user_id: str, audio: AudioFile) -> Prediction:
        _, vector = self._extract_features(audio)
        return self._registry.get_current_model(self._find_user(user_id)).predict_vector(vector)

    def predict_sample(self, user_id: str, sample_id: str | None) -> SamplePrediction:
        """Predict the stored sample `sample_id`, or the newest, with the current model."""
        user, sample = self._loader.load_sample(user_id, sample_id)
        prediction = self._registry.get_current_model(user).predict_vector(sample.vector)
        return extend_dataclass(prediction, SamplePrediction, sample_id=sample.id)

    def get_sample(self, user_id: str, sample_id: str) -> answers.Sample:
        with self._database.open_autocommit_session() as session:
            _, sample = samples.get_sample(session, user_id, sample_id)
        return _serialize_sample(user_id, sample)

    def get_audio(self, user_id: str, sample_id: str) -> bytes:
        with self._database.open_read_session() as session:
            _, sample = samples.get_sample(session, user_id, sample_id)
            return samples.get_sample_audio(session, [sample.id])[sample.id]

    def label_sample(
        self, user_id: str, sample_id: str, label: str | None, *, retrain: bool
    ) -> answers.Sample:
        label = parse_label(label, self.emotions)
        with self._database.begin_user_transaction(user_id) as session:
            user, sample = samples.get_sample(session, user_id, sample_id)
            samples.update_label(user, sample, label)
        if retrain:
            self._registry.retrain_after_commit(user)
        return _serialize_sample(user_id, sample)

    def delete_sample(self, user_id: str, sample_id: str) -> None:
        with self._database.begin_user_transaction(user_id) as session:
            user, sample = samples.get_sample(session, user_id, sample_id)
            samples.delete_sample(session, user, sample)
        self._database.request_wal_checkpoint()
        self._registry.retrain_after_commit(user)

    def list_samples(
        self,
        user_id: str,
        *,
        labeled: bool | None,
        idempotency_key: str | None,
        order: Order,
        limit: int,
        cursor: str | None,
    ) -> Page[answers.Sample]:
        with self._database.open_autocommit_session() as session:
            user = users.get_user(session, user_id)
        if order != "informative":
            position = (
                pagination.decode_cursor(cursor, pagination.parse_position) if cursor else None
            )
            key_digest = None if idempotency_key is None else _hash_idempotency_key(idempotency_key)
            with self._database.open_autocommit_session() as session:
                rows = samples.list_samples(
                    session,
                    user,
                    labeled=labeled,
                    key_digest=key_digest,
                    newest_first=order == "newest",
                    after_position=position,
                    limit=limit + 1,
                )
            page = pagination.paginate_rows(rows, limit, lambda sample: sample.position)
        elif labeled or idempotency_key is not None:
            raise InvalidParameterError(
                "`order=informative` lists unlabeled samples: remove `labeled=true` and "
                "`idempotency_key`."
            )
        else:
            page = self._paginate_by_informativeness(user, limit, cursor)
        return Page([_serialize_sample(user_id, sample) for sample in page.items], page.next)

    def _find_user(self, user_id: str) -> User | None:
        with self._database.open_autocommit_session() as session:
            return users.find_user(session, user_id)

    def _extract_features(self, audio: AudioFile) -> tuple[np.ndarray, np.ndarray]:
        """Return the waveform of `audio` and its vector."""
        with self._stage_duration.labels("decode").time():
            waveform = audio.decode_clip()
        with self._stage_duration.labels("detect").time():
            speech = extract_speech(waveform, self._extractor.vad)
        with self._stage_duration.labels("encode").time():
            return waveform, self._extractor.embed_speech(speech)

    def _paginate_by_informativeness(
        self, user: User, limit: int, cursor: str | None
    ) -> Page[Sample]:
        """Each new label changes the ranking, so the cursor lists every position returned."""
        listed = pagination.decode_cursor(cursor, pagination.decode_deltas) if cursor else set()
        ranked = self._rank_unlabeled_samples(user)
        remaining = [sample for sample in ranked if sample.position not in listed]
        listed &= {sample.position for sample in ranked}
        listed |= {sample.position for sample in remaining[:limit]}
        return pagination.paginate_rows(
            remaining, limit, lambda _: pagination.encode_deltas(listed)
        )

    def _rank_unlabeled_samples(self, user: User) -> Sequence[Sample]:
        with self._loader.open_snapshot(user) as snapshot:
            candidates = snapshot.list_unlabeled_samples(_MAX_RANKED_SAMPLES)
        if not candidates:
            return []
        model = self._registry.get_current_model(user).model
        vectors = np.stack([sample.vector for sample in candidates])
        return [candidates[index] for index in rank_by_informativeness(model, vectors)]


class RetentionPolicy:
    """Erases unlabeled samples that are older than `max_age`."""

    def __init__(self, database: Database, max_age: timedelta) -> None:
        self._database = database
        self._max_age = max_age

    def delete_expired_samples(self) -> bool:
        """Delete one batch, and return whether there may be more."""
        cutoff = get_utc_now() - self._max_age
        with self._database.open_read_session() as session:
            rows = samples.list_expired_samples(session, cutoff, _EXPIRY_BATCH_SIZE)
        sample_ids_by_user = defaultdict(list)
        for user, sample_id in rows:
            sample_ids_by_user[user].append(sample_id)
        for user, sample_ids in sample_ids_by_user.items():
            with self._database.begin_user_transaction(user.id) as session:
                samples.delete_expired_samples(session, user, sample_ids, cutoff)
        if rows:
            self._database.request_wal_checkpoint()
        return len(rows) == _EXPIRY_BATCH_SIZE


def _hash_idempotency_key(idempotency_key: str) -> str:
    return hashlib.sha256(idempotency_key.encode()).hexdigest()


def _replay_upload(user_id: str, existing: Sample, repeated: Sample) -> answers.Sample:
    """Return `existing`, provided that `repeated` has the same audio and parameters."""
    if existing.request_digest != repeated.request_digest:
        raise IdempotencyConflictError(
            "This `Idempotency-Key` was used with other audio or parameters. Use a new key."
        )
    return _serialize_sample(user_id, existing)


def _serialize_sample(user_id: str, sample: Sample) -> answers.Sample:
    return answers.Sample(
        id=sample.id,
        user_id=user_id,
        label=sample.label,
        duration_s=sample.duration_s,
        created_at=sample.created_at,
        prediction=PredictionRecord.model_validate(sample.prediction).to_prediction(),
    )
