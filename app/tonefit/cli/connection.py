"""Resolve the server's URL and key, and `tonefit console`."""

import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tonefit import Client, ClientError, RefusedError, UnavailableError
from tonefit.cli.arguments import DEFAULT_URL
from tonefit.core.credentials import (
    API_KEY_FILE_NAME,
    create_sign_in_code,
    format_sign_in_link,
    get_default_data_dir,
    read_secret,
)
from tonefit.core.exceptions import ConfigurationError, UnauthorizedError
from tonefit.operations import AudioFields
from tonefit.transport import is_local_url, parse_url

# The data directory of `make run`, relative to the working directory.
_LOCAL_DATA_DIR = Path(".tonefit")


def create_client(arguments: Namespace) -> Client:
    url = _resolve_url(arguments)
    return Client(url, _find_accepted_key(url))


def print_console_link(arguments: Namespace) -> None:
    url = _resolve_url(arguments)
    code = create_sign_in_code(_find_accepted_key(url))
    if not _is_key_accepted(url, code):
        raise UnauthorizedError(
            "The server rejects the sign-in code. It requires an API key, not a token, and a "
            "correct system clock."
        )
    print(format_sign_in_link(url, code))


def get_audio_fields(arguments: Namespace) -> AudioFields:
    return AudioFields(
        channel=arguments.channel,
        encoding=arguments.encoding,
        sample_rate=arguments.sample_rate,
        channels=arguments.channels,
    )


def _resolve_url(arguments: Namespace) -> str:
    url: str = (arguments.url or os.environ.get("TONEFIT_URL") or DEFAULT_URL).strip()
    try:
        if "://" not in url and is_local_url(f"http://{url}"):
            url = f"http://{url}"
        return str(parse_url(url))
    except ClientError as error:
        raise ArgumentTypeError(str(error)) from error


def _find_accepted_key(url: str) -> str:
    """Return the first candidate that the server accepts: several data directories may exist."""
    if configured_key := os.environ.get("TONEFIT_API_KEY", "").strip():
        sources_by_key = {configured_key: "TONEFIT_API_KEY"}
    else:  # A key that was discovered, and not configured, is never sent to another host.
        sources_by_key = dict(_discover_local_keys()) if is_local_url(url) else {}
    for key in sources_by_key:
        if _is_key_accepted(url, key):
            return key
    sources = " and ".join(dict.fromkeys(sources_by_key.values()))
    cause = f"The server rejects the key in {sources}" if sources else "No API key was found"
    raise UnauthorizedError(f"{cause}. Set TONEFIT_API_KEY to a key of the server at {url}")


def _discover_local_keys() -> Iterator[tuple[str, str]]:
    """Yield each key that a server on this machine may use, with its variable or file name."""
    for key in os.environ.get("TONEFIT_API_KEYS", "").split(","):
        if key.strip():
            yield key.strip(), "TONEFIT_API_KEYS"
    directories = [_LOCAL_DATA_DIR, get_default_data_dir()]
    if configured_directory := os.environ.get("TONEFIT_DATA_DIR"):
        directories.insert(0, Path(configured_directory).expanduser())
    for directory in directories:
        with suppress(OSError, ConfigurationError):
            yield read_secret(directory / API_KEY_FILE_NAME), str(directory / API_KEY_FILE_NAME)


def _is_key_accepted(url: str, key: str) -> bool:
    try:
        with Client(url, key, retries=1) as client:
            client.emotions()
    except RefusedError as error:
        if error.status != 401:
            raise UnavailableError(f"{url} responded {error.status}. Check the URL.") from error
        return False
    except UnavailableError:
        raise
    except ClientError:  # `key` is not a valid header value.
        return False
    return True
