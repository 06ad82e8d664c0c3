"""`tonefit enroll`. A file's hash is its idempotency key, so a second run adds no duplicate."""

import hashlib
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from tonefit import Client, RefusedError, UnavailableError
from tonefit.answers import ModelReport, Sample
from tonefit.cli.connection import create_client, get_audio_fields
from tonefit.cli.output import (
    EXIT_REJECTED,
    escape_control_characters,
    format_clip_error,
    print_error,
    print_json,
    print_table,
)
from tonefit.cli.recordings import Recording, find_recordings
from tonefit.core.emotions import parse_label
from tonefit.core.exceptions import InvalidInputError
from tonefit.operations import AudioFields

Outcome = Literal["added", "changed", "unchanged"]


@dataclass(frozen=True)
class _Uploader:
    """Where a file and its sample differ, either may be right, so a change needs `overwrite`."""

    client: Client
    user_id: str
    audio_fields: AudioFields
    overwrite: bool

    def upload_recording(self, recording: Recording, key: str) -> Outcome:
        existing = self._find_sample(key)
        sample = self._upload_audio(recording.path, key, existing)
        # Replaced audio keeps its label, unless the recording has one.
        label = recording.label or (existing or sample).label
        if label != sample.label:
            if sample.label and not self.overwrite:
                raise InvalidInputError(
                    f"Its label is {sample.label} on the server, and {label} here. Change it "
                    "here, or use --overwrite."
                )
            sample = self.client.label(self.user_id, sample.id, label, retrain=False)
        if not existing:
            return "added"
        return "unchanged" if sample == existing else "changed"

    def _upload_audio(self, path: Path, key: str, existing: Sample | None) -> Sample:
        """Upload with no label, so that only a change of audio options conflicts with `key`."""
        client, fields = self.client, self.audio_fields
        if existing and all(value is None for value in fields.values()):
            return existing
        add_sample = partial(client.add_sample, self.user_id, path, retrain=False, **fields)
        try:
            return add_sample(idempotency_key=key)
        except RefusedError as error:
            if not existing or error.code != "idempotency_conflict":
                raise
        if not self.overwrite:
            raise InvalidInputError(
                "It was enrolled with other audio options. Use --overwrite to replace it."
            )
        client.predict(self.user_id, path, **fields)  # Validates the file before the deletion.
        client.remove_sample(self.user_id, existing.id)
        return add_sample(idempotency_key=key)

    def _find_sample(self, key: str) -> Sample | None:
        with suppress(RefusedError):  # The user is new. Any other error recurs in the upload.
            return next(self.client.samples(self.user_id, idempotency_key=key), None)
        return None


def enroll_recordings(arguments: Namespace) -> int:
    counts = Counter(added=0, changed=0, unchanged=0)
    with create_client(arguments) as client:
        emotions = client.emotions()
        recordings = find_recordings(arguments.directory, emotions, arguments.speaker)
        recordings_by_key, errors = _deduplicate_recordings(recordings, emotions)
        fields = get_audio_fields(arguments)
        uploader = _Uploader(client, arguments.user, fields, overwrite=arguments.overwrite)
        for key, recording in tqdm(
            recordings_by_key.items(), "Enrolling", unit="file", leave=False, disable=None
        ):
            try:
                counts[uploader.upload_recording(recording, key)] += 1
            except (RefusedError, InvalidInputError, OSError) as error:
                errors[recording.path] = format_clip_error(error)
            except UnavailableError as error:
                raise UnavailableError(
                    f"{error} {counts.total()} of {len(recordings_by_key)} files are enrolled. "
                    "Run the command again to continue."
                ) from error
        model = client.model(arguments.user) if counts.total() else None  # The only retrain.

    duplicate_count = len({item.path for item in recordings}) - counts.total() - len(errors)
    counts["unchanged"] += duplicate_count
    rejected = [{"file": str(path), "error": message} for path, message in sorted(errors.items())]
    if arguments.json:
        print_json({**counts, "refused": rejected, "model": model})
    else:
        _print_report(counts, len(errors), model)
    for row in rejected:
        print_error(f"{row['file']}: {row['error']}")
    return EXIT_REJECTED if errors else 0


def _deduplicate_recordings(
    recordings: Sequence[Recording], emotions: Sequence[str]
) -> tuple[dict[str, Recording], dict[Path, str]]:
    """Return one recording for each idempotency key, and the error of each invalid file."""
    copies_by_key, errors = defaultdict(list), {}
    for recording in recordings:
        try:
            if recording.label_error:
                raise InvalidInputError(recording.label_error)
            parse_label(recording.label, emotions)
            copies_by_key[_compute_idempotency_key(recording.path)].append(recording)
        except (InvalidInputError, OSError) as error:
            errors[recording.path] = format_clip_error(error)
    recordings_by_key = {}
    for key, copies in copies_by_key.items():
        if len(labels := sorted({copy.label for copy in copies if copy.label})) > 1:
            message = f"The same audio is labeled {' and '.join(labels)}. Keep one."
            errors |= dict.fromkeys((copy.path for copy in copies), message)
        else:
            recordings_by_key[key] = max(copies, key=lambda copy: copy.label is not None)
    return recordings_by_key, errors


def _compute_idempotency_key(path: Path) -> str:
    if path.exists() and not path.is_file():  # Reading a pipe or a device may never end.
        raise InvalidInputError("It is not a regular file.")
    with path.open("rb") as file:
        return f"enroll-{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _print_report(counts: Counter[str], rejected_count: int, model: ModelReport | None) -> None:
    print(
        f"{counts['added']} added, {counts['changed']} changed, "
        f"{counts['unchanged']} unchanged, {rejected_count} rejected."
    )
    if not model:
        return
    print()
    rows = ([emotion, row_counts.own] for emotion, row_counts in model.emotions.items())
    print_table(["emotion", "labels"], rows, text_column_count=1)
    print(f"\nThe model has {model.labeled_samples} labeled samples", end=" ")
    print(f"and {model.unlabeled_samples} unlabeled.")
    if model.absent_emotions:
        print(escape_control_characters(f"Without a label: {', '.join(model.absent_emotions)}."))
