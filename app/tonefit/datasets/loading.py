"""Load datasets from manifests, SPEAKER/EMOTION directories and public corpora."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tonefit.core.emotions import normalize_emotion_name
from tonefit.core.exceptions import InvalidInputError
from tonefit.core.files import list_files
from tonefit.core.manifest import MANIFEST_FILE_NAME, read_manifest_rows, resolve_manifest_path

logger = logging.getLogger(__name__)

# In order of preference, because CREMA-D publishes every clip in several formats.
_AUDIO_SUFFIXES = (".wav", ".flac", ".opus", ".ogg", ".mp3")
_REQUIRED_COLUMNS = ("path", "speaker", "emotion")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f]")


@dataclass(frozen=True)
class Clip:
    """A labeled audio file. Metadata that is unknown is empty."""

    path: Path
    speaker: str
    emotion: str
    sentence: str = ""
    sex: str = ""
    age: str = ""


@dataclass(frozen=True)
class Dataset:
    """A named set of clips. A public corpus has a fixed `name`, whatever its directory's is."""

    name: str
    clips: tuple[Clip, ...]

    def qualify_speaker(self, clip: Clip) -> str:
        """Return "dataset/speaker" for `clip`, which is unique across datasets."""
        return f"{self.name}/{clip.speaker}"


@dataclass(frozen=True)
class _NamingScheme:
    stem_pattern: str
    emotions_by_code: Mapping[str, str]


def _map_codes(codes: str, emotions: str) -> dict[str, str]:
    return dict(zip(codes.split(), emotions.split(), strict=True))


_PUBLIC_CORPORA = {
    "crema-d": _NamingScheme(
        r"(?P<speaker>1\d{3})_(?P<sentence>[A-Z]{3})_(?P<emotion>[A-Z]{3})_(XX?|LO|MD|HI)",
        _map_codes("ANG DIS FEA HAP NEU SAD", "anger disgust fear happiness neutral sadness"),
    ),
    "emodb": _NamingScheme(
        r"(?P<speaker>\d\d)(?P<sentence>[ab]\d\d)(?P<emotion>[A-Z])[a-f]",
        _map_codes("W L E A F T N", "anger boredom disgust fear happiness sadness neutral"),
    ),
    "ravdess": _NamingScheme(
        r"03-01-(?P<emotion>\d\d)-\d\d-(?P<sentence>\d\d)-\d\d-(?P<speaker>\d\d)",
        _map_codes(
            "01 02 03 04 05 06 07 08", "neutral calm happiness sadness anger fear disgust surprise"
        ),
    ),
    "nemo": _NamingScheme(
        r"(?P<speaker>[A-Z]{2}\d)_(?P<emotion>[a-z]+)_(?P<sentence>\d+)",
        _map_codes(
            "anger fear happiness neutral sadness surprise surprised",
            "anger fear happiness neutral sadness surprise surprise",
        ),
    ),
}


def load_datasets(paths: Iterable[Path]) -> list[Dataset]:
    """Return the datasets at `paths`.

    A path is a manifest, or a directory that holds manifests, SPEAKER/EMOTION/ subdirectories, or
    public corpora under their published file names.
    """
    datasets_by_name: dict[str, Dataset] = {}
    for path in paths:
        clips_by_dataset = _find_clips(path)
        if not clips_by_dataset:
            raise InvalidInputError(
                f"{path} has no clips. Expected a manifest (a CSV file with the columns path, "
                "speaker and emotion), a directory of SPEAKER/EMOTION/ directories, or a directory "
                "of CREMA-D, EmoDB, RAVDESS or nEMO."
            )
        for name, clips in sorted(clips_by_dataset.items()):
            clips.sort(key=lambda clip: (clip.path.name, clip.path))
            dataset = Dataset(name, tuple(clips))
            if datasets_by_name.setdefault(name, dataset) != dataset:
                raise InvalidInputError(f"Two datasets have the name {name!r}. Pass only one.")
    return list(datasets_by_name.values())


def warn_unknown_labels(dataset: Dataset, emotions: Sequence[str]) -> None:
    """Log a warning with the clip count of each label in `dataset` that is not in `emotions`."""
    if counts := Counter(clip.emotion for clip in dataset.clips if clip.emotion not in emotions):
        summary = ", ".join(f"{count} {label!r}" for label, count in counts.items())
        logger.warning("%s has labels outside TONEFIT_EMOTIONS: %s", dataset.name, summary)


def read_manifest(manifest: Path) -> list[Clip]:
    """Return the distinct clips in `manifest`. Raise `InvalidInputError` for an invalid row."""
    clips_by_path: dict[Path, Clip] = {}
    for line_number, row in read_manifest_rows(manifest, _REQUIRED_COLUMNS):
        location = f"{manifest}, line {line_number}"
        for column in _REQUIRED_COLUMNS:
            if not row.get(column):
                raise InvalidInputError(f"{location}: `{column}` is empty.")
            if _CONTROL_CHARACTER_PATTERN.search(row[column]):
                raise InvalidInputError(
                    f"{location}: `{column}` has a control character: {row[column]!r}."
                )
        path = resolve_manifest_path(manifest, row)
        if not path.is_file():
            raise InvalidInputError(f"{location}: there is no file {str(path)!r}.")
        clip = Clip(
            path=path,
            speaker=row["speaker"],
            emotion=normalize_emotion_name(row["emotion"]),
            sentence=row.get("sentence", ""),
            sex=row.get("sex", ""),
            age=row.get("age", ""),
        )
        if clips_by_path.setdefault(path.resolve(), clip) != clip:
            raise InvalidInputError(f"{location}: {path.name} is listed above with other values.")
    return list(clips_by_path.values())


def _find_clips(path: Path) -> dict[str, list[Clip]]:
    """Return the clips at `path` by dataset name."""
    if not path.exists():
        raise InvalidInputError(f"There is no file or directory {str(path)!r}.")
    if not path.is_dir():
        return _load_manifests([path])
    files = [file for file in list_files(path) if file.is_file()]
    if manifests := [file for file in files if file.name == MANIFEST_FILE_NAME]:
        return _load_manifests(manifests)
    return _label_from_paths(path, files)


def _load_manifests(manifests: Sequence[Path]) -> dict[str, list[Clip]]:
    """Return the clips in `manifests` by dataset name."""
    clips_by_dataset = defaultdict(list)
    for manifest in manifests:
        has_default_name = manifest.name == MANIFEST_FILE_NAME
        dataset_name = manifest.resolve().parent.name if has_default_name else manifest.stem
        for clip in read_manifest(manifest):
            # A public corpus keeps its name, so that a bundled speaker never counts as unseen.
            public_clip = _parse_public_name(clip.path)
            clips_by_dataset[public_clip[0] if public_clip else dataset_name].append(clip)
    return clips_by_dataset


def _label_from_paths(root: Path, files: Sequence[Path]) -> dict[str, list[Clip]]:
    """Return the clips among `files` by dataset name, labeled from their paths under `root`.

    The labels come from SPEAKER/EMOTION/ directories, unless every audio file at that depth has the
    name of a public corpus's clip.
    """
    audio_files = [file for file in files if file.suffix.lower() in _AUDIO_SUFFIXES]
    skipped_files = [file for file in audio_files if not _parse_public_name(file)]
    clips_by_dataset = _find_public_clips(audio_files)

    # These may have any suffix, because the decoder detects the format from the content.
    nested_clips = {}
    for file in files:
        match file.relative_to(root).parent.parts:
            case (speaker, emotion, *_):
                nested_clips[file] = Clip(file, speaker, normalize_emotion_name(emotion))
    if nested_clips and (not clips_by_dataset or nested_clips.keys() & skipped_files):
        clips_by_dataset = {root.resolve().name: list(nested_clips.values())}
        skipped_files = [file for file in audio_files if file not in nested_clips]

    if clips_by_dataset and skipped_files:
        logger.warning(
            "Skipped %d files with no speaker and emotion, such as %s",
            len(skipped_files),
            skipped_files[0],
        )
    return clips_by_dataset


def _find_public_clips(files: Sequence[Path]) -> dict[str, list[Clip]]:
    """Return the public corpora's clips among `files` by corpus, each in its preferred format."""
    files_by_stem = {
        file.stem: file
        for suffix in reversed(_AUDIO_SUFFIXES)
        for file in files
        if file.suffix == suffix
    }
    clips_by_corpus = defaultdict(list)
    for corpus_name, clip in filter(None, map(_parse_public_name, files_by_stem.values())):
        clips_by_corpus[corpus_name].append(clip)
    return clips_by_corpus


def _parse_public_name(path: Path) -> tuple[str, Clip] | None:
    """Return the public corpus and the clip that the name of `path` encodes, or None."""
    for corpus_name, scheme in _PUBLIC_CORPORA.items():
        match = re.fullmatch(scheme.stem_pattern, path.stem)
        if match and match["emotion"] in scheme.emotions_by_code:
            emotion = scheme.emotions_by_code[match["emotion"]]
            return corpus_name, Clip(path, match["speaker"], emotion, match["sentence"])
    return None
