"""Regression thresholds for docs/accuracy.md, slightly below the UAR that these splits give."""

import numpy as np
import pytest

from tests.support.api import UserClient
from tests.support.audio import SHARED_DIR, requires_real_speech
from tonefit.adaptation.config import TrainingConfig
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.extraction import create_rng
from tonefit.datasets.loading import Clip, Dataset, load_datasets
from tonefit.evaluation.folds import EvaluationConfig, Speaker, generate_folds, is_speaker_in_split
from tonefit.evaluation.methods import MethodSuite
from tonefit.evaluation.metrics import compute_metrics, compute_uar
from tonefit.evaluation.runner import run_trial
from tonefit.evaluation.studies import Scenario, Trial
from tonefit.settings import BUNDLED_CORPUS_PATH, Settings

SCENARIOS = [Scenario(0), Scenario(1), Scenario(5), Scenario(16), Scenario(unlabeled_count=20)]
MIN_UARS = {
    "crema-d": [78, 80, 83.5, 84.5, 81.5],
    "ravdess": [62, 69, 78.5, 89, 70.5],
    "nemo": [62.5, 63.5, 77, 86, 68],
}


def assert_min_uars(dataset_name, corpus, speakers, repeat_count):
    methods = MethodSuite(corpus, DEFAULT_EMOTIONS, TrainingConfig())
    metrics_by_scenario = {
        scenario: compute_metrics(run_trial(Trial(scenario), methods, speakers, repeat_count))
        for scenario in SCENARIOS
    }
    uars = [round(metrics.uar, 1) for metrics in metrics_by_scenario.values()]
    assert np.all(np.greater_equal(uars, MIN_UARS[dataset_name])), uars
    assert metrics_by_scenario[Scenario(5)].calibration_error < 0.1


def test_speakers_removed_from_bundled_corpus_reach_min_uar(corpus):
    """The bundled projection was fitted on them, so this tests only the adaptation."""
    names = [name for name in np.unique(corpus.speakers) if is_speaker_in_split(name, "held-out")]
    names, speakers = names[::4], []
    for name in names:
        rows = corpus.select_rows((corpus.speakers == name) & (corpus.conditions == "clean"))
        clips = [Clip(BUNDLED_CORPUS_PATH, name, emotion) for emotion in rows.emotions]
        speakers.append(Speaker("crema-d", name, clips, {"clean": rows.vectors}))

    remainder = corpus.select_rows(~np.isin(corpus.speakers, names))
    assert_min_uars("crema-d", remainder, speakers, repeat_count=3)


@requires_real_speech
@pytest.mark.parametrize("dataset_name", ["ravdess", "nemo"])
def test_unseen_dataset_reaches_min_uar(dataset_name, tmp_path):
    [dataset] = load_datasets([SHARED_DIR / "speech" / dataset_name])
    clips = tuple(
        clip
        for clip in dataset.clips
        if clip.emotion in DEFAULT_EMOTIONS
        and is_speaker_in_split(dataset.qualify_speaker(clip), "held-out")
    )
    config = EvaluationConfig(
        user_datasets=[Dataset(dataset_name, clips)],
        corpus_datasets=[],
        corpus_file=BUNDLED_CORPUS_PATH,
        split="held-out",
        emotions=DEFAULT_EMOTIONS,
        model_dir=Settings().model_dir,
        cache_dir=tmp_path,
    )

    [fold] = generate_folds(config, "tonefit", {"clean"}, cross_corpus=False)

    assert_min_uars(dataset_name, fold.corpus, fold.speakers, repeat_count=10)


@requires_real_speech
def test_five_labels_over_http_reach_min_uar(client):
    [ravdess] = load_datasets([SHARED_DIR / "speech" / "ravdess"])
    uars = []
    for speaker in range(5, 13):
        clips = [
            clip
            for clip in ravdess.clips
            if int(clip.speaker) == speaker and clip.emotion in DEFAULT_EMOTIONS
        ]
        create_rng(speaker).shuffle(clips)
        user = UserClient(client)
        for clip in clips[:5]:
            user.add_sample(clip.path.read_bytes(), clip.emotion)
        y_pred = [user.predict_clip(clip.path.read_bytes())["emotion"] for clip in clips[5:]]
        y_true = [clip.emotion for clip in clips[5:]]
        uars.append(compute_uar(np.array(y_true), np.array(y_pred)))

    assert np.mean(uars) >= 76, uars
