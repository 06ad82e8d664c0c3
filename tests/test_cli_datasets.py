"""`tonefit corpus build` and `tonefit evaluate`, on synthetic datasets."""

import json
from itertools import product

import numpy as np
import pytest

from tests.support.api import UserClient, start_test_client
from tests.support.audio import synthesize_wav
from tonefit.cli.main import main
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.corpus_file import read_corpus
from tonefit.evaluation.studies import STUDIES


@pytest.fixture(scope="module")
def datasets_dir(tmp_path_factory):
    """The working directory, with two small datasets and their feature cache."""
    root = tmp_path_factory.mktemp("datasets")
    for name, first_seed, speaker_count, sentence_count in [
        ("actors", 0, 2, 2),
        ("callers", 100, 1, 7),
    ]:
        lines = ["path,speaker,emotion,sentence"]
        (root / name).mkdir()
        clips = product(range(speaker_count), range(sentence_count), DEFAULT_EMOTIONS)
        for index, (speaker, sentence, emotion) in enumerate(clips):
            wav = synthesize_wav(emotion, first_seed + index, 1.2)
            (root / name / f"{index}.wav").write_bytes(wav)
            lines.append(f"{index}.wav,{speaker},{emotion},{sentence}")
        (root / name / "manifest.csv").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TONEFIT_CACHE_DIR", str(root / "cache"))
        patch.chdir(root)
        yield root


def read_results(output_directory):
    return json.loads((output_directory / "results.json").read_text())


@pytest.mark.sqlite
def test_built_corpus_serves_predictions_and_rejects_evaluation_on_its_speakers(
    datasets_dir, data_dir, monkeypatch, capsys
):
    assert main(["corpus", "build", "actors", "--output", "built.npz"]) == 0

    assert len(np.unique(read_corpus(datasets_dir / "built.npz").conditions)) == 7
    with start_test_client(data_dir, corpus_file=datasets_dir / "built.npz") as client:
        for emotion in DEFAULT_EMOTIONS:
            prediction = UserClient(client).predict_clip(synthesize_wav(emotion, 500))
            assert prediction["emotion"] == emotion
    monkeypatch.setenv("TONEFIT_CORPUS_FILE", "built.npz")
    assert main(["evaluate", "actors"]) == 1
    assert "--corpus" in capsys.readouterr().err


def test_evaluate_reports_manifest_on_bundled_corpus_and_caches_features(datasets_dir, capsys):
    arguments = ["evaluate", "callers/manifest.csv", "--repeats", "2", "--output", "default"]
    assert main(arguments) == 0
    first_run = capsys.readouterr()
    assert main(arguments) == 0
    cached_run = capsys.readouterr()

    rows = read_results(datasets_dir / "default")
    assert [row["scenario"]["labels"] for row in rows] == [0, 1, 3, 5, 10, 16]
    assert [np.sum(row["confusion"]) for row in rows] == [28, 54, 50, 46, 36, 24]
    assert rows[-1]["uar"] > max(rows[0]["uar"], 80)
    assert f"{rows[-1]['uar']:.1f}" in first_run.out == cached_run.out
    assert "callers, clean" in first_run.err
    assert "callers, clean" not in cached_run.err
    for name in ("labels-curves.png", "labels-confusion.png"):
        assert (datasets_dir / "default" / name).read_bytes().startswith(b"\x89PNG")


def test_evaluate_uses_configured_emotions_and_logs_skipped_clips(
    datasets_dir, monkeypatch, caplog
):
    directory = datasets_dir / "callers"
    text = (directory / "manifest.csv").read_text().replace("happiness", "Frustrated")
    (directory / "notes.wav").write_text("not audio")
    (directory / "custom.csv").write_text(text + "\nnotes.wav,0,anger,0")
    monkeypatch.setenv("TONEFIT_EMOTIONS", "anger,neutral,frustration")

    assert main(["evaluate", "callers/custom.csv", "--repeats", "1", "--output", "custom"]) == 0

    rows = read_results(datasets_dir / "custom")
    assert rows[0]["classes"] == ["anger", "neutral", "frustration"]
    assert np.sum(rows[0]["confusion"], axis=1).tolist() == [7, 7, 7]
    assert "7 'sadness'" in caplog.text
    assert "notes.wav" in caplog.text


def test_evaluate_reports_every_feasible_study(datasets_dir):
    command = ["evaluate", "actors", "callers", "--corpus", "actors", "--study", "all"]
    assert main([*command, "--repeats", "1", "--output", "all"]) == 0

    rows = read_results(datasets_dir / "all")
    infeasible_studies = {"many-labels", "more-emotions", "cross-corpus"}
    for study in set(STUDIES) - infeasible_studies:
        measured = {(row["method"], row["front_end"]) for row in rows if row["study"] == study}
        assert measured == {(trial.method, trial.feature_set) for trial in STUDIES[study]}
    # The methods share their splits, so they are tested on the same clips.
    class_counts = {
        tuple(np.sum(row["confusion"], axis=1))
        for row in rows
        if row["study"] == "papers" and row["scenario"]["labels"] == 16
    }
    assert len(class_counts) == 1
