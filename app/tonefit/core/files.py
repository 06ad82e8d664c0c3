"""Atomic file writes and directory scanning."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

# Metadata that file managers and archivers create, other than hidden files.
_IGNORED_FILE_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "icon\r"})


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex}.{path.name}")
    try:
        yield temporary_path
        # Without fsync, a power failure could persist the rename and not the content.
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def list_files(directory: Path) -> list[Path]:
    """Return the files under `directory` in sorted order, without hidden and metadata files.

    Symbolic links are followed, except to an ancestor directory: that would form a cycle, or
    include other speakers' recordings.
    """
    return list(_walk_directory(directory, frozenset(directory.resolve().parents)))


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    ancestors |= {directory.resolve()}
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _IGNORED_FILE_NAMES:
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in ancestors:
            yield from _walk_directory(path, ancestors)
