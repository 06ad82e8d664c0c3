"""Upgrades from the databases and the export that release 0.1.0 wrote.

`generate.py`, beside the fixtures, describes their contents.
"""

import hashlib
import json
import logging
import lzma
import pickle
import subprocess

import numpy as np
import pytest

from tests.support.api import (
    UserClient,
    assert_json_response,
    assert_problem_response,
    start_server_process,
    start_test_client,
)
from tests.support.audio import PCM_PARAMS, TEST_CLIP, synthesize_wav
from tests.support.database import (
    POSTGRES_URLS,
    RELEASE_DATA_DIR,
    execute_sql,
    find_postgres_bin_directory,
    get_database_url,
)
from tests.support.server import build_auth_header
from tests.support.streaming import (
    STOP_MESSAGE,
    open_stream,
    read_until_summary,
    send_and_collect_events,
    subscribe_to_events,
)
from tonefit.adaptation.training import UserModel
from tonefit.cli.main import main
from tonefit.datasets.corpus_file import CorpusFile, read_projection, write_corpus_file
from tonefit.settings import BUNDLED_CORPUS_PATH

# SMOTE's random draws differ from the release's.
PROBABILITY_TOLERANCE = 0.05


def read_release_file(name):
    content = (RELEASE_DATA_DIR / name).read_bytes()
    return lzma.decompress(content) if name.endswith(".xz") else content


def restore_database(data_dir):
    if data_dir in POSTGRES_URLS:
        psql = [find_postgres_bin_directory() / "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1"]
        dump = read_release_file("postgres.sql.xz")
        command = [*psql, POSTGRES_URLS[data_dir]]
        subprocess.run(command, input=dump, stdout=subprocess.DEVNULL, check=True)
    else:
        (data_dir / "tonefit.db").write_bytes(read_release_file("tonefit.db.xz"))
    # Otherwise the server would delete them as expired.
    for table, column in [("events", "created_at"), ("tokens", "expires_at")]:
        execute_sql(data_dir, f"UPDATE {table} SET {column} = '2999-01-01 00:00:00.000000'")
    return data_dir


def assert_same_fields(actual, expected):
    """Assert that the JSON value `actual` equals `expected`, apart from fields added since."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_same_fields(actual[name], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_fields(actual_item, expected_item)
    else:
        assert actual == expected


def assert_samples_survive(user, expected):
    """Compare the user, the samples with their labels and recorded predictions, and the audio."""
    assert_same_fields(user.get_json(), expected["user"])
    assert_same_fields(user.get_json("/samples"), expected["samples"])
    for sample_id, digest in expected["audio_sha256"].items():
        audio = user.client.get(f"{user.url}/samples/{sample_id}/audio").content
        assert hashlib.sha256(audio).hexdigest() == digest


def assert_retries_return_original_samples(user, release):
    sample_count = user.get_json()["samples"]
    for upload in release["idempotent_uploads"]:
        response = user.client.post(
            f"{user.url}/samples",
            content=read_release_file(upload["file"]),
            params=upload["params"],
            headers={"Idempotency-Key": upload["key"]},
        )
        assert_same_fields(assert_json_response(response, 201), upload["response"])
    assert user.get_json()["samples"] == sample_count


def read_caches(data_dir):
    """Return the stored pickles and the fingerprints of the stored population."""
    queries = "SELECT pickle FROM models", "SELECT built_from FROM population_pieces"
    return [{value for (value,) in execute_sql(data_dir, query)} for query in queries]


@pytest.fixture(scope="module")
def release(cluster):
    """The responses that release 0.1.0 gave for this database."""
    return json.loads(read_release_file(f"expected-{'postgres' if cluster else 'sqlite'}.json"))


@pytest.fixture(scope="module")
def release_settings(release, corpus, tmp_path_factory):
    """The corpus file and the signing key of the servers in `generate.py`."""
    path = tmp_path_factory.mktemp("corpus") / "small.npz"
    row_indices = np.flatnonzero(np.isin(corpus.speakers, np.unique(corpus.speakers)[:2]))
    subset = corpus.select_rows(row_indices[::2])
    write_corpus_file(CorpusFile(read_projection(BUNDLED_CORPUS_PATH), subset), path)
    return {"corpus_file": path, "signing_key": release["signing_key"]}


@pytest.fixture
def release_data_dir(data_dir_factory):
    return restore_database(data_dir_factory())


@pytest.fixture(scope="module")
def upgraded_server(data_dir_factory):
    """A server with default settings on the release's database. Tests must not change its data."""
    with start_server_process(restore_database(data_dir_factory())) as server:
        yield server


def test_upgrade_preserves_users_samples_and_audio(upgraded_server, release):
    client = upgraded_server.client
    assert_same_fields(assert_json_response(client.get("/users")), release["user_list"])
    for user_id, expected in release["users"].items():
        assert_samples_survive(UserClient(client, user_id), expected)
    user = UserClient(client, release["main_user_id"])
    assert user.get_json(f"/samples/{release['relabeled_sample_id']}")["label"] == "neutral"
    response = client.get(f"{user.url}/samples/{release['deleted_sample_id']}")
    assert_problem_response(response, 404, "sample_not_found")


def test_upgrade_preserves_token_and_its_scope(upgraded_server, release):
    client, headers = upgraded_server.client, build_auth_header(release["token"]["token"])
    response = client.get(UserClient(client, release["main_user_id"]).url, headers=headers)
    assert assert_json_response(response)["id"] == release["token"]["user_id"]
    response = client.get(UserClient(client, release["unlabeled_user_id"]).url, headers=headers)
    assert_problem_response(response, 403, "forbidden")


def test_upgrade_preserves_events(upgraded_server, release):
    headers = {"Last-Event-ID": "0"}
    with subscribe_to_events(upgraded_server.client, "/events", headers=headers) as subscription:
        events = read_until_summary(subscription)
    assert events == [{**event["data"], "id": str(event["id"])} for event in release["events"]]


def test_upgrade_preserves_idempotency_keys(upgraded_server, release):
    user = UserClient(upgraded_server.client, release["main_user_id"])
    assert_retries_return_original_samples(user, release)


def test_upgrade_preserves_imported_corpus(upgraded_server, release, corpus, monkeypatch, capsys):
    data_dir = upgraded_server.log_path.parent
    monkeypatch.setenv("TONEFIT_DATABASE_URL", get_database_url(data_dir))
    assert main(["corpus", "list"]) == 0
    initial_source, imported_source = capsys.readouterr().out.splitlines()
    assert imported_source == release["corpus_list"].splitlines()[1]
    # The bundled corpus replaces the release's small one.
    assert initial_source.endswith(f" {len(corpus.vectors)} rows")
    assert execute_sql(data_dir, "SELECT count(*) FROM corpus_audio") == [(4,)]


@pytest.mark.parametrize(
    "use_release_settings", [False, True], ids=["defaults", "release settings"]
)
def test_upgrade_replaces_stored_models_and_population(
    release_data_dir, release, release_settings, use_release_settings, caplog
):
    old_pickles, old_fingerprints = read_caches(release_data_dir)
    assert (len(old_pickles), len(old_fingerprints)) == (2, 1)

    settings = release_settings if use_release_settings else {}
    with start_test_client(release_data_dir, **settings) as client:
        for user_id, expected in release["users"].items():
            snapshot = UserClient(client, user_id).get_snapshot()
            assert_same_fields(snapshot.clip_prediction["model"], expected["probe"]["model"])
            assert snapshot.model["absent_emotions"] == expected["model"]["absent_emotions"]

    pickles, fingerprints = read_caches(release_data_dir)
    assert (len(pickles), len(fingerprints)) == (2, 1)
    assert pickles.isdisjoint(old_pickles)
    assert fingerprints != old_fingerprints
    assert all(isinstance(pickle.loads(content), UserModel) for content in pickles)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_upgrade_with_same_corpus_gives_similar_predictions(
    release_data_dir, release, release_settings
):
    with start_test_client(release_data_dir, **release_settings) as client:
        for user_id, expected in release["users"].items():
            user = UserClient(client, user_id)
            for prediction, recorded in [
                (user.predict_clip(read_release_file("probe.wav")), expected["probe"]),
                (user.get_json("/predict"), expected["predict"]),
            ]:
                assert prediction["emotion"] == recorded["emotion"]
                assert prediction["probabilities"] == pytest.approx(
                    recorded["probabilities"], abs=PROBABILITY_TOLERANCE
                )


def test_upgraded_database_accepts_new_samples_and_events(release_data_dir, release):
    expected = release["users"][release["main_user_id"]]["user"]
    with start_server_process(release_data_dir) as server:
        user = UserClient(server.client, release["main_user_id"])
        sample = user.add_sample(synthesize_wav("happiness"), "happiness")
        assert user.list_samples()[0] == sample
        model = user.get_json("/model")
        assert model["revision"] == expected["revision"] + 1
        assert model["labeled_samples"] == expected["labeled_samples"] + 1
        assert UserClient(server.client).enroll_samples().get_json()["samples"] == 3

        last_event_id = release["events"][-1]["id"]
        headers = {"Last-Event-ID": str(last_event_id)}
        with subscribe_to_events(server.client, "/events", headers=headers) as subscription:
            with open_stream(server, user, **PCM_PARAMS) as websocket:
                send_and_collect_events(websocket, [STOP_MESSAGE])
            [summary] = read_until_summary(subscription)
    assert int(summary["id"]) > last_event_id


def test_import_of_release_export_restores_user(data_dir):
    # The export is from the SQLite server, whichever database imports it.
    release = json.loads(read_release_file("expected-sqlite.json"))
    expected = release["users"][release["main_user_id"]]
    with start_test_client(data_dir) as client:
        user = UserClient(client, release["main_user_id"])

        result = assert_json_response(user.post_file("/import", read_release_file("export.zip")))

        assert result == {"imported_samples": expected["user"]["samples"], "skipped_samples": 0}
        assert_samples_survive(user, expected)
        assert_retries_return_original_samples(user, release)
        assert_same_fields(user.predict_clip(TEST_CLIP)["model"], expected["probe"]["model"])
        user.add_sample(TEST_CLIP, "sad")
        assert user.get_json()["samples"] == expected["user"]["samples"] + 1
