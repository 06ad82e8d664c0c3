"""Build speaker-independent folds: test speakers, and a corpus and projection without them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tonefit.adaptation.data import Corpus
from tonefit.core.exceptions import InvalidInputError
from tonefit.datasets.building import (
    CORPUS_CONDITIONS,
    extract_corpus_features,
    load_encoder_function,
    project_corpus,
)
from tonefit.datasets.corpus_file import read_corpus, read_projection
from tonefit.datasets.extraction import CLEAN, FeatureFunction, extract_features
from tonefit.datasets.loading import Clip, Dataset
from tonefit.evaluation.baseline_features import compute_correlation_weights, load_thesis_function
from tonefit.evaluation.degradations import create_degradations
from tonefit.features.projection import Projector

Split = Literal["held-out", "tuning", "all"]
FeatureSet = Literal["tonefit", "thesis"]
# Maps (clips, features) to the (clips, dimensions) vectors that the methods take.
type _Transform = Callable[[np.ndarray], np.ndarray]

_FOLD_COUNT = 5
# `TrainingConfig` was tuned on these speakers. Published results come from the others.
_TUNING_SPEAKERS = frozenset(
    [f"crema-d/{number}" for number in range(1002, 1092, 3)]
    + [f"emodb/{number:02}" for number in (3, 8, 9, 10, 11, 12, 13, 14, 15, 16)]
    + [f"ravdess/{number:02}" for number in (1, 2, 3, 4)]
    + ["nemo/EB0"]
)


@dataclass(frozen=True)
class EvaluationConfig:
    """The data of an evaluation. The speakers of `user_datasets` in `split` are its users."""

    user_datasets: Sequence[Dataset]
    # The audio for each fold's projection and corpus. If it is empty, `corpus_file` is used.
    corpus_datasets: Sequence[Dataset]
    corpus_file: Path
    split: Split
    emotions: tuple[str, ...]
    model_dir: Path
    cache_dir: Path


@dataclass(frozen=True)
class Speaker:
    """A test speaker, whose `name` is qualified by the dataset's."""

    dataset_name: str
    name: str
    clips: list[Clip]
    # (clips, dimensions) by condition name. A row is NaN if the degraded clip was rejected.
    vectors: dict[str, np.ndarray]


@dataclass(frozen=True)
class Fold:
    """Test speakers, and a corpus that excludes them."""

    corpus: Corpus
    speakers: list[Speaker]


def is_speaker_in_split(speaker: str, split: Split) -> bool:
    """Return whether `speaker`, a name from `Dataset.qualify_speaker`, belongs to `split`."""
    return split == "all" or (speaker in _TUNING_SPEAKERS) == (split == "tuning")


def generate_folds(
    config: EvaluationConfig,
    feature_set: FeatureSet,
    condition_names: Set[str],
    *,
    cross_corpus: bool,
) -> Iterator[Fold]:
    """Yield folds on `feature_set`, with the speakers' vectors clean and in `condition_names`.

    Users outside the corpus form one fold, and those inside it five. With `cross_corpus`, each
    dataset inside the corpus is instead held out entirely, and the other users are skipped.
    """
    is_thesis = feature_set == "thesis"
    feature_function = (
        load_thesis_function() if is_thesis else load_encoder_function(config.model_dir)
    )
    if not config.corpus_datasets:
        yield _load_corpus_file_fold(config, feature_function, condition_names)
        return

    groups = _group_speakers(config, feature_function, condition_names, cross_corpus=cross_corpus)
    corpus_conditions = (CLEAN,) if is_thesis else CORPUS_CONDITIONS
    full_corpus = extract_corpus_features(
        config.corpus_datasets, feature_function, corpus_conditions, config.cache_dir
    )
    for speakers in groups:
        if cross_corpus:
            is_held_out = np.char.startswith(full_corpus.speakers, f"{speakers[0].dataset_name}/")
        else:
            is_held_out = np.isin(full_corpus.speakers, [speaker.name for speaker in speakers])
        if is_held_out.all():
            continue
        corpus = full_corpus.select_rows(~is_held_out)
        if is_thesis:
            transform, corpus = _fit_thesis_transform(corpus)
        else:
            transform, corpus = _fit_projection_transform(corpus, config.model_dir)
        yield Fold(corpus, [_transform_speaker(speaker, transform) for speaker in speakers])


def _group_speakers(
    config: EvaluationConfig,
    feature_function: FeatureFunction,
    condition_names: Set[str],
    *,
    cross_corpus: bool,
) -> list[list[Speaker]]:
    """Return the test speakers of each fold, as `generate_folds` describes."""
    corpus_names = {dataset.name for dataset in config.corpus_datasets}
    internal_groups: list[list[Speaker]] = []
    external_speakers: list[Speaker] = []
    for dataset in config.user_datasets:
        if dataset.name in corpus_names:
            internal_groups.append(
                _load_speakers(dataset, config, feature_function, condition_names)
            )
        elif not cross_corpus:
            external_speakers += _load_speakers(dataset, config, feature_function, condition_names)
    if not cross_corpus:
        speakers = [speaker for group in internal_groups for speaker in group]
        internal_groups = [speakers[start::_FOLD_COUNT] for start in range(_FOLD_COUNT)]
    return [group for group in (external_speakers, *internal_groups) if group]


def _load_corpus_file_fold(
    config: EvaluationConfig, feature_function: FeatureFunction, condition_names: Set[str]
) -> Fold:
    """Return the one fold that tests every user against `config.corpus_file`."""
    corpus = read_corpus(config.corpus_file)
    corpus_names = {str(speaker).partition("/")[0] for speaker in np.unique(corpus.speakers)}
    if overlap := sorted(corpus_names & {dataset.name for dataset in config.user_datasets}):
        raise InvalidInputError(
            f"The corpus was built from {' and '.join(overlap)}, so those speakers are not new to "
            "it. Pass the corpus's audio with --corpus, to build each fold without them."
        )
    projector = Projector(read_projection(config.corpus_file), config.model_dir)
    speakers = [
        _transform_speaker(speaker, projector.transform)
        for dataset in config.user_datasets
        for speaker in _load_speakers(dataset, config, feature_function, condition_names)
    ]
    return Fold(corpus, speakers)


def _load_speakers(
    dataset: Dataset,
    config: EvaluationConfig,
    feature_function: FeatureFunction,
    condition_names: Set[str],
) -> list[Speaker]:
    """Return the speakers of `dataset` in `config.split`, with untransformed features.

    A clip is omitted if `feature_function` rejects it in the clean condition.
    """
    split_clips = [
        clip
        for clip in dataset.clips
        if is_speaker_in_split(dataset.qualify_speaker(clip), config.split)
    ]
    if not split_clips:
        return []
    # The complete dataset, so that every split uses the cache entry of the corpus.
    clean = extract_features(dataset.clips, feature_function, CLEAN, config.cache_dir)
    features_by_condition = {CLEAN.name: dict(zip(clean.clips, clean.features, strict=True))}
    test_clips = [clip for clip in split_clips if clip.emotion in config.emotions]
    for name in sorted(condition_names - {CLEAN.name}):
        if not test_clips:
            return []
        condition = create_degradations(dataset)[name]
        degraded = extract_features(test_clips, feature_function, condition, config.cache_dir)
        features_by_condition[name] = dict(zip(degraded.clips, degraded.features, strict=True))

    clips_by_speaker = defaultdict(list)
    for clip in split_clips:
        if clip in features_by_condition[CLEAN.name]:
            clips_by_speaker[dataset.qualify_speaker(clip)].append(clip)
    nan_row = np.full_like(clean.features[0], np.nan)
    speakers = []
    for speaker_name, clips in sorted(clips_by_speaker.items()):
        vectors = {
            name: np.stack([features_by_clip.get(clip, nan_row) for clip in clips])
            for name, features_by_clip in features_by_condition.items()
        }
        speakers.append(Speaker(dataset.name, speaker_name, clips, vectors))
    return speakers


def _fit_projection_transform(corpus: Corpus, model_dir: Path) -> tuple[_Transform, Corpus]:
    """Fit Tonefit's projection to `corpus`, and return it with the projected corpus."""
    corpus_file = project_corpus(corpus, model_dir)
    return Projector(corpus_file.projection, model_dir).transform, corpus_file.corpus


def _fit_thesis_transform(corpus: Corpus) -> tuple[_Transform, Corpus]:
    """Fit the thesis's feature weighting to `corpus`, and return it with the weighted corpus."""
    mean, std = corpus.vectors.mean(axis=0), corpus.vectors.std(axis=0)
    weights = compute_correlation_weights((corpus.vectors - mean) / std, corpus.emotions)

    def transform(features: np.ndarray) -> np.ndarray:
        return np.asarray((features - mean) / std * weights, np.float32)

    return transform, replace(corpus, vectors=transform(corpus.vectors))


def _transform_speaker(speaker: Speaker, transform: _Transform) -> Speaker:
    """Apply `transform` to the features of `speaker`, preserving the NaN rows."""
    vectors = {
        name: np.where(np.isnan(features[:, :1]), np.nan, transform(np.nan_to_num(features)))
        for name, features in speaker.vectors.items()
    }
    return replace(speaker, vectors=vectors)
