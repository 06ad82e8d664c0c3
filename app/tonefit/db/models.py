"""The ORM models. Each change requires a revision in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import numpy as np
from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    TypeDecorator,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

_SERIAL = BigInteger().with_variant(Integer, "sqlite")


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite drops time zones, so times are stored as UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Vector(TypeDecorator[np.ndarray]):
    """A one-dimensional array, stored as little-endian float32."""

    DTYPE = "<f4"

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: np.ndarray | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.astype(self.DTYPE).tobytes()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> np.ndarray | None:
        return None if value is None else np.frombuffer(value, self.DTYPE)

    def compare_values(self, x: Any, y: Any) -> bool:
        return np.array_equal(x, y)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def _generate_id() -> str:
    return uuid4().hex


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )


class User(Base):
    __tablename__ = "users"

    # Random, so that an erased user's cached model cannot match a new user with the same id.
    key: Mapped[str] = mapped_column(primary_key=True, default=_generate_id)
    id: Mapped[str] = mapped_column(unique=True)
    # Incremented by each change to the user's samples, in the same transaction.
    revision: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(UtcDateTime, default=get_utc_now)


class Sample(Base):
    __tablename__ = "samples"
    __table_args__ = (
        Index(None, "user_key", "position", unique=True),
        Index(None, "user_key", "label", "position"),
        Index(None, "user_key", "extractor"),
        Index(None, "user_key", "idempotency_key", unique=True),
        Index(None, "label", "created_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=_generate_id)
    user_key: Mapped[str] = mapped_column(ForeignKey("users.key", ondelete="CASCADE"))
    # The revision that added the sample: an order that does not depend on clocks.
    position: Mapped[int]
    label: Mapped[str | None]
    duration_s: Mapped[float]
    created_at: Mapped[datetime] = mapped_column(UtcDateTime, default=get_utc_now)
    prediction: Mapped[dict[str, Any]] = mapped_column(JSON)
    extractor: Mapped[str]
    vector: Mapped[np.ndarray] = mapped_column(Vector)
    # SHA-256 of the upload's `Idempotency-Key`, and of its audio and parameters.
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str | None]


class SampleAudio(Base):
    """Separate from `samples`, so that training reads no audio pages."""

    __tablename__ = "sample_audio"

    sample_id: Mapped[str] = mapped_column(
        ForeignKey("samples.id", ondelete="CASCADE"), primary_key=True
    )
    flac: Mapped[bytes]


class StoredModel(Base):
    __tablename__ = "models"

    user_key: Mapped[str] = mapped_column(
        ForeignKey("users.key", ondelete="CASCADE"), primary_key=True
    )
    revision: Mapped[int]
    # Digest of the other training inputs: configuration, corpus, emotions and library versions.
    fingerprint: Mapped[str] = mapped_column("built_from")
    signature: Mapped[bytes]
    pickle: Mapped[bytes]


class StoredToken(Base):
    """Keyed by user id, as events are, because a new caller has no row in `users`."""

    __tablename__ = "tokens"

    digest: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[str] = mapped_column(index=True)
    scope: Mapped[str]
    expires_at: Mapped[datetime] = mapped_column(UtcDateTime)


class StoredEvent(Base):
    __tablename__ = "events"
    # Subscribers resume from an id, so SQLite must not reuse those of expired events.
    __table_args__ = (Index(None, "user_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    user_id: Mapped[str]
    body: Mapped[dict[str, Any]] = mapped_column(JSON)
    created_at: Mapped[datetime] = mapped_column(UtcDateTime, default=get_utc_now, index=True)
    # Null once delivered, or if it is not for the webhook.
    webhook_due_at: Mapped[datetime | None] = mapped_column(UtcDateTime, index=True)
    webhook_attempts: Mapped[int] = mapped_column(default=0)


class CorpusSource(Base):
    __tablename__ = "corpus_sources"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    extractor: Mapped[str]


class CorpusRow(Base):
    __tablename__ = "corpus_rows"

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    source: Mapped[str] = mapped_column(ForeignKey("corpus_sources.name", ondelete="CASCADE"))
    speaker: Mapped[str]
    condition: Mapped[str]
    emotion: Mapped[str]
    vector: Mapped[np.ndarray] = mapped_column(Vector)


class CorpusAudio(Base):
    """The audio of imported rows. The bundled corpus is rebuilt for each encoder instead."""

    __tablename__ = "corpus_audio"

    row_id: Mapped[int] = mapped_column(
        _SERIAL, ForeignKey("corpus_rows.id", ondelete="CASCADE"), primary_key=True
    )
    flac: Mapped[bytes]


class PopulationChunk(Base):
    """One chunk of the NumPy archive that caches the fitted population prior."""

    __tablename__ = "population_pieces"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    fingerprint: Mapped[str] = mapped_column("built_from")
    content: Mapped[bytes]
