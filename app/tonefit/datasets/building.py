"""Build the projection and the corpus from labeled speech and its augmented copies.

The server does not import this module, whose augmentation loads `scipy.signal`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from tonefit.adaptation.data import Corpus
from tonefit.audio.augmentation import simulate_office, simulate_studio, simulate_telephone
from tonefit.audio.vad import VoiceActivityDetector, extract_speech
from tonefit.datasets.corpus_file import CorpusFile
from tonefit.datasets.extraction import (
    CLEAN,
    Condition,
    FeatureFunction,
    create_rng,
    extract_features,
)
from tonefit.datasets.loading import Clip, Dataset
from tonefit.features.extractor import ENCODER_NAME, STATISTIC_BLOCKS, SpeechEncoder
from tonefit.features.projection import Projector, fit_projection

# The names are stored with the corpus, and seed the augmentation.
CORPUS_CONDITIONS = (
    CLEAN,
    Condition("studio-1", simulate_studio),
    Condition("studio-2", simulate_studio),
    Condition("office-1", simulate_office),
    Condition("office-2", simulate_office),
    Condition("telephone-1", simulate_telephone),
    Condition("telephone-2", simulate_telephone),
)
# Many environments with a subset of the clips generalize better than a few with all of them.
_MAX_AUGMENTED_CLIPS_PER_SPEAKER = 36


def build_corpus_file(
    datasets: Sequence[Dataset], model_dir: Path, cache_dir: Path | None
) -> CorpusFile:
    """Encode `datasets` in every condition, and return the fitted projection and their vectors."""
    feature_function = load_encoder_function(model_dir)
    corpus = extract_corpus_features(datasets, feature_function, CORPUS_CONDITIONS, cache_dir)
    return project_corpus(corpus, model_dir)


def load_encoder_function(model_dir: Path) -> FeatureFunction:
    """Return the function from a waveform to its encoder statistics, as float16 to save memory."""
    vad, encoder = VoiceActivityDetector(model_dir), SpeechEncoder(model_dir)

    def compute_features(waveform: np.ndarray) -> np.ndarray:
        return encoder.compute_statistics(extract_speech(waveform, vad)).astype(np.float16)

    return FeatureFunction(ENCODER_NAME, compute_features)


def extract_corpus_features(
    datasets: Sequence[Dataset],
    feature_function: FeatureFunction,
    conditions: Sequence[Condition],
    cache_dir: Path | None,
) -> Corpus:
    """Return a corpus of the unprojected features of `datasets` in each of `conditions`."""
    features, speakers, condition_names, emotions = [], [], [], []
    for dataset in datasets:
        for condition in conditions:
            clips = dataset.clips if condition is CLEAN else _sample_clips(dataset, condition)
            result = extract_features(clips, feature_function, condition, cache_dir)
            features.append(result.features)
            speakers += [dataset.qualify_speaker(clip) for clip in result.clips]
            condition_names += [condition.name] * len(result.clips)
            emotions += [clip.emotion for clip in result.clips]
    return Corpus(
        np.vstack(features), np.array(speakers), np.array(condition_names), np.array(emotions)
    )


def project_corpus(corpus: Corpus, model_dir: Path) -> CorpusFile:
    """Fit a projection to the encoder statistics in `corpus`, and apply it to them."""
    projection = fit_projection(corpus.vectors, STATISTIC_BLOCKS)
    vectors = Projector(projection, model_dir).transform(corpus.vectors)
    return CorpusFile(projection, replace(corpus, vectors=vectors))


def _sample_clips(dataset: Dataset, condition: Condition) -> list[Clip]:
    """Return a random subset of each speaker's clips in `dataset`, seeded by `condition`."""
    sampled_clips = []
    get_speaker = attrgetter("speaker")
    for speaker, group in groupby(sorted(dataset.clips, key=get_speaker), get_speaker):
        clips = list(group)
        order = create_rng("clips", condition.name, speaker).permutation(len(clips))
        sampled_clips += [clips[index] for index in order[:_MAX_AUGMENTED_CLIPS_PER_SPEAKER]]
    return sampled_clips
