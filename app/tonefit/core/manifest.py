"""Read a manifest: a CSV file that lists audio files and their labels."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tonefit.core.exceptions import InvalidInputError

MANIFEST_FILE_NAME = "manifest.csv"

_DELIMITERS = ",;\t|"
_COLUMN_ALIASES = {"file": "path", "filename": "path", "label": "emotion"}
_FILE_SUFFIX_PATTERN = re.compile(r"\.\w{2,4}\b")


def read_manifest_rows(
    manifest: Path, required_columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells, by column name, of each row of `manifest`.

    Lines above the header, blank rows and repeated headers are skipped.
    """
    try:
        text = manifest.read_text("utf-8-sig")
        delimiter, header, rows = _find_header(manifest, text, required_columns)
        for line_number, cells in rows:
            if _has_embedded_row(cells, delimiter, len(required_columns)):
                raise InvalidInputError(f"{manifest}, line {line_number}: a quote is not closed.")
            if any(cells) and _normalize_header(cells) != header:
                yield line_number, dict(zip(header, cells, strict=False))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InvalidInputError(
            f"{manifest} is not a CSV file in UTF-8 ({error}). Save it as 'CSV UTF-8'."
        ) from error


def resolve_manifest_path(manifest: Path, row: dict[str, str]) -> Path:
    """Return the file that the `path` cell of `row` names, relative to `manifest`."""
    name = row["path"].replace("\\", "/")
    # macOS stores accented file names decomposed (NFD), and keyboards produce them composed (NFC).
    names = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    paths = [manifest.parent / os.fsdecode(name.encode()) for name in names]
    return next(filter(os.path.exists, paths), paths[0])


def _parse_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's first line, and its trimmed cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    for row in reader:
        yield line_number, [cell.strip() for cell in row]
        line_number = reader.line_num + 1


def _find_header(
    manifest: Path, text: str, required_columns: Sequence[str]
) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
    """Return the delimiter, the first row that has `required_columns`, and the rows after it."""
    for delimiter in _DELIMITERS:
        rows = _parse_rows(text, delimiter)
        for _, cells in rows:
            header = _normalize_header(cells)
            if not set(required_columns) <= set(header):
                continue
            if duplicates := [name for name in required_columns if header.count(name) > 1]:
                raise InvalidInputError(
                    f"{manifest} has two columns named `{duplicates[0]}`. Remove one."
                )
            return delimiter, header, rows
    raise InvalidInputError(
        f"{manifest} has no header with the columns {', '.join(required_columns)}."
    )


def _has_embedded_row(cells: Sequence[str], delimiter: str, column_count: int) -> bool:
    """Return whether a stray quote has merged the next row, with its file name, into a cell.

    `csv.reader(strict=True)` misses this if a later stray quote closes the cell.
    """
    continuation_lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(
        _FILE_SUFFIX_PATTERN.search(line) and line.count(delimiter) >= column_count - 1
        for line in continuation_lines
    )


def _normalize_header(cells: Sequence[str]) -> list[str]:
    """Lower-case `cells`, and replace each alias whose standard column is absent."""
    names = [cell.lower() for cell in cells]
    aliases = {alias: name for alias, name in _COLUMN_ALIASES.items() if name not in names}
    return [aliases.get(name, name) for name in names]
