"""The export format: a zip of one user's JSON records and FLAC audio. It never has a pickle."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from zipstream import ZipStream

from tonefit.core.exceptions import ContentTooLargeError, InvalidArchiveError
from tonefit.services.predictions import PredictionRecord

FORMAT_VERSION = 1
USER_FILE_NAME = "user.json"
EVENTS_FILE_NAME = "events.json"

_MAX_SAMPLE_COUNT = 100_000
# A minute of noise is 2 MB as 16 kHz FLAC.
_MAX_MEMBER_BYTES = 4_000_000
_MAX_COMPRESSION_RATIO = 20
# zipfile reads the central directory in one call. This fits that of `_MAX_SAMPLE_COUNT` samples.
_MAX_READ_BYTES = 32_000_000
_MIN_CHUNK_BYTES = 2**20
_SAMPLE_NAME_PATTERN = re.compile(r"samples/(\d{1,9})\.json")
_HINT = "Send a zip from GET /users/{id}/export."
_TOO_MANY_SAMPLES = f"The zip has more than {_MAX_SAMPLE_COUNT:,} samples. Import it in parts."

Timestamp = Annotated[
    AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
]
ShortText = Annotated[str, Field(max_length=128, pattern=r"^[^\x00-\x1f]*$")]


class UserRecord(BaseModel):
    format: int = Field(ge=1)
    id: str
    created_at: Timestamp
    revision: int = Field(ge=0, lt=2**30)
    # The sample count, which detects a zip that has lost members.
    samples: int


class SampleRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    label: ShortText | None
    duration_s: float = Field(gt=0, le=61)
    created_at: Timestamp
    prediction: PredictionRecord
    extractor: ShortText
    vector: list[Annotated[float, Field(gt=-1e4, lt=1e4)]]
    idempotency_key: ShortText | None = None
    request_digest: ShortText | None = None


@dataclass(frozen=True)
class ArchivedSample:
    member_name: str
    record: SampleRecord
    flac: bytes


def format_member_name(position: int, suffix: str) -> str:
    return f"samples/{position:06}{suffix}"


def stream_zip(members: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yield a zip of the (name, content) pairs `members`, in chunks of about 1 MiB."""
    archive, buffer = ZipStream(), bytearray()
    for name, content in members:
        method = zipfile.ZIP_STORED if name.endswith(".flac") else zipfile.ZIP_DEFLATED
        archive.add(content, name, compress_type=method)
        buffer += b"".join(archive.all_files())
        if len(buffer) >= _MIN_CHUNK_BYTES:
            yield bytes(buffer)
            buffer.clear()
    yield b"".join([buffer, *archive.footer()])


class ArchiveReader:
    """Reads an untrusted export. Its limits are checked before any member is decompressed."""

    def __init__(self, file: IO[bytes]) -> None:
        size_bytes = file.seek(0, io.SEEK_END)
        with _translate_zip_errors("The file"):
            self._zip = zipfile.ZipFile(_SizeLimitedReader(file))
        members = self._zip.infolist()
        max_total_bytes = _MAX_COMPRESSION_RATIO * size_bytes + _MAX_MEMBER_BYTES
        if sum(member.file_size for member in members) > max_total_bytes:
            raise ContentTooLargeError(
                f"The zip decompresses to over {_MAX_COMPRESSION_RATIO} times its size. {_HINT}"
            )
        # After unpacking and zipping again, names have a directory prefix, and may use backslashes.
        self._members = {member.filename.replace("\\", "/"): member for member in members}
        user_files = [name for name in self._members if name.split("/")[-1] == USER_FILE_NAME]
        if len(user_files) != 1:
            raise InvalidArchiveError(
                f"The zip has {len(user_files)} files named {USER_FILE_NAME}: expected 1. {_HINT}"
            )
        self._prefix = user_files[0].removesuffix(USER_FILE_NAME)
        names = {name.removeprefix(self._prefix) for name in self._members}
        matches = filter(None, map(_SAMPLE_NAME_PATTERN.fullmatch, names))
        self._sample_names = [name for _, name in sorted((int(m[1]), m[0]) for m in matches)]
        if len(self._sample_names) > _MAX_SAMPLE_COUNT:
            raise ContentTooLargeError(_TOO_MANY_SAMPLES)

    def read_user(self) -> UserRecord:
        record = self._read_record(USER_FILE_NAME, UserRecord)
        if record.format != FORMAT_VERSION:
            raise InvalidArchiveError(
                f"The zip has format {record.format}, and this server reads format "
                f"{FORMAT_VERSION}. Upgrade Tonefit."
            )
        if record.samples != len(self._sample_names):
            raise InvalidArchiveError(
                f"The zip has {len(self._sample_names)} samples/N.json, and {USER_FILE_NAME} "
                f"counts {record.samples}. If samples were removed on purpose, correct `samples`."
            )
        return record

    def iterate_samples(self) -> Iterator[ArchivedSample]:
        """Yield the samples, oldest first."""
        for name in self._sample_names:
            record = self._read_record(name, SampleRecord)
            yield ArchivedSample(name, record, self._read_member(name.replace(".json", ".flac")))

    def _read_record[Record: BaseModel](self, name: str, record_type: type[Record]) -> Record:
        with _translate_zip_errors(name):
            text = self._read_member(name).decode("utf-8-sig")
        try:
            return record_type.model_validate_json(text)
        except ValidationError as error:
            details = error.errors()[0]
            location = f"{name}, `{details['loc'][0]}`" if details["loc"] else name
            raise InvalidArchiveError(f"{location}: {details['msg']}. {_HINT}") from None

    def _read_member(self, name: str) -> bytes:
        if not (member := self._members.get(self._prefix + name)):
            raise InvalidArchiveError(f"The zip has no member {name}. {_HINT}")
        if member.file_size > _MAX_MEMBER_BYTES:
            raise ContentTooLargeError(
                f"{name} has {member.file_size:,} bytes: the limit is {_MAX_MEMBER_BYTES:,}."
            )
        # zipfile decompresses the other methods without a bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidArchiveError(f"{name} is not compressed with Deflate. {_HINT}")
        with _translate_zip_errors(name), self._zip.open(member) as content:
            return content.read(_MAX_MEMBER_BYTES)


@contextmanager
def _translate_zip_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InvalidArchiveError(
            f"{subject} is damaged, encrypted or not in the export format. {_HINT}"
        ) from error


class _SizeLimitedReader(io.RawIOBase):
    """Rejects a single read of more than `_MAX_READ_BYTES` from `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_READ_BYTES:
            raise ContentTooLargeError(_TOO_MANY_SAMPLES)
        return self._file.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return True
