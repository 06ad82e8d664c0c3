"""Find one user's recordings and their labels, in a directory or a manifest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tonefit.cli.output import print_error
from tonefit.core.emotions import COMMON_EMOTIONS, normalize_emotion_name
from tonefit.core.exceptions import InvalidInputError
from tonefit.core.files import list_files
from tonefit.core.manifest import MANIFEST_FILE_NAME, read_manifest_rows, resolve_manifest_path

_MANIFEST_SUFFIXES = (".csv", ".tsv")
_UNLABELED_NAMES = ("unlabelled", "unlabeled")
_MAX_LISTED_SPEAKERS = 5


@dataclass(frozen=True)
class Recording:
    path: Path
    label: str | None
    # Set if the label is ambiguous or invalid.
    label_error: str | None = None


def find_recordings(path: Path, emotions: Sequence[str], speaker: str | None) -> list[Recording]:
    """Return the recordings of the directory or manifest `path`, only of `speaker` if given."""
    if path.is_dir():
        recordings = _scan_directory(path, emotions, speaker)
    elif not path.exists():
        raise InvalidInputError(f"There is no file or directory {str(path)!r}.")
    elif path.suffix.lower() in (*_MANIFEST_SUFFIXES, ".txt"):
        recordings = _read_manifest(path, speaker)
    else:
        raise InvalidInputError(f"{path} is one file: expected a directory or a CSV manifest.")
    if not recordings:
        raise InvalidInputError(f"{path} has no recordings.")
    return recordings


def _scan_directory(
    directory: Path, emotions: Sequence[str], speaker: str | None
) -> list[Recording]:
    files = list_files(directory)
    recordings = [_label_from_directory(file, directory, emotions) for file in files]
    if not (manifest := _find_manifest(directory, recordings)):
        if speaker:
            raise InvalidInputError(
                f"--speaker requires a manifest, and {directory} has no {MANIFEST_FILE_NAME}."
            )
        return recordings
    recordings = _read_manifest(manifest, speaker)
    listed_paths = {manifest.resolve(), *(recording.path.resolve() for recording in recordings)}
    if not speaker and (unlisted := {file.resolve() for file in files} - listed_paths):
        print_error(f"{manifest} omits {len(unlisted)} of the files, such as {min(unlisted).name}.")
    return recordings


def _find_manifest(directory: Path, recordings: Sequence[Recording]) -> Path | None:
    """Return manifest.csv or, if no subdirectory gives a label, the only table in `directory`."""
    tables = [
        recording.path
        for recording in recordings
        if recording.path.parent == directory
        and recording.path.suffix.lower() in _MANIFEST_SUFFIXES
    ]
    for table in tables:
        if table.name.lower() == MANIFEST_FILE_NAME:
            return table
    if not tables or any(recording.label for recording in recordings):
        return None
    if len(tables) > 1:
        raise InvalidInputError(f"{directory} has several tables. Name the one with the labels.")
    return tables[0]


def _label_from_directory(file: Path, root: Path, emotions: Sequence[str]) -> Recording:
    """Label `file` by its first directory under `root` or, without one, by the name of `root`."""
    names = [normalize_emotion_name(part) for part in file.relative_to(root).parent.parts]
    if not names:
        # abspath, because resolve() would give the name of a symbolic link's target.
        root_name = normalize_emotion_name(Path(os.path.abspath(root)).name)  # noqa: PTH100
        return Recording(file, root_name if root_name in emotions else None)
    label, *nested_names = dict.fromkeys(names)
    valid_labels = (*emotions, *_UNLABELED_NAMES)
    nested_labels = [name for name in nested_names if name in (*valid_labels, *COMMON_EMOTIONS)]
    if label not in valid_labels:
        hint = (
            "Name the directory that contains the emotions' directories"
            if nested_labels
            else f"Use one of {', '.join(emotions)}"
        )
        return Recording(file, None, f"Its directory {label!r} is not a label. {hint}.")
    if nested_labels:
        message = f"Its directories give two labels, {label} and {nested_labels[0]}. Keep one."
        return Recording(file, None, message)
    return Recording(file, None if label in _UNLABELED_NAMES else label)


def _read_manifest(manifest: Path, speaker: str | None) -> list[Recording]:
    rows = list(read_manifest_rows(manifest, ("path", "emotion")))
    _check_speaker(manifest, speaker, sorted({row.get("speaker", "") for _, row in rows}))
    recordings = []
    for line_number, row in rows:
        if not row.get("path") or "\0" in row["path"]:
            raise InvalidInputError(f"{manifest}, line {line_number}: `path` is empty or invalid.")
        if speaker in (None, row.get("speaker")):
            name = normalize_emotion_name(row.get("emotion", ""))
            label = None if name in ("", *_UNLABELED_NAMES) else name
            recordings.append(Recording(resolve_manifest_path(manifest, row), label))
    return recordings


def _check_speaker(manifest: Path, speaker: str | None, speakers: Sequence[str]) -> None:
    """Raise unless `speaker` selects exactly one of the manifest's `speakers`."""
    if (speaker in speakers) if speaker else len(speakers) <= 1:
        return
    if not any(speakers):
        raise InvalidInputError(f"--speaker requires the column `speaker` in {manifest}.")
    names = ", ".join(map(repr, speakers[:_MAX_LISTED_SPEAKERS]))
    suffix = " and more" if len(speakers) > _MAX_LISTED_SPEAKERS else ""
    raise InvalidInputError(
        f"A user is one speaker, and {manifest} has {names}{suffix}. Select one with --speaker."
    )
