"""What the commands produce: tables, JSON, error messages and exit codes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python
from tabulate import tabulate

from tonefit import RefusedError
from tonefit.core.exceptions import InvalidInputError

EXIT_REJECTED = 1
EXIT_USAGE = 2
EXIT_UNAVAILABLE = 3
EXIT_UNAUTHORIZED = 4
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

# These statuses concern one file. Any other would recur for every file.
_FILE_ERROR_STATUSES = (413, 415, 422)
# The API's parameters that are also options of the commands.
_PARAMETER_PATTERN = re.compile(r"`(channels?|encoding|sample_rate)`")
_CLIP_TOO_LONG = "The audio is longer than 60 s. Send one utterance, or use `tonefit timeline`."


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_column_count: int
) -> None:
    """Print `rows`, with the first `text_column_count` columns left-aligned."""
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    if cells:
        alignments = ["left"] * text_column_count + ["right"] * (len(headers) - text_column_count)
        headers = [escape_control_characters(header) for header in headers]
        print(tabulate(cells, headers, disable_numparse=True, colalign=alignments))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=to_jsonable_python))


def print_error(message: str) -> None:
    print(f"tonefit: {escape_control_characters(message)}", file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Escape terminal control codes and undecodable bytes, which a file name may contain."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_duration(duration_s: float) -> str:
    """Return `duration_s` as M:SS.s, or from one hour as H:MM:SS.s."""
    minutes, tenths = divmod(round(duration_s * 10), 600)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{prefix}:{tenths / 10:04.1f}"


def format_error(error: Exception) -> str:
    """Return the message of `error`, with the API's parameters spelled as options."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, RefusedError):
        return _PARAMETER_PATTERN.sub(lambda match: f"--{match[1].replace('_', '-')}", error.detail)
    return str(error)


def format_clip_error(error: RefusedError | InvalidInputError | OSError) -> str:
    """Return the message of an `error` that concerns one clip, and raise any other."""
    match error:
        case OSError():
            return f"{error.strerror}."
        case RefusedError(code="audio_too_long"):
            return _CLIP_TOO_LONG
        case RefusedError(status=status) if status not in _FILE_ERROR_STATUSES:
            raise error
        case _:
            return format_error(error)
