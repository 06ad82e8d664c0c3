"""Execute an `Operation` over HTTP, with retries, synchronously or asynchronously."""

import io
import os
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, closing, contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import anyio
import httpx2
from pydantic import ValidationError

from tonefit.errors import ClientError
from tonefit.readers import ResponseReader
from tonefit.retries import (
    RetryState,
    create_connection_error,
    create_wrong_server_error,
    get_media_type,
)

File = str | os.PathLike[str] | bytes | IO[bytes]

_HOST_PATTERN = re.compile(rb"[\w.:\[\]-]+")
_CONNECT_TIMEOUT_S = 5
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Operation[Result]:
    """One request, and the reader of its response. A value of None in `query` is omitted."""

    method: str
    path: Sequence[str]
    reader: ResponseReader[Result]
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    json: object = None
    file: File | None = None


class _BaseTransport[Http: (httpx2.Client, httpx2.AsyncClient)]:
    def __init__(
        self, http_type: type[Http], url: str, key: str, timeout_s: float, max_retries: int
    ) -> None:
        base_url, key = parse_url(url), key.strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ClientError("`key` must be one non-empty line of ASCII.")
        self._server_url = str(base_url).rstrip("/")
        self._max_retries = max_retries
        # A proxy from the environment would receive the key, and has a loopback of its own.
        direct_mounts = dict.fromkeys(("http://", "https://", "all://"))
        self._http: Http = http_type(
            base_url=base_url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx2.Timeout(timeout_s, connect=min(timeout_s, _CONNECT_TIMEOUT_S)),
            mounts=direct_mounts if is_local_url(url) else None,
        )

    def _build_request(self, operation: Operation[Any], body: _Body | None) -> httpx2.Request:
        length_header = {"Content-Length": str(body.size_bytes)} if body else {}
        return self._http.build_request(
            operation.method,
            "/".join(map(_escape_path_segment, operation.path)),
            params={name: value for name, value in operation.query.items() if value is not None},
            headers={**length_header, **operation.headers},
            json=operation.json,
            content=body,
        )

    def _check_media_type(self, operation: Operation[Any], response: httpx2.Response) -> None:
        """A proxy's sign-in page has status 200 too, and must not pass for an erasure or a zip."""
        is_deleted = operation.method == "DELETE" and response.status_code in (204, 404)
        if not is_deleted and get_media_type(response) != operation.reader.media_type:
            raise create_wrong_server_error(self._server_url)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.RequestError as error:
            raise create_connection_error(self._server_url, error) from error
        except ValidationError as error:
            raise create_wrong_server_error(self._server_url) from error


class Transport(_BaseTransport[httpx2.Client]):
    def close(self) -> None:
        self._http.close()

    def execute_operation[Result](self, operation: Operation[Result]) -> Result:
        with ExitStack() as resources, self._translate_errors():
            body = None if operation.file is None else _SyncBody(operation.file, resources)
            request = self._build_request(operation, body)
            reader = resources.enter_context(closing(operation.reader))
            with closing(self._send_with_retries(request, stream=reader.is_streamed)) as response:
                self._check_media_type(operation, response)
                for chunk in response.iter_bytes():
                    reader.feed(chunk)
            return reader.finish()

    def _send_with_retries(self, request: httpx2.Request, *, stream: bool) -> httpx2.Response:
        retry_state = RetryState(self._server_url, self._max_retries)
        while True:
            try:
                response = self._http.send(request, stream=stream)
                if not response.is_success:
                    response.read()
            except httpx2.TransportError as error:
                time.sleep(retry_state.handle_error(error))
                continue
            if (delay_s := retry_state.handle_response(response)) is None:
                return response
            time.sleep(delay_s)


class AsyncTransport(_BaseTransport[httpx2.AsyncClient]):
    async def aclose(self) -> None:
        await self._http.aclose()

    async def execute_operation[Result](self, operation: Operation[Result]) -> Result:
        with ExitStack() as resources, self._translate_errors():
            body = None
            if operation.file is not None:
                body = await anyio.to_thread.run_sync(_AsyncBody, operation.file, resources)
            request = self._build_request(operation, body)
            reader = resources.enter_context(closing(operation.reader))
            response = await self._send_with_retries(request, stream=reader.is_streamed)
            async with aclosing(response):
                self._check_media_type(operation, response)
                async for chunk in response.aiter_bytes():
                    reader.feed(chunk)
            return reader.finish()

    async def _send_with_retries(self, request: httpx2.Request, *, stream: bool) -> httpx2.Response:
        retry_state = RetryState(self._server_url, self._max_retries)
        while True:
            try:
                response = await self._http.send(request, stream=stream)
                if not response.is_success:
                    await response.aread()
            except httpx2.TransportError as error:
                await anyio.sleep(retry_state.handle_error(error))
                continue
            if (delay_s := retry_state.handle_response(response)) is None:
                return response
            await anyio.sleep(delay_s)


class _FileBody:
    """The content of `file` from its current offset, which each retry can read again."""

    def __init__(self, file: File, resources: ExitStack) -> None:
        if isinstance(file, str | os.PathLike):
            file = resources.enter_context(Path(file).open("rb"))  # noqa: SIM115
        if isinstance(file, bytes | bytearray | memoryview):
            file = io.BytesIO(file)
        self._file = file if file.seekable() else io.BytesIO(file.read())
        self._start_offset = self._file.tell()
        self.size_bytes = self._file.seek(0, io.SEEK_END) - self._start_offset

    def _read_chunk(self, offset: int) -> bytes:
        self._file.seek(self._start_offset + offset)
        # Never beyond the declared length, because a recorder may still be appending.
        return self._file.read(min(_CHUNK_BYTES, self.size_bytes - offset))


class _SyncBody(_FileBody):
    def __iter__(self) -> Iterator[bytes]:
        return map(self._read_chunk, range(0, self.size_bytes, _CHUNK_BYTES))


class _AsyncBody(_FileBody):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        for offset in range(0, self.size_bytes, _CHUNK_BYTES):
            yield await anyio.to_thread.run_sync(self._read_chunk, offset)


type _Body = _SyncBody | _AsyncBody


def parse_url(url: str) -> httpx2.URL:
    """Return `url` without its query and fragment. The error omits it: it may have a password."""
    with suppress(httpx2.InvalidURL):
        parsed = httpx2.URL(url.strip())
        if (
            parsed.scheme in ("http", "https")
            and _HOST_PATTERN.fullmatch(parsed.netloc)
            and not parsed.userinfo
            and (parsed.port or 0) < 2**16
        ):
            return parsed.copy_with(query=None, fragment=None)
    raise ClientError(
        "The server's URL must have the form http://127.0.0.1:8000, with no password."
    )


def is_local_url(url: str) -> bool:
    host = parse_url(url).host
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"


def _escape_path_segment(segment: str) -> str:
    """Escape dot segments too: a DELETE of the sample id `..` would erase the user."""
    if not segment or not isinstance(segment, str):
        raise ClientError(f"An id must be a non-empty string, and not {segment!r}.")
    escaped = quote(segment, safe="", errors="surrogateescape")
    return escaped.replace(".", "%2E") if segment in (".", "..") else escaped
