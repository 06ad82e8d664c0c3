"""Dependencies that read an uploaded file and its parameters, from a form or the raw body."""

import io
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY

from tonefit.api.body_sizes import FORM_OVERHEAD_BYTES, create_size_error
from tonefit.api.exception_handlers import convert_validation_errors
from tonefit.api.schemas import AudioParams, SampleParams, StrictModel, TimelineParams
from tonefit.audio.io import AudioFile
from tonefit.core.exceptions import InvalidBodyError, InvalidParameterError, StorageFullError

# A larger upload is spooled to an unnamed temporary file until the response ends.
_MAX_IN_MEMORY_BYTES = 2**20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AudioUpload[Params: AudioParams]:
    audio: AudioFile
    params: Params


def parse_params[Params: BaseModel](
    params_type: type[Params], items: Iterable[tuple[str, str]]
) -> Params:
    """Validate the (name, value) pairs `items`. An empty value counts as absent."""
    values: dict[str, str] = {}
    for name, value in items:
        if value and values.setdefault(name, value) != value:
            raise InvalidParameterError(f"`{name[:40]}` has two different values. Send one.")
    try:
        return params_type.model_validate(values)
    except ValidationError as error:
        raise convert_validation_errors(error.errors()) from error


@asynccontextmanager
async def _receive_upload[Params: BaseModel](
    request: Request, params_type: type[Params]
) -> AsyncIterator[tuple[IO[bytes], Params]]:
    items = request.query_params.multi_items()
    async with AsyncExitStack() as resources:
        try:
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                file, form_items = await _read_form(request, resources)
                items += form_items
            else:
                file = await _read_body(request, resources)
            size_bytes = file.seek(0, io.SEEK_END)
        except OSError as error:
            logger.error("Writing an upload to TMPDIR failed: %s", error)
            with suppress(OSError):  # Closing repeats the failed write.
                await resources.aclose()
            raise StorageFullError("The server's disk is full. Retry later.") from error
        max_body_size = request.scope[MAX_BODY_SIZE_SCOPE_KEY]
        if size_bytes > max_body_size - FORM_OVERHEAD_BYTES:
            raise create_size_error(max_body_size)
        yield file, parse_params(params_type, items)


async def _read_body(request: Request, resources: AsyncExitStack) -> IO[bytes]:
    file: Any = resources.enter_context(SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES))  # noqa: SIM115
    upload = UploadFile(file)  # It writes to disk outside the event loop.
    async for chunk in request.stream():
        await upload.write(chunk)
    return upload.file


async def _read_form(
    request: Request, resources: AsyncExitStack
) -> tuple[IO[bytes], list[tuple[str, str]]]:
    try:
        form = await resources.enter_async_context(request.form(max_files=1, max_fields=16))
    except HTTPException as error:
        if error.status_code != 400:  # A limit on the body, and not the form parser.
            raise
        raise InvalidBodyError(
            f"Invalid form: {error.detail} Send one file as the part `file`."
        ) from error
    file = form.get("file")
    if not isinstance(file, UploadFile):
        raise InvalidBodyError(
            "The form has no file part named `file`. With curl, use `-F file=@clip.wav`."
        )
    return file.file, [(name, text) for name, text in form.multi_items() if isinstance(text, str)]


def _depend_on_audio[Params: AudioParams](params_type: type[Params]) -> Any:
    async def receive_audio(request: Request) -> AsyncIterator[AudioUpload[Params]]:
        async with _receive_upload(request, params_type) as (file, params):
            yield AudioUpload(AudioFile(file, params.channel, params.raw_format), params)

    return Depends(receive_audio)


async def _receive_file(request: Request) -> AsyncIterator[IO[bytes]]:
    async with _receive_upload(request, StrictModel) as (file, _):
        yield file


ClipUpload = Annotated[AudioUpload[AudioParams], _depend_on_audio(AudioParams)]
SampleUpload = Annotated[AudioUpload[SampleParams], _depend_on_audio(SampleParams)]
TimelineUpload = Annotated[AudioUpload[TimelineParams], _depend_on_audio(TimelineParams)]
FileUpload = Annotated[IO[bytes], Depends(_receive_file)]
