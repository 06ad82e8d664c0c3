"""Generated secrets in the data directory, and the console's sign-in codes."""

import hmac
import os
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from platformdirs import user_data_path

from tonefit.core.exceptions import ConfigurationError, UnauthorizedError

API_KEY_FILE_NAME = "api-key"
SIGNING_KEY_FILE_NAME = "signing-key"
SIGN_IN_CODE_PREFIX = "tfs_"
SIGN_IN_TTL_HOURS = 12

_SIGN_IN_CODE_PATTERN = re.compile(SIGN_IN_CODE_PREFIX + r"(\d{10})_[0-9a-f]{64}", re.ASCII)


def get_default_data_dir() -> Path:
    return user_data_path("tonefit")


def load_api_keys(configured_keys: Sequence[str], data_dir: Path) -> Sequence[str]:
    """Return `configured_keys` or, if there are none, the key generated in `data_dir`."""
    return configured_keys or [load_or_create_secret(data_dir / API_KEY_FILE_NAME)]


def load_or_create_secret(path: Path) -> str:
    """Return the secret in `path`, first creating it with mode 0600 if it does not exist."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=file, flush=True)
            os.fsync(file.fileno())
            # link() never overwrites, so processes that start concurrently agree on one secret.
            os.link(file.name, path)
    return read_secret(path)


def read_secret(path: Path) -> str:
    secret = path.read_text("utf-8-sig").strip()
    if not secret:
        raise ConfigurationError(f"{path} is empty. Delete it to generate a new secret.")
    return secret


def create_sign_in_code(api_key: str) -> str:
    """Return an expiring substitute for `api_key`, which must not enter a browser's history."""
    return _sign_expiry(api_key, int(time.time()) + SIGN_IN_TTL_HOURS * 3600)


def format_sign_in_link(server_url: str, code: str) -> str:
    """Put `code` in the URL's fragment, which browsers send to no server or proxy."""
    return f"{server_url.rstrip('/')}/#sign-in={code}"


def verify_sign_in_code(code: str, api_keys: Sequence[str]) -> datetime:
    """Return the expiry of `code`, or raise if it has passed or none of `api_keys` signed it."""
    match = _SIGN_IN_CODE_PATTERN.fullmatch(code)
    if (
        not match
        or (expiry := int(match[1])) <= time.time()
        or not any(hmac.compare_digest(code, _sign_expiry(key, expiry)) for key in api_keys)
    ):
        raise UnauthorizedError(
            "The sign-in link has expired, or is for another server. Run `tonefit console` for a "
            "new one."
        )
    return datetime.fromtimestamp(expiry, UTC)


def _sign_expiry(api_key: str, expiry: int) -> str:
    payload = f"{SIGN_IN_CODE_PREFIX}{expiry}"
    return f"{payload}_{hmac.digest(api_key.encode(), payload.encode(), 'sha256').hex()}"
