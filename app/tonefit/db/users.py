"""Queries on users and their tokens."""

from collections.abc import Collection

from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from tonefit.answers import UserSummary
from tonefit.core.exceptions import UserNotFoundError
from tonefit.db.models import Sample, StoredToken, User, get_utc_now

# Built once: each prediction runs it, and building a query takes longer than executing it.
SELECT_USER = select(User).where(User.id == bindparam("user_id"))
_SELECT_SUMMARIES = select(
    User.id,
    User.created_at,
    User.revision,
    select(func.count()).where(Sample.user_key == User.key).scalar_subquery(),
    select(func.count(Sample.label)).where(Sample.user_key == User.key).scalar_subquery(),
)


def find_user(session: Session, user_id: str) -> User | None:
    return session.scalar(SELECT_USER, {"user_id": user_id})


def get_user(session: Session, user_id: str) -> User:
    if user := find_user(session, user_id):
        return user
    raise UserNotFoundError("There is no such user. Uploading a sample creates one.")


def reload_user(session: Session, user: User) -> User | None:
    """Return the current row of `user`, or None if it was erased, even if its id is reused."""
    return session.get(User, user.key)


def insert_user(session: Session, user: User) -> User:
    session.add(user)
    session.flush()
    return user


def delete_user(session: Session, user: User) -> None:
    """Delete `user` and, by cascade, their samples, audio and model."""
    session.delete(user)


def get_user_summary(session: Session, user: User) -> UserSummary:
    return UserSummary(*session.execute(_SELECT_SUMMARIES.where(User.key == user.key)).one())


def list_user_summaries(session: Session, after_id: str | None, limit: int) -> list[UserSummary]:
    query = _SELECT_SUMMARIES.order_by(User.id).limit(limit)
    if after_id is not None:
        query = query.where(User.id > after_id)
    return [UserSummary(*row) for row in session.execute(query)]


def get_revisions(session: Session, user_keys: Collection[str]) -> dict[str, int]:
    """Return the revision of each of `user_keys` that exists."""
    rows = session.execute(select(User.key, User.revision).where(User.key.in_(user_keys)))
    return {row.key: row.revision for row in rows}


def insert_token(session: Session, token: StoredToken) -> None:
    session.add(token)


def find_token(session: Session, digest: str) -> StoredToken | None:
    return session.get(StoredToken, digest)


def delete_user_tokens(session: Session, user_id: str) -> int:
    """Delete the tokens of `user_id`, and return their count."""
    return session.connection().execute(delete(StoredToken).filter_by(user_id=user_id)).rowcount


def delete_expired_tokens(session: Session) -> None:
    session.execute(delete(StoredToken).where(StoredToken.expires_at <= get_utc_now()))
