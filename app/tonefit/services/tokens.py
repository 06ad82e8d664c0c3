"""Short-lived tokens that authorize one user, for browsers and telephony platforms."""

import hashlib
import secrets
from datetime import timedelta

from tonefit.answers import Scope, Token
from tonefit.core.exceptions import UnauthorizedError
from tonefit.db import users
from tonefit.db.database import Database
from tonefit.db.models import StoredToken, get_utc_now

TOKEN_PREFIX = "tft_"  # noqa: S105


class TokenService:
    """Tokens are stored as digests, and not signed, so that erasing a user revokes them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def issue_token(self, user_id: str, scope: Scope, ttl_s: int) -> Token:
        token = TOKEN_PREFIX + secrets.token_urlsafe(32)
        expires_at = get_utc_now() + timedelta(seconds=ttl_s)
        row = StoredToken(
            digest=_hash_token(token), user_id=user_id, scope=scope, expires_at=expires_at
        )
        with self._database.begin_transaction() as session:
            users.insert_token(session, row)
        return Token(token, user_id, scope, expires_at)

    def verify_token(self, token: str) -> StoredToken:
        with self._database.open_autocommit_session() as session:
            row = users.find_token(session, _hash_token(token))
        if not row or row.expires_at <= get_utc_now():
            raise UnauthorizedError(
                "The token is invalid or has expired; an API key is not a token. "
                "Request one with POST /users/{id}/tokens."
            )
        return row

    def delete_expired_tokens(self) -> None:
        with self._database.begin_transaction() as session:
            users.delete_expired_tokens(session)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
