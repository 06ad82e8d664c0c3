"""Incremental parsers of response bodies, shared by the synchronous and asynchronous clients."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from pydantic import TypeAdapter

from tonefit import answers
from tonefit.errors import RefusedError, UnavailableError


class ResponseReader[Result](ABC):
    """Consumes one response's body in chunks. A body of another shape raises `ValidationError`."""

    media_type = "application/json"
    # A streamed body is not retried if it is interrupted.
    is_streamed = False

    @abstractmethod
    def feed(self, chunk: bytes) -> None: ...

    @abstractmethod
    def finish(self) -> Result:
        """Return the result, after the last chunk."""

    def close(self) -> None:  # noqa: B027
        """Release any resources, whether or not the body was complete."""


class BodyReader[Result](ResponseReader[Result]):
    """Buffers the body, and returns `parse` of it."""

    def __init__(
        self, parse: Callable[[bytes], Result], media_type: str = "application/json"
    ) -> None:
        self.media_type = media_type
        self._parse = parse
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def finish(self) -> Result:
        return self._parse(b"".join(self._chunks))


class JsonReader[Result](BodyReader[Result]):
    def __init__(self, result_type: type[Result]) -> None:
        super().__init__(partial(parse_json, result_type))


class TimelineReader(ResponseReader[answers.Timeline]):
    """Collects an NDJSON timeline, and calls `on_progress` for each progress line."""

    media_type = "application/x-ndjson"
    is_streamed = True

    def __init__(self, on_progress: Callable[[answers.Progress], object]) -> None:
        self._on_progress = on_progress
        self._partial_line = b""
        self._segments: list[answers.Segment] = []
        self._summary: answers.Summary | None = None

    def feed(self, chunk: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
        for line in lines:
            match parse_json(dict[str, Any], line):
                case {"type": "progress"}:
                    self._on_progress(parse_json(answers.Progress, line))
                case {"type": "segment"}:
                    self._segments.append(parse_json(answers.Segment, line))
                case {"type": "summary"}:
                    self._summary = parse_json(answers.Summary, line)
                case {"type": "error", "status": 503, "detail": detail} as problem:
                    raise UnavailableError(detail, problem.get("code"))
                case {"type": "error", "status": status, "detail": detail} as problem:
                    raise RefusedError(status, detail, problem.get("code"))

    def finish(self) -> answers.Timeline:
        if not self._summary:
            raise UnavailableError("The timeline ended before its summary. Retry the request.")
        return answers.Timeline(self._segments, self._summary)


class FileReader(ResponseReader[None]):
    """Writes the body to a temporary file with mode 0600, which replaces `path` once complete."""

    is_streamed = True

    def __init__(self, path: str | os.PathLike[str], media_type: str) -> None:
        self.media_type = media_type
        self._path = Path(path)
        self._resources = ExitStack()
        self._file: IO[bytes] | None = None

    def feed(self, chunk: bytes) -> None:
        self._open_file().write(chunk)

    def finish(self) -> None:
        file = self._open_file()
        file.close()
        Path(file.name).replace(self._path)

    def close(self) -> None:
        self._resources.close()

    def _open_file(self) -> IO[bytes]:
        if not self._file:
            directory = self._resources.enter_context(TemporaryDirectory(dir=self._path.parent))
            temporary_path = Path(directory, "download")
            temporary_path.touch(mode=0o600)
            self._file = self._resources.enter_context(temporary_path.open("wb"))
        return self._file


def parse_json[Result](result_type: type[Result], content: bytes) -> Result:
    result: Result = _get_type_adapter(result_type).validate_json(content)  # type: ignore[arg-type]
    return result


@cache
def _get_type_adapter(result_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(result_type)
