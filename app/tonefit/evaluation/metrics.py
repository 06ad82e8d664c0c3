"""Compute a trial's metrics. UAR is unweighted average recall; it and accuracy are percentages."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import bootstrap
from sklearn.metrics import confusion_matrix, recall_score

from tonefit.adaptation.data import compute_group_means

_BOOTSTRAP_RESAMPLE_COUNT = 2_000
_CONFIDENCE_BIN_COUNT = 10
# The exclusive upper age limit of each group, and its name.
_AGE_GROUPS = ((30, "under 30"), (45, "30 to 44"), (math.inf, "45 and over"))


@dataclass(frozen=True)
class TrialResult:
    """The predictions for the test clips of one split of one speaker."""

    dataset_name: str
    speaker: str
    sex: str
    age: str
    classes: tuple[str, ...]
    y_true: np.ndarray  # (clips,) of indices into `classes`.
    probabilities: np.ndarray  # (clips, classes)
    general_y_pred: np.ndarray  # (clips,): the predictions of Tonefit's general model.
    imbalance_ratio: float | None

    @property
    def y_pred(self) -> np.ndarray:
        return np.asarray(self.probabilities.argmax(axis=1))


@dataclass(frozen=True)
class EvaluationMetrics:
    """The metrics of one trial on one dataset. UAR and accuracy are means over speakers."""

    speaker_count: int
    uar: float
    uar_interval: tuple[float, float]  # 95%, by bootstrap over speakers.
    general_uar: float  # Of Tonefit's general model, on the same clips.
    accuracy: float
    bottom_decile_uar: float  # The mean over the tenth of speakers with the lowest UAR.
    calibration_error: float
    # The percentage of clips that get the most frequent prediction: the maximum over speakers.
    max_mode_percentage: float
    imbalance_ratio: float | None
    uar_by_speaker: dict[str, float]
    uar_by_group: dict[str, float]  # By sex and by age group.
    classes: tuple[str, ...]
    confusion_matrix: list[list[int]]  # Rows are the true classes.


def compute_uar(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Return the mean recall of `y_pred` over the classes in `y_true`, in percent."""
    return 100 * float(recall_score(y_true, y_pred, labels=np.unique(y_true), average="macro"))


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over ten equal-width bins of `confidence`."""
    bins = np.minimum(confidence * _CONFIDENCE_BIN_COUNT, _CONFIDENCE_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence))


def compute_metrics(results: Sequence[TrialResult]) -> EvaluationMetrics:
    """Aggregate the `results` of one trial: first over each speaker's splits, then speakers."""
    classes = results[0].classes
    split_indices = np.arange(len(results)).repeat([len(result.y_true) for result in results])
    y_true = np.hstack([result.y_true for result in results])
    y_pred = np.hstack([result.y_pred for result in results])
    general_y_pred = np.hstack([result.general_y_pred for result in results])
    confidence = np.hstack([result.probabilities.max(axis=1) for result in results])

    uars = _compute_split_uars(y_true, y_pred, split_indices, len(classes))
    general_uars = _compute_split_uars(y_true, general_y_pred, split_indices, len(classes))
    accuracies = [100 * float(np.mean(result.y_true == result.y_pred)) for result in results]
    mode_percentages = [
        100 * np.bincount(result.y_pred).max() / len(result.y_pred) for result in results
    ]
    ratios = [result.imbalance_ratio for result in results if result.imbalance_ratio is not None]
    uar_by_speaker = _average_by_speaker(results, uars)
    sorted_uars = np.sort(list(uar_by_speaker.values()))
    return EvaluationMetrics(
        speaker_count=len(uar_by_speaker),
        uar=float(sorted_uars.mean()),
        uar_interval=_compute_confidence_interval(sorted_uars),
        general_uar=float(np.mean(list(_average_by_speaker(results, general_uars).values()))),
        accuracy=float(np.mean(list(_average_by_speaker(results, accuracies).values()))),
        bottom_decile_uar=float(sorted_uars[: math.ceil(len(sorted_uars) / 10)].mean()),
        calibration_error=compute_calibration_error(confidence, y_pred == y_true),
        max_mode_percentage=max(_average_by_speaker(results, mode_percentages).values()),
        imbalance_ratio=float(np.mean(ratios)) if ratios else None,
        uar_by_speaker=uar_by_speaker,
        uar_by_group=_average_by_group(results, uar_by_speaker),
        classes=classes,
        confusion_matrix=confusion_matrix(y_true, y_pred, labels=range(len(classes))).tolist(),
    )


def _compute_split_uars(
    y_true: np.ndarray, y_pred: np.ndarray, split_indices: np.ndarray, class_count: int
) -> np.ndarray:
    """Return `compute_uar` of each split, where `split_indices` holds the split of each clip.

    Every pair of split and class becomes one label: each `recall_score` call costs 2 ms.
    """
    offsets = split_indices * class_count
    labels = np.unique(offsets + y_true)
    recalls = recall_score(offsets + y_true, offsets + y_pred, labels=labels, average=None)
    return compute_group_means(100 * recalls, labels // class_count)


def _compute_confidence_interval(values: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of the mean of `values`."""
    if len(values) == 1:  # `bootstrap` requires two observations.
        return float(values[0]), float(values[0])
    low, high = bootstrap(
        [values], np.mean, n_resamples=_BOOTSTRAP_RESAMPLE_COUNT, method="percentile", rng=0
    ).confidence_interval
    return float(low), float(high)


def _average_by_speaker(
    results: Sequence[TrialResult], values: Iterable[float]
) -> dict[str, float]:
    """Return each speaker's mean of `values`, which has one entry for each of `results`."""
    values_by_speaker = defaultdict(list)
    for result, value in zip(results, values, strict=True):
        values_by_speaker[result.speaker].append(value)
    return {
        speaker: float(np.mean(speaker_values))
        for speaker, speaker_values in sorted(values_by_speaker.items())
    }


def _average_by_group(
    results: Sequence[TrialResult], uar_by_speaker: dict[str, float]
) -> dict[str, float]:
    """Return the mean UAR of each sex and age group, under the key "group (speaker count)"."""
    speakers_by_group = defaultdict(set)
    for result in results:
        if result.sex:
            speakers_by_group[result.sex.lower()].add(result.speaker)
        if result.age.isdecimal():
            age_group = next(name for limit, name in _AGE_GROUPS if int(result.age) < limit)
            speakers_by_group[f"aged {age_group}"].add(result.speaker)
    return {
        f"{group} ({len(speakers)})": float(
            np.mean([uar_by_speaker[speaker] for speaker in sorted(speakers)])
        )
        for group, speakers in sorted(speakers_by_group.items())
    }
