"""Queries on samples and their audio."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Select, bindparam, delete, select
from sqlalchemy.orm import Session

from tonefit.core.exceptions import SampleNotFoundError
from tonefit.db.models import Sample, SampleAudio, StoredModel, User
from tonefit.db.users import SELECT_USER, get_user

# With the key as a scalar, Postgres reads only the newest sample instead of sorting them all.
_USER_KEY = SELECT_USER.with_only_columns(User.key).correlate(None).scalar_subquery()
_SELECT_SAMPLES = select(User, Sample).join(Sample).where(Sample.user_key == _USER_KEY)
_SELECT_NEWEST_SAMPLE = _SELECT_SAMPLES.order_by(Sample.position.desc()).limit(1)
_SELECT_SAMPLE_BY_ID = _SELECT_SAMPLES.where(Sample.id == bindparam("sample_id"))


def select_user_samples(user: User) -> Select[Sample]:
    return select(Sample).where(Sample.user_key == user.key)


def get_sample(session: Session, user_id: str, sample_id: str | None) -> tuple[User, Sample]:
    """Return the user and their sample `sample_id`, or their newest if it is None."""
    query = _SELECT_NEWEST_SAMPLE if sample_id is None else _SELECT_SAMPLE_BY_ID
    # Postgres rejects a NUL character in a parameter, and no id contains one.
    parameters = {"user_id": user_id, "sample_id": (sample_id or "").replace("\0", " ")}
    if row := session.execute(query, parameters).first():
        return row.User, row.Sample
    get_user(session, user_id)
    if sample_id is None:
        raise SampleNotFoundError("The user has no samples. Upload one, or POST audio to /predict.")
    raise SampleNotFoundError(f"The user has no sample with id {sample_id[:40]!r}.")


def find_upload(session: Session, user_id: str, key_digest: str) -> Sample | None:
    """Return the sample that `user_id` uploaded with the idempotency key `key_digest`."""
    query = select(Sample).where(Sample.user_key == _USER_KEY, Sample.idempotency_key == key_digest)
    return session.scalar(query, {"user_id": user_id})


def list_samples(
    session: Session,
    user: User,
    *,
    labeled: bool | None,
    key_digest: str | None,
    newest_first: bool,
    after_position: int | None,
    limit: int,
) -> Sequence[Sample]:
    """Return up to `limit` samples that follow `after_position` in the requested order."""
    query = select_user_samples(user).limit(limit)
    if labeled is not None:
        query = query.where(Sample.label.is_not(None) if labeled else Sample.label.is_(None))
    if key_digest is not None:
        query = query.where(Sample.idempotency_key == key_digest)
    if after_position is not None:
        query = query.where(
            Sample.position < after_position if newest_first else Sample.position > after_position
        )
    order = Sample.position.desc() if newest_first else Sample.position.asc()
    return session.scalars(query.order_by(order)).all()


def list_samples_with_audio(
    session: Session, user: User, after_position: int, limit: int
) -> list[tuple[Sample, bytes]]:
    """Return up to `limit` samples after `after_position`, oldest first, with their FLAC."""
    query = select_user_samples(user).add_columns(SampleAudio.flac).join(SampleAudio)
    query = query.where(Sample.position > after_position).order_by(Sample.position).limit(limit)
    return [(row.Sample, row.flac) for row in session.execute(query)]


def get_sample_audio(session: Session, sample_ids: Collection[str]) -> dict[str, bytes]:
    """Return the FLAC of each of `sample_ids` that exists."""
    rows = session.scalars(select(SampleAudio).where(SampleAudio.sample_id.in_(sample_ids)))
    return {row.sample_id: row.flac for row in rows}


def get_sample_owners(session: Session, sample_ids: Collection[str]) -> dict[str, str]:
    """Return the user key of each of `sample_ids` that exists, for any user."""
    rows = session.execute(select(Sample.id, Sample.user_key).where(Sample.id.in_(sample_ids)))
    return {row.id: row.user_key for row in rows}


def get_sample_ids_by_time(session: Session, user: User) -> dict[datetime, str]:
    query = select_user_samples(user).with_only_columns(Sample.created_at, Sample.id)
    return {row.created_at: row.id for row in session.execute(query)}


def get_request_digests(
    session: Session, user: User, key_digests: Collection[str]
) -> dict[str, str | None]:
    """Return the request digest that is stored with each of `key_digests` that is in use."""
    columns = Sample.idempotency_key, Sample.request_digest
    query = select_user_samples(user).with_only_columns(*columns)
    rows = session.execute(query.where(Sample.idempotency_key.in_(key_digests)))
    return {row.idempotency_key: row.request_digest for row in rows}


def insert_samples(session: Session, user: User, samples: Sequence[tuple[Sample, bytes]]) -> None:
    """Insert `samples` with their FLAC, and increment the revision of `user` once for each."""
    for sample, _ in samples:
        user.revision += 1
        sample.user_key, sample.position = user.key, user.revision
        session.add(sample)
    session.flush()
    session.add_all(SampleAudio(sample_id=sample.id, flac=flac) for sample, flac in samples)


def update_label(user: User, sample: Sample, label: str | None) -> None:
    if sample.label != label:
        sample.label = label
        user.revision += 1


def delete_sample(session: Session, user: User, sample: Sample) -> None:
    session.delete(sample)
    _invalidate_user_model(session, user)


def list_expired_samples(session: Session, cutoff: datetime, limit: int) -> list[tuple[User, str]]:
    """Return the user and id of up to `limit` unlabeled samples created before `cutoff`."""
    query = select(User, Sample.id).join(Sample).where(_is_expired(cutoff)).limit(limit)
    return [(user, sample_id) for user, sample_id in session.execute(query)]


def delete_expired_samples(
    session: Session, user: User, sample_ids: Collection[str], cutoff: datetime
) -> None:
    """Delete those of `sample_ids` that are still expired: one may have been labeled since."""
    statement = delete(Sample).where(_is_expired(cutoff), Sample.id.in_(sample_ids))
    if session.connection().execute(statement).rowcount:
        _invalidate_user_model(session, session.get_one(User, user.key))


def _is_expired(cutoff: datetime) -> ColumnElement[bool]:
    return Sample.label.is_(None) & (Sample.created_at < cutoff)


def _invalidate_user_model(session: Session, user: User) -> None:
    """Delete the stored model, because it was trained on samples that are now erased."""
    session.execute(delete(StoredModel).where(StoredModel.user_key == user.key))
    user.revision += 1
