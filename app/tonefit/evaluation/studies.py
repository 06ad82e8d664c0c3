"""Define the studies of `tonefit evaluate`, and sample each scenario's training and test clips.

A scenario describes the samples of a simulated user, a trial applies one method to a scenario, and
a study is a list of trials.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from tonefit.adaptation.data import CLEAN_CONDITION
from tonefit.evaluation.folds import FeatureSet
from tonefit.evaluation.methods import (
    ABLATIONS,
    BINARY_METHODS,
    GENERAL_FOREST,
    PERSONALIZED_BASELINES,
    TONEFIT,
    WITHOUT_FOREST,
)

# Sampling by emotion leaves part of that emotion's clips for the test set.
_MAX_TRAINING_FRACTION = 0.75
_MIN_TEST_CLIPS = 4
_MIN_TEST_TO_TRAINING_RATIO = 0.15

_FEATURE_SETS: tuple[FeatureSet, ...] = ("tonefit", "thesis")


@dataclass(frozen=True)
class Scenario:
    """The samples that a simulated user uploads."""

    labeled_count: int = 0
    unlabeled_count: int = 0
    # How the labeled clips are chosen. "informative" ranks all the uploaded clips.
    sampling: Literal["random", "one emotion", "informative"] = "random"
    wrong_label_count: int = 0
    # Whether the test clips have only sentences that no uploaded clip has.
    has_new_sentences: bool = False
    # An emotion, and its fraction of the unlabeled clips.
    dominant_emotion: tuple[str, float] | None = None
    enrollment_condition: str = CLEAN_CONDITION
    test_condition: str = CLEAN_CONDITION

    def __str__(self) -> str:
        """Return the text of the report's `samples` column."""
        parts = [f"{self.labeled_count} label{'' if self.labeled_count == 1 else 's'}"]
        if self.sampling != "random":
            parts.append(self.sampling)
        if self.wrong_label_count:
            parts.append(f"{self.wrong_label_count} wrong")
        if self.has_new_sentences:
            parts.append("new sentences")
        if self.unlabeled_count:
            parts.append(f"{self.unlabeled_count} unlabelled")
        if self.dominant_emotion:
            emotion, fraction = self.dominant_emotion
            parts.append(f"{fraction:.0%} {emotion}")
        if self.test_condition != CLEAN_CONDITION:
            if self.labeled_count:
                parts.append(f"enrolled on {self.enrollment_condition}")
            parts.append(f"tested on {self.test_condition}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Trial:
    """One method in one scenario: a row of the report for each dataset."""

    scenario: Scenario
    method: str = TONEFIT
    feature_set: FeatureSet = "tonefit"
    # Emotions beyond the configured ones. Only speakers who have all of them are tested.
    added_emotions: tuple[str, ...] = ()
    cross_corpus: bool = False


@dataclass(frozen=True)
class SampleSplit:
    """Indices into one speaker's clips, and the user's `labels`, which may be wrong."""

    labeled_indices: np.ndarray
    labels: np.ndarray
    unlabeled_indices: np.ndarray
    test_indices: np.ndarray


def sample_split(
    scenario: Scenario, emotions: np.ndarray, sentences: np.ndarray, rng: Generator
) -> SampleSplit | None:
    """Split one speaker's clips for `scenario`, without stratification, as in the thesis.

    `emotions` and `sentences` have one entry per clip. Return None if there are too few clips.
    """
    # The permutation is drawn first, so that all scenarios with one seed use the same clips.
    pool = rng.permutation(len(emotions))
    emotion_names = np.unique(emotions)
    if scenario.has_new_sentences:
        sentence_names = rng.permutation(np.unique(sentences))
        pool = pool[np.isin(sentences[pool], sentence_names[: len(sentence_names) * 2 // 3])]

    candidates = pool
    if scenario.sampling == "one emotion":
        candidates = _select_training_clips(pool, emotions, rng.choice(emotion_names))
    labeled_indices = candidates[: scenario.labeled_count]

    remainder = pool[~np.isin(pool, labeled_indices)]
    unlabeled_indices = remainder[: scenario.unlabeled_count]
    if scenario.dominant_emotion:
        emotion, fraction = scenario.dominant_emotion
        if emotion not in emotion_names:
            return None
        count = round(fraction * scenario.unlabeled_count)
        # `resize` repeats clips if the speaker has too few of this emotion.
        dominant_indices = np.resize(_select_training_clips(remainder, emotions, emotion), count)
        other_count = scenario.unlabeled_count - count
        other_indices = remainder[emotions[remainder] != emotion][:other_count]
        unlabeled_indices = rng.permutation(np.hstack([dominant_indices, other_indices]))

    training_indices = np.hstack([labeled_indices, unlabeled_indices])
    excluded_indices = pool if scenario.has_new_sentences else training_indices
    test_indices = np.setdiff1d(np.arange(len(emotions)), excluded_indices)
    training_count = scenario.labeled_count + scenario.unlabeled_count
    min_test_count = max(_MIN_TEST_CLIPS, _MIN_TEST_TO_TRAINING_RATIO * training_count)
    if len(training_indices) < training_count or len(test_indices) < min_test_count:
        return None

    labels = emotions[labeled_indices]
    for index in range(scenario.wrong_label_count):
        labels[index] = rng.choice(emotion_names[emotion_names != labels[index]])
    return SampleSplit(labeled_indices, labels, unlabeled_indices, test_indices)


def _select_training_clips(indices: np.ndarray, emotions: np.ndarray, emotion: str) -> np.ndarray:
    """Return the leading `_MAX_TRAINING_FRACTION` of the `indices` that have `emotion`."""
    matches = indices[emotions[indices] == emotion]
    return np.asarray(matches[: max(1, int(len(matches) * _MAX_TRAINING_FRACTION))])


def _create_comparison_trials(*labeled_counts: int, cross_corpus: bool = False) -> list[Trial]:
    """Return the thesis's baselines and Tonefit at `labeled_counts`, on both feature sets."""
    counts_by_method = {
        GENERAL_FOREST: (0,),
        **dict.fromkeys(PERSONALIZED_BASELINES, labeled_counts),
        TONEFIT: (0, *labeled_counts),
    }
    return [
        Trial(Scenario(count), method, feature_set, cross_corpus=cross_corpus)
        for feature_set in _FEATURE_SETS
        for method, counts in counts_by_method.items()
        for count in counts
    ]


STUDIES: dict[str, list[Trial]] = {
    "labels": [Trial(Scenario(count)) for count in (0, 1, 3, 5, 10, 16)],
    "awkward-labels": [
        *(Trial(Scenario(count, has_new_sentences=True)) for count in (0, 1, 5, 12)),
        *(Trial(Scenario(count, sampling="one emotion")) for count in (1, 3, 6)),
        Trial(Scenario(5)),
        Trial(Scenario(5, wrong_label_count=1)),
    ],
    "unlabelled": [
        Trial(Scenario(unlabeled_count=20, dominant_emotion=dominant_emotion))
        for dominant_emotion in (None, ("neutral", 0.8), ("neutral", 1), ("anger", 1))
    ],
    "telephone": [
        Trial(Scenario(count, enrollment_condition=enrollment, test_condition=condition))
        for condition in ("clean", "mu-law", "gsm", "babble")
        for count, enrollment in dict.fromkeys([(0, "clean"), (5, condition), (5, "clean")])
    ],
    "questions": [
        Trial(Scenario(5, unlabeled_count=15, sampling="informative")),
        Trial(Scenario(5, unlabeled_count=15)),
        Trial(Scenario(10, unlabeled_count=10)),
        Trial(Scenario(10)),
    ],
    "more-emotions": [
        Trial(Scenario(count), added_emotions=added_emotions)
        for added_emotions in (("disgust", "fear"), ("surprise",))
        for count in (0, 5, 16)
    ],
    "ablation": [
        Trial(Scenario(5, unlabeled_count=10), method)
        for method in (TONEFIT, *ABLATIONS, WITHOUT_FOREST)
    ],
    "papers": _create_comparison_trials(5, 16),
    "many-labels": _create_comparison_trials(50, 100, 200, 300),
    "cross-corpus": _create_comparison_trials(5, 10, 20, cross_corpus=True),
    "ifn": [
        Trial(Scenario(unlabeled_count=20), method, feature_set)
        for feature_set in _FEATURE_SETS
        for method in BINARY_METHODS
    ],
}

# These need the `evaluate` extra: librosa for the thesis's features, or soundfile for GSM.
STUDIES_REQUIRING_EXTRA = frozenset({"telephone", "papers", "many-labels", "cross-corpus", "ifn"})
