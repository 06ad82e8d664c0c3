"""Damaged caches, damaged audio and bugs are contained, logged and reported correctly."""

import hmac
import io
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.api import UserClient, assert_problem_response, start_test_client, wait_until
from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.database import execute_sql, get_database_settings
from tests.support.docs import REPOSITORY_ROOT
from tests.support.server import build_environment
from tonefit.cli.main import main
from tonefit.core.exceptions import ConfigurationError
from tonefit.services import container

SIGNING_KEY = "signing-key-of-the-tests"


def test_signed_pickle_of_moved_class_is_retrained(data_dir):
    with start_test_client(data_dir, signing_key=SIGNING_KEY) as client:
        expected = UserClient(client, "alice").enroll_samples().get_snapshot()
    [(*inputs, content)] = execute_sql(
        data_dir, "SELECT user_key, revision, built_from, pickle FROM models"
    )
    moved = content.replace(b"tonefit.adaptation", b"tonefit.moved_away")
    assert moved != content
    header = "{} {} {}\n".format(*inputs).encode()
    signature = hmac.digest(SIGNING_KEY.encode(), header + moved, "sha256")
    execute_sql(data_dir, "UPDATE models SET pickle = ?, signature = ?", moved, signature)

    with start_test_client(data_dir, signing_key=SIGNING_KEY) as client:
        assert UserClient(client, "alice").get_snapshot() == expected
    assert b"moved_away" not in execute_sql(data_dir, "SELECT pickle FROM models")[0][0]


def test_cached_population_with_other_keys_is_refitted(data_dir):
    with start_test_client(data_dir) as client:
        expected = UserClient(client).predict_clip(TEST_CLIP)
    archive = io.BytesIO()
    np.savez(archive, emotions=["anger"], new_emotions=[], renamed_field=np.zeros(3))
    execute_sql(data_dir, "DELETE FROM population_pieces WHERE number > 0")
    execute_sql(data_dir, "UPDATE population_pieces SET content = ?", archive.getvalue())

    with start_test_client(data_dir) as client:
        assert UserClient(client).predict_clip(TEST_CLIP) == expected


def test_stale_sample_with_damaged_audio_blocks_no_other_sample(data_dir):
    with start_test_client(data_dir) as client:
        user = UserClient(client, "alice")
        damaged = [user.add_sample(TEST_CLIP, "happiness"), user.add_sample(TEST_CLIP)]
        user.enroll_samples()
        UserClient(client, "bob").enroll_samples()
    execute_sql(data_dir, "UPDATE samples SET extractor = 'older', vector = ?", bytes(8))
    execute_sql(data_dir, "DELETE FROM models")
    for sample in damaged:
        statement = "UPDATE sample_audio SET flac = ? WHERE sample_id = ?"
        execute_sql(data_dir, statement, b"fLaC", sample["id"])

    with start_test_client(data_dir) as client:
        select_stale = "SELECT id FROM samples WHERE extractor = 'older' ORDER BY position"
        wait_until(lambda: execute_sql(data_dir, select_stale) == [(s["id"],) for s in damaged])
        user = UserClient(client, "alice")
        expected = UserClient(client, "bob").predict_clip(TEST_CLIP)["probabilities"]
        assert user.predict_clip(TEST_CLIP)["probabilities"] == expected
        assert user.list_samples(order="oldest")[:2] == damaged
        assert len(user.list_samples(order="informative")) == 1
        assert sum(item["samples"] for item in user.get_json("/profile")["items"]) == 3
        response = client.get(f"{user.url}/predict", params={"sample_id": damaged[0]["id"]})
        assert damaged[0]["id"] in assert_problem_response(response, 422, "invalid_audio")


def test_stale_corpus_row_with_damaged_audio_is_excluded(data_dir, tmp_path, monkeypatch, caplog):
    for emotion in ("anger", "sadness"):
        (tmp_path / "speaker" / emotion).mkdir(parents=True)
        (tmp_path / "speaker" / emotion / "clip.wav").write_bytes(synthesize_wav(emotion))
    settings = {"data_dir": data_dir, **get_database_settings(data_dir)}
    for name, value in build_environment(**settings).items():
        monkeypatch.setenv(name, value)
    assert main(["corpus", "import", str(tmp_path), "--name", "calls"]) == 0
    execute_sql(data_dir, "UPDATE corpus_sources SET extractor = 'older' WHERE name = 'calls'")
    execute_sql(data_dir, "UPDATE corpus_rows SET vector = ? WHERE source = 'calls'", bytes(8))
    [(row_id,)] = execute_sql(data_dir, "SELECT min(row_id) FROM corpus_audio")
    execute_sql(data_dir, "UPDATE corpus_audio SET flac = ? WHERE row_id = ?", b"fLaC", row_id)

    with start_test_client(data_dir):
        wait_until(lambda: "initial, calls" in caplog.text)
    assert f"corpus row {row_id}" in caplog.text


def test_invalid_sql_is_internal_error_with_traceback(data_dir, caplog):
    with start_test_client(data_dir) as client:
        user = UserClient(client).enroll_samples()
        execute_sql(data_dir, "ALTER TABLE samples RENAME COLUMN duration_s TO renamed")
        response = client.get(f"{user.url}/samples")
    assert_problem_response(response, 500, "internal_error")
    assert "retry-after" not in response.headers
    assert "Traceback" in caplog.text
    assert "duration_s" in caplog.text
    assert user.id not in caplog.text


def test_background_job_error_is_logged_with_traceback(data_dir, caplog):
    execute_sql(data_dir, "ALTER TABLE tokens RENAME TO renamed")
    with start_test_client(data_dir):
        pass
    errors = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert errors
    assert all(record.exc_info and "tokens" in record.getMessage() for record in errors)


def test_corpus_replaced_during_startup_fails_startup(data_dir, monkeypatch):
    install_bundled_corpus = container.install_bundled_corpus

    def install_and_replace_corpus(*arguments):
        install_bundled_corpus(*arguments)
        execute_sql(data_dir, "UPDATE corpus_sources SET extractor = 'other-release'")

    monkeypatch.setattr(container, "install_bundled_corpus", install_and_replace_corpus)
    with pytest.raises(ConfigurationError), start_test_client(data_dir):
        pass


def test_alembic_autogenerates_revision_that_applies(data_dir, tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "migrations", tmp_path / "migrations")
    shutil.copy(REPOSITORY_ROOT / "alembic.ini", tmp_path)
    environment = build_environment(data_dir=data_dir, **get_database_settings(data_dir))

    def run_alembic(*arguments):
        command = [sys.executable, "-m", "alembic", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment).returncode

    execute_sql(data_dir, "DROP TABLE tokens")
    assert run_alembic("check") != 0
    assert run_alembic("revision", "--autogenerate", "--rev-id", "next", "-m", "Add tokens") == 0
    assert run_alembic("upgrade", "head") == 0
    assert run_alembic("check") == 0
    assert execute_sql(data_dir, "SELECT expires_at FROM tokens") == []
