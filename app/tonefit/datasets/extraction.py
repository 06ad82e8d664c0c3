"""Compute the features of many clips in parallel, with a cache on disk."""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from tonefit.adaptation.data import CLEAN_CONDITION
from tonefit.audio.io import decode_audio
from tonefit.core.exceptions import InvalidInputError, TonefitError
from tonefit.core.files import write_atomically
from tonefit.datasets.corpus_file import compute_file_digest
from tonefit.datasets.loading import Clip

logger = logging.getLogger(__name__)

_MAX_LOGGED_ERRORS = 20


@dataclass(frozen=True)
class FeatureFunction:
    """A function from a waveform to its features. `name` is part of the cache key."""

    name: str
    compute_features: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Condition:
    """A recording condition. `name` is part of the cache key and of the random seeds."""

    name: str
    # Takes `waveform`, `environment_rng` and `noise_rng`: see `audio/augmentation.py`.
    transform: Callable[[np.ndarray, Generator, Generator], np.ndarray]
    # The clips that `transform` mixes in, whose content is part of the cache key.
    noise_clips: Sequence[Clip] = ()


CLEAN = Condition(CLEAN_CONDITION, lambda waveform, environment_rng, noise_rng: waveform)


@dataclass(frozen=True)
class ExtractionResult:
    """The clips that were accepted, and their (clips, dimensions) features."""

    clips: list[Clip]
    features: np.ndarray


def create_rng(*keys: object) -> Generator:
    """Return a generator seeded by the text of `keys`, identically in every process."""
    return np.random.default_rng([zlib.crc32(str(key).encode()) for key in keys])


def extract_features(
    clips: Sequence[Clip],
    feature_function: FeatureFunction,
    condition: Condition,
    cache_dir: Path | None,
) -> ExtractionResult:
    """Apply `condition` and then `feature_function` to `clips`, caching in `cache_dir` if not None.

    Clips that the service would reject are omitted, and logged if `condition` is `CLEAN`. Raise
    `InvalidInputError` if all are rejected.
    """
    if cache_dir is None:
        indices, features = _process_clips(clips, feature_function, condition)
    else:
        key = _compute_cache_key(clips, condition)
        path = cache_dir / f"{feature_function.name}-{condition.name}-{key}.npz"
        if path.exists():
            with np.load(path) as arrays:
                indices, features = arrays["indices"], arrays["features"]
        else:
            indices, features = _process_clips(clips, feature_function, condition)
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, indices=indices, features=features)

    accepted_clips = [clips[index] for index in indices]
    if condition is CLEAN and (rejected_clips := sorted(set(clips) - set(accepted_clips), key=str)):
        logger.warning("Skipped %d of %d clips:", len(rejected_clips), len(clips))
        # Errors are not cached, so they are reproduced here.
        for clip in rejected_clips[:_MAX_LOGGED_ERRORS]:
            logger.warning("  %s: %s", clip.path, _process_clip(feature_function, condition, clip))
    return ExtractionResult(accepted_clips, features)


def _compute_cache_key(clips: Sequence[Clip], condition: Condition) -> str:
    """Hash the content of `clips` and of the noise in `condition`, and the names that seed it."""
    inputs = [(compute_file_digest(clip.path), clip.speaker, clip.path.stem) for clip in clips]
    noise_digests = [compute_file_digest(clip.path) for clip in condition.noise_clips]
    return hashlib.sha256(repr((inputs, noise_digests)).encode()).hexdigest()[:16]


def _process_clips(
    clips: Sequence[Clip], feature_function: FeatureFunction, condition: Condition
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the accepted `clips`, and their features."""
    description = f"{clips[0].path.resolve().parent.name}, {condition.name}"
    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as executor:
        pending_results = executor.map(partial(_process_clip, feature_function, condition), clips)
        results = list(tqdm(pending_results, desc=description, total=len(clips), unit="clip"))
    features_by_index = {
        index: result for index, result in enumerate(results) if isinstance(result, np.ndarray)
    }
    if not features_by_index:
        raise InvalidInputError(f"No clip can be used. {clips[0].path}: {results[0]}")
    return np.array(list(features_by_index)), np.stack(list(features_by_index.values()))


def _process_clip(
    feature_function: FeatureFunction, condition: Condition, clip: Clip
) -> np.ndarray | TonefitError:
    """Return the features of `clip`, or the error that rejects it."""
    environment_rng = create_rng(condition.name, clip.speaker)
    noise_rng = create_rng(condition.name, clip.path.stem)
    try:
        waveform = decode_audio(clip.path.read_bytes())
        waveform = condition.transform(waveform, environment_rng, noise_rng)
        return feature_function.compute_features(waveform.astype(np.float32))
    except TonefitError as error:
        return error
