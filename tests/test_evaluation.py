"""The evaluation protocol keeps training and test data apart, and its metrics are correct."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.audio import synthesize_wav
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.loading import load_datasets
from tonefit.evaluation.folds import EvaluationConfig, generate_folds
from tonefit.evaluation.metrics import compute_calibration_error, compute_uar
from tonefit.evaluation.studies import STUDIES, sample_split
from tonefit.settings import BUNDLED_CORPUS_PATH, Settings

SCENARIOS = list(dict.fromkeys(trial.scenario for study in STUDIES.values() for trial in study))
EMOTIONS = np.tile(DEFAULT_EMOTIONS, 90)
SENTENCES = np.arange(len(EMOTIONS)) // 8


def create_config(directory, *, use_as_corpus):
    datasets = load_datasets([directory])
    return EvaluationConfig(
        user_datasets=datasets,
        corpus_datasets=datasets if use_as_corpus else [],
        corpus_file=BUNDLED_CORPUS_PATH,
        split="all",
        emotions=DEFAULT_EMOTIONS,
        model_dir=Settings().model_dir,
        cache_dir=directory,
    )


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
@given(st.integers(0, 1000))
def test_split_matches_scenario_and_excludes_training_clips_from_test(scenario, seed):
    split = sample_split(scenario, EMOTIONS, SENTENCES, np.random.default_rng(seed))

    assert len(split.labeled_indices) == scenario.labeled_count
    assert len(split.unlabeled_indices) == scenario.unlabeled_count
    assert not set(split.test_indices) & {*split.labeled_indices, *split.unlabeled_indices}
    assert np.sum(split.labels != EMOTIONS[split.labeled_indices]) == scenario.wrong_label_count
    if scenario.has_new_sentences:
        assert not set(SENTENCES[split.test_indices]) & set(SENTENCES[split.labeled_indices])
    if scenario.sampling == "one emotion":
        assert len(set(split.labels)) == 1
    if scenario.dominant_emotion:
        emotion, fraction = scenario.dominant_emotion
        assert np.mean(EMOTIONS[split.unlabeled_indices] == emotion) == fraction


def test_uar_weights_emotions_equally():
    assert compute_uar(np.array([0] * 9 + [1]), np.zeros(10)) == 50


def test_calibration_errors_of_opposite_sign_do_not_cancel():
    confidence, is_correct = np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1])
    assert compute_calibration_error(confidence, is_correct) == pytest.approx(0.45)


@pytest.mark.parametrize("cross_corpus", [False, True])
def test_fold_corpus_excludes_test_speakers(tmp_path, cross_corpus):
    names = [f"100{speaker}_DFA_{code}_XX" for speaker in (1, 4) for code in ("ANG", "SAD")]
    for seed, name in enumerate([*names, "03a01Wa", "03a01Ta"]):
        (tmp_path / f"{name}.wav").write_bytes(synthesize_wav(seed=seed, duration_s=1))
    config = create_config(tmp_path, use_as_corpus=True)

    all_speakers, tested_speakers = {"crema-d/1001", "crema-d/1004", "emodb/03"}, []
    for fold in generate_folds(config, "tonefit", {"clean"}, cross_corpus=cross_corpus):
        fold_speakers = {speaker.name for speaker in fold.speakers}
        tested_speakers += fold_speakers
        assert set(fold.corpus.speakers) == all_speakers - fold_speakers
        if cross_corpus:
            assert not any(fold.speakers[0].dataset_name in name for name in fold.corpus.speakers)
    assert sorted(tested_speakers) == sorted(all_speakers)


def test_babble_condition_skips_undecodable_clip(tmp_path):
    (tmp_path / "TP0_anger_1.wav").write_bytes(synthesize_wav(duration_s=1))
    (tmp_path / "TP0_anger_2.wav").write_text("not audio")
    config = create_config(tmp_path, use_as_corpus=False)

    [fold] = generate_folds(config, "tonefit", {"babble"}, cross_corpus=False)

    [speaker] = fold.speakers
    assert np.isfinite(speaker.vectors["babble"]).all(axis=1).tolist() == [True]
