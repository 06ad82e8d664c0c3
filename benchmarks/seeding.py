"""Populate a large database in seconds, by copying rows that a server has stored."""

from collections.abc import Sequence
from contextlib import closing
from itertools import cycle, islice
from typing import Any
from uuid import uuid4

import numpy as np
from sqlalchemy import insert, text

from benchmarks.context import SIGNING_KEY, BenchmarkDatabase
from tonefit.db.database import Database
from tonefit.db.model_store import SignedModelStore
from tonefit.db.models import Sample, SampleAudio, StoredModel, User
from tonefit.db.samples import select_user_samples
from tonefit.db.users import get_user

# As a fraction of each dimension's standard deviation. Exact copies would train too easily.
_JITTER_RATIO = 0.3


def seed_users(
    target: BenchmarkDatabase,
    source_user_id: str,
    user_ids: Sequence[str],
    labeled_count: int,
    unlabeled_count: int = 0,
) -> None:
    """Create `user_ids` with copies of the source user's samples.

    A user who has exactly the source's samples also gets a copy of its model.
    """
    rng, sample_count = np.random.default_rng(0), labeled_count + unlabeled_count
    with closing(Database(target.url)) as database, database.begin_transaction() as session:
        model_store = SignedModelStore(database, SIGNING_KEY)
        source_user = get_user(session, source_user_id)
        model = session.get_one(StoredModel, source_user.key)
        query = select_user_samples(source_user).with_only_columns(
            *Sample.__table__.c, SampleAudio.flac
        )
        rows = session.execute(query.join(SampleAudio).order_by(Sample.position)).mappings().all()
        jitter_std = _JITTER_RATIO * np.std([row["vector"] for row in rows], axis=0)
        for user_id in user_ids:
            session.add(user := User(key=uuid4().hex, id=user_id, revision=sample_count))
            session.flush()
            samples: list[dict[str, Any]] = [
                {
                    **row,
                    "id": uuid4().hex,
                    "user_key": user.key,
                    "position": position,
                    "label": row["label"] if position > unlabeled_count else None,
                    "vector": row["vector"] + jitter_std * rng.standard_normal(len(jitter_std)),
                }
                for position, row in enumerate(islice(cycle(rows), sample_count), 1)
            ]
            audio = [{"sample_id": sample["id"], "flac": sample.pop("flac")} for sample in samples]
            session.execute(insert(Sample), samples)
            session.execute(insert(SampleAudio), audio)
            if (labeled_count, unlabeled_count) == (len(rows), 0):
                session.add(model_store.create_row(user, model.fingerprint, model.pickle))
        if not target.url.startswith("sqlite"):  # Autovacuum would run it within a minute.
            session.execute(text("ANALYZE"))
