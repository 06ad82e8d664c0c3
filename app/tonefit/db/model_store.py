"""Cached user models and the cached population prior. An entry that fails to load is a miss."""

import hmac
import io
import logging
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.population import PopulationPrior
from tonefit.adaptation.training import UserModel
from tonefit.db.database import Database
from tonefit.db.models import PopulationChunk, StoredModel, User

# The prior of a large corpus would exceed the databases' limit on the size of one value.
_CHUNK_BYTES = 2**20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheEntry:
    """A model, with the user revision and the fingerprint that it was trained from."""

    model: UserModel
    revision: int
    fingerprint: str
    size_bytes: int


def serialize_model(model: UserModel) -> bytes:
    return pickle.dumps(model, pickle.HIGHEST_PROTOCOL)


class SignedModelStore:
    """Pickled user models. Unpickling executes code, so each pickle is signed with an HMAC."""

    def __init__(self, database: Database, signing_key: str) -> None:
        self._database = database
        self._signing_key = signing_key.encode()

    def load_model(self, user: User, fingerprint: str, min_revision: int) -> CacheEntry | None:
        """Return the stored model of `user`, or None if it is stale, forged or unloadable."""
        with self._database.open_autocommit_session() as session:
            row = session.get(StoredModel, user.key)
        if not row or row.revision < min_revision:
            return None
        expected_signature = self._sign_pickle(user.key, row.revision, fingerprint, row.pickle)
        if not hmac.compare_digest(row.signature, expected_signature):
            return None
        try:
            model = pickle.loads(row.pickle)  # noqa: S301
        except Exception as error:  # Unpickling raises any type after a class has moved or changed.
            logger.warning("A stored model cannot be loaded, and is retrained: %r", error)
            return None
        return CacheEntry(model, row.revision, fingerprint, len(row.pickle))

    def save_model(self, user: User, fingerprint: str, content: bytes) -> None:
        """Store the pickle `content`, unless `user` was erased or changed during training."""
        with self._database.begin_user_transaction(user.id) as session:
            current_user = session.get(User, user.key)
            if current_user and current_user.revision == user.revision:
                session.merge(self.create_row(user, fingerprint, content))

    def create_row(self, user: User, fingerprint: str, content: bytes) -> StoredModel:
        return StoredModel(
            user_key=user.key,
            revision=user.revision,
            fingerprint=fingerprint,
            signature=self._sign_pickle(user.key, user.revision, fingerprint, content),
            pickle=content,
        )

    def _sign_pickle(self, user_key: str, revision: int, fingerprint: str, content: bytes) -> bytes:
        """Sign the training inputs with `content`, so that one model cannot replace another."""
        header = f"{user_key} {revision} {fingerprint}\n".encode()
        return hmac.digest(self._signing_key, header + content, "sha256")


def load_population(
    session: Session, fingerprint: str, config: TrainingConfig
) -> PopulationPrior | None:
    query = select(PopulationChunk.content).where(PopulationChunk.fingerprint == fingerprint)
    file = io.BytesIO()
    file.writelines(session.scalars(query.order_by(PopulationChunk.number)))
    try:
        with np.lib.npyio.NpzFile(file) as arrays:
            return PopulationPrior.from_arrays(arrays, config)
    except Exception:  # The archive is missing or damaged, or has another release's keys.
        return None


def save_population(session: Session, fingerprint: str, population: PopulationPrior) -> None:
    delete_population(session)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **population.to_arrays())
    file.seek(0)
    for number, content in enumerate(iter(partial(file.read, _CHUNK_BYTES), b"")):
        chunk = {"number": number, "fingerprint": fingerprint, "content": content}
        session.execute(insert(PopulationChunk), chunk)


def delete_population(session: Session) -> None:
    session.execute(delete(PopulationChunk))
