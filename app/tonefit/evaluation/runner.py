"""Run studies over every fold, on all cores.

For each speaker and repeat, a trial samples a split, fits its method to the training clips, and
predicts every test clip independently: test clips never adapt the model.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from tonefit.adaptation.active_learning import rank_by_informativeness
from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.data import LabeledData
from tonefit.core.emotions import parse_emotion_names
from tonefit.core.exceptions import ConfigurationError, InvalidInputError
from tonefit.datasets.extraction import create_rng
from tonefit.datasets.loading import warn_unknown_labels
from tonefit.evaluation.folds import EvaluationConfig, Fold, Speaker, generate_folds
from tonefit.evaluation.methods import BINARY_CLASSES, BINARY_METHODS, MethodSuite
from tonefit.evaluation.metrics import EvaluationMetrics, TrialResult, compute_metrics
from tonefit.evaluation.studies import (
    STUDIES,
    STUDIES_REQUIRING_EXTRA,
    SampleSplit,
    Trial,
    sample_split,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResult:
    """One row of the report."""

    study_name: str
    trial: Trial
    dataset_name: str
    metrics: EvaluationMetrics


def run_studies(
    config: EvaluationConfig, study_names: Sequence[str], repeat_count: int
) -> list[StudyResult]:
    """Run the trials of `study_names`, keys of `STUDIES`, on `repeat_count` splits per speaker.

    A trial that the data cannot support is skipped with a warning. Raise `InvalidInputError` if
    every trial is skipped.
    """
    _check_optional_dependencies(study_names)
    for dataset in config.user_datasets:
        warn_unknown_labels(dataset, config.emotions)
    results = _run_trials(config, _select_trials(config, study_names), repeat_count)
    if not any(results.values()):
        raise InvalidInputError(
            "No trial could be run. A speaker needs four or more clips, of two or more of "
            f"{', '.join(config.emotions)}, and must be among --speakers ({config.split})."
        )
    for study_name in study_names:
        if requirements := dict.fromkeys(
            " and ".join([str(trial.scenario), *trial.added_emotions])
            for trial in STUDIES[study_name]
            if trial in results and not results[trial]
        ):
            logger.warning(
                "%s: no speaker has the clips for %s", study_name, "; ".join(requirements)
            )
    return [
        StudyResult(study_name, trial, dataset_name, compute_metrics(dataset_results))
        for study_name in study_names
        for trial in STUDIES[study_name]
        for dataset_name, dataset_results in sorted(results.get(trial, {}).items())
    ]


def run_trial(
    trial: Trial, methods: MethodSuite, speakers: Sequence[Speaker], repeat_count: int
) -> list[TrialResult]:
    """Return up to `repeat_count` results of `trial` for each of `speakers` with enough clips."""
    if trial.method in BINARY_METHODS and "neutral" not in methods.emotions:
        return []
    return [
        result
        for speaker in speakers
        if {clip.emotion for clip in speaker.clips} >= set(trial.added_emotions)
        for result in _evaluate_speaker(trial, methods, speaker, repeat_count)
    ]


def _check_optional_dependencies(study_names: Sequence[str]) -> None:
    studies_requiring_extra = sorted(STUDIES_REQUIRING_EXTRA.intersection(study_names))
    if studies_requiring_extra and not all(map(find_spec, ("librosa", "soundfile"))):
        raise ConfigurationError(
            f"For {', '.join(studies_requiring_extra)}, first run `pip install librosa soundfile`."
        )


def _select_trials(config: EvaluationConfig, study_names: Sequence[str]) -> list[Trial]:
    """Return the distinct trials of `study_names` that the corpus in `config` supports."""
    trials = list(dict.fromkeys(trial for name in study_names for trial in STUDIES[name]))
    if config.corpus_datasets:
        return trials
    supported_trials = [
        trial for trial in trials if trial.feature_set == "tonefit" and not trial.cross_corpus
    ]
    if skipped_count := len(trials) - len(supported_trials):
        logger.warning(
            "Skipping %d trials that need the corpus's audio: see --corpus", skipped_count
        )
    return supported_trials


def _run_trials(
    config: EvaluationConfig, trials: Sequence[Trial], repeat_count: int
) -> dict[Trial, dict[str, list[TrialResult]]]:
    """Return the results of each of `trials` by dataset name, building every fold once."""
    results: dict[Trial, dict[str, list[TrialResult]]] = {}
    trial_groups = defaultdict(list)
    for trial in trials:
        results[trial] = defaultdict(list)
        trial_groups[trial.feature_set, trial.cross_corpus].append(trial)
    for (feature_set, cross_corpus), group in trial_groups.items():
        condition_names = {trial.scenario.enrollment_condition for trial in group}
        condition_names |= {trial.scenario.test_condition for trial in group}
        for fold in generate_folds(config, feature_set, condition_names, cross_corpus=cross_corpus):
            for trial, result in _run_fold(fold, group, config.emotions, repeat_count):
                results[trial][result.dataset_name].append(result)
    return results


def _run_fold(
    fold: Fold, trials: Sequence[Trial], emotions: tuple[str, ...], repeat_count: int
) -> Iterator[tuple[Trial, TrialResult]]:
    """Run `trials` on `fold` in parallel, fitting one population prior per set of emotions."""
    dataset_names = sorted({speaker.dataset_name for speaker in fold.speakers})
    description = f"{len(fold.speakers)} speakers of {', '.join(dataset_names)}"
    with tqdm(desc=description, total=len(trials), unit="trial") as progress_bar:
        for added_emotions in dict.fromkeys(trial.added_emotions for trial in trials):
            all_emotions = parse_emotion_names(emotions + added_emotions)
            methods = MethodSuite(fold.corpus, all_emotions, TrainingConfig())
            group = [trial for trial in trials if trial.added_emotions == added_emotions]
            group_results = Parallel(n_jobs=-1, return_as="generator")(
                delayed(run_trial)(trial, methods, fold.speakers, repeat_count) for trial in group
            )
            for trial, results in zip(group, group_results, strict=True):
                progress_bar.update()
                yield from ((trial, result) for result in results)


def _evaluate_speaker(
    trial: Trial, methods: MethodSuite, speaker: Speaker, repeat_count: int
) -> Iterator[TrialResult]:
    """Yield the result of `trial` on each split of the clips of `speaker`."""
    scenario = trial.scenario
    enrollment_vectors = speaker.vectors[scenario.enrollment_condition]
    test_vectors = speaker.vectors[scenario.test_condition]
    emotions = np.array([clip.emotion for clip in speaker.clips])
    is_usable = np.isin(emotions, methods.emotions)
    is_usable &= np.isfinite(enrollment_vectors + test_vectors).all(axis=1)
    emotions = emotions[is_usable]
    if len(np.unique(emotions)) < 2:
        return
    sentences = np.array([clip.sentence for clip in speaker.clips])[is_usable]
    enrollment_vectors, test_vectors = enrollment_vectors[is_usable], test_vectors[is_usable]

    classes = methods.emotions
    y_true = methods.encode_labels(emotions)
    general_y_pred = methods.general_classifier.predict_proba(test_vectors).argmax(axis=1)
    if trial.method in BINARY_METHODS:
        classes, neutral_index = BINARY_CLASSES, methods.emotions.index("neutral")
        y_true = (y_true == neutral_index).astype(int)
        general_y_pred = (general_y_pred == neutral_index).astype(int)

    has_samples = scenario.labeled_count or scenario.unlabeled_count
    for repeat_index in range(repeat_count if has_samples else 1):
        split = sample_split(scenario, emotions, sentences, create_rng(speaker.name, repeat_index))
        if split is None:
            continue
        if scenario.sampling == "informative":
            split = _label_most_informative(split, methods, enrollment_vectors, emotions)
        user_data = LabeledData(
            enrollment_vectors[split.labeled_indices], methods.encode_labels(split.labels)
        )
        unlabeled_vectors = enrollment_vectors[split.unlabeled_indices]
        classifier = methods.fit_method(trial.method, user_data, unlabeled_vectors)
        yield TrialResult(
            dataset_name=speaker.dataset_name,
            speaker=speaker.name,
            sex=speaker.clips[0].sex,
            age=speaker.clips[0].age,
            classes=classes,
            y_true=y_true[split.test_indices],
            probabilities=classifier.predict_proba(test_vectors[split.test_indices]),
            general_y_pred=general_y_pred[split.test_indices],
            imbalance_ratio=classifier.imbalance_ratio,
        )


def _label_most_informative(
    split: SampleSplit, methods: MethodSuite, vectors: np.ndarray, emotions: np.ndarray
) -> SampleSplit:
    """Return `split` as if its clips were uploaded unlabeled, and the top-ranked ones labeled."""
    pool = np.hstack([split.labeled_indices, split.unlabeled_indices])
    model = methods.train_model(LabeledData(vectors[:0], np.zeros(0, int)), vectors[pool])
    ranking = pool[rank_by_informativeness(model, vectors[pool])]
    labeled_indices, unlabeled_indices = np.split(ranking, [len(split.labels)])
    return replace(
        split,
        labeled_indices=labeled_indices,
        labels=emotions[labeled_indices],
        unlabeled_indices=unlabeled_indices,
    )
