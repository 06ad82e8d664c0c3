"""Acknowledged writes survive a kill, a shutdown, a database restart and a full disk."""

import multiprocessing
import os
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event
from uuid import uuid4

import httpx2
import numpy as np
import pytest

from tests.support.api import (
    TIMEOUT_S,
    UserClient,
    assert_json_response,
    assert_problem_response,
    start_server_process,
    start_test_client,
    wait_until,
)
from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.database import (
    POSTGRES_URLS,
    execute_sql,
    get_database_settings,
    read_data_files,
)
from tests.support.server import API_KEY, build_auth_header, build_environment, find_free_port
from tonefit.adaptation.training import train_user_model
from tonefit.cli.main import main
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.corpus_file import CorpusFile, read_projection, write_corpus_file
from tonefit.services import model_registry
from tonefit.settings import BUNDLED_CORPUS_PATH

KILL_COUNT = 50
CLIPS = {emotion: synthesize_wav(emotion, 0, 0.8) for emotion in DEFAULT_EMOTIONS}
SELECT_USERS_WITH_STALE_MODEL = """
    SELECT 1 FROM users LEFT JOIN models ON key = user_key AND models.revision = users.revision
    WHERE user_key IS NULL
"""


def run_server(environment, port):
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    main(["serve", "--port", str(port)])


@contextmanager
def fork_server_process(environment):
    """Fork a server from a process with the imports loaded, because they dominate startup time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    port = find_free_port()
    process = context.Process(target=run_server, args=(environment, port))
    process.start()

    def is_ready():
        assert process.is_alive()
        with suppress(httpx2.TransportError):
            return client.get("/readyz").is_success

    try:
        url, headers = f"http://127.0.0.1:{port}", build_auth_header(API_KEY)
        with httpx2.Client(
            base_url=url, headers=headers, timeout=TIMEOUT_S, verify=False
        ) as client:
            wait_until(is_ready)
            yield client, process
    finally:
        process.kill()
        process.join()


def test_acknowledged_uploads_survive_repeated_kills(data_dir_factory, corpus, tmp_path):
    data_dir, corpus_path = data_dir_factory(), tmp_path / "small.npz"
    subset = corpus.select_rows(np.isin(corpus.speakers, np.unique(corpus.speakers)[:3]))
    write_corpus_file(CorpusFile(read_projection(BUNDLED_CORPUS_PATH), subset), corpus_path)
    environment = build_environment(
        data_dir=data_dir, corpus_file=corpus_path, **get_database_settings(data_dir)
    )
    user_ids = ("a", "b")
    acknowledged_labels = {user_id: {} for user_id in user_ids}
    # Each user's upload in flight. After a kill, it is retried with the same idempotency key.
    pending_uploads = {}
    rng = random.Random(0)

    def upload_sample(client, user_id):
        key, label = pending_uploads.setdefault(
            user_id, (uuid4().hex, rng.choice(DEFAULT_EMOTIONS))
        )
        options = {"content": CLIPS[label], "headers": {"Idempotency-Key": key}}
        response = client.post(f"/users/{user_id}/samples?label={label}", **options)
        acknowledged_labels[user_id][assert_json_response(response, 201)["id"]] = label
        del pending_uploads[user_id]

    def upload_until_killed(client, user_id, has_uploaded):
        with suppress(httpx2.TransportError):
            while True:
                upload_sample(client, user_id)
                has_uploaded.set()

    def assert_consistent(client):
        for user_id, expected in acknowledged_labels.items():
            user = UserClient(client, user_id)
            stored = {sample["id"]: sample["label"] for sample in user.list_samples(limit=1000)}
            assert stored.items() >= expected.items()
            assert len(stored) <= len(expected) + (user_id in pending_uploads)
            model = user.get_json("/model")
            assert model["revision"] == model["labeled_samples"] == len(stored)

    def predict_for_users(client):
        return [UserClient(client, user_id).predict_clip(TEST_CLIP) for user_id in user_ids]

    interrupted_training_count = 0
    for kill_index in range(KILL_COUNT):
        with fork_server_process(environment) as (client, process), ThreadPoolExecutor(2) as pool:
            if kill_index == 0:
                for user_id in user_ids:
                    upload_sample(client, user_id)
            assert_consistent(client)
            has_uploaded = Event()
            futures = [
                pool.submit(upload_until_killed, client, user_id, has_uploaded)
                for user_id in user_ids
            ]
            has_uploaded.wait(TIMEOUT_S)
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
            for future in futures:
                future.result()
        interrupted_training_count += bool(execute_sql(data_dir, SELECT_USERS_WITH_STALE_MODEL))

    with fork_server_process(environment) as (client, _):
        for user_id in list(pending_uploads):
            upload_sample(client, user_id)
        assert_consistent(client)
        expected_predictions = predict_for_users(client)
    execute_sql(data_dir, "DELETE FROM models")
    with fork_server_process(environment) as (client, _):
        assert predict_for_users(client) == expected_predictions
    sample_count = sum(map(len, acknowledged_labels.values()))
    assert execute_sql(data_dir, "SELECT count(*) FROM sample_audio") == [(sample_count,)]
    assert interrupted_training_count > 0


def test_sigterm_lets_in_flight_upload_finish(data_dir):
    with start_server_process(data_dir) as server:

        def generate_body():
            yield TEST_CLIP[:1000]
            wait_until(lambda: server.get_metric("tonefit_in_flight", kind="uploads"))
            server.process.terminate()
            wait_until(lambda: "Waiting for connections" in server.read_log())
            yield TEST_CLIP[1000:]

        response = server.client.post("/users/a/samples?label=sad", content=generate_body())
        sample = assert_json_response(response, 201)
        server.process.wait(TIMEOUT_S)
    assert execute_sql(data_dir, "SELECT id FROM samples") == [(sample["id"],)]
    assert "Traceback" not in server.read_log()


@pytest.mark.postgres
def test_database_restart_returns_503_then_recovers(server, server_user, cluster):
    snapshot, token = server_user.enroll_samples().get_snapshot(), server_user.create_token()
    cluster.stop()
    try:
        for response in [
            server.client.get("/readyz"),
            server_user.post_file("/samples", TEST_CLIP),
            server.client.get(server_user.url, headers=build_auth_header(token)),
        ]:
            assert_problem_response(response, 503, "database_unavailable")
            assert response.headers["retry-after"]
        assert server.client.get("/healthz").is_success
    finally:
        cluster.start()
    assert server_user.get_snapshot() == snapshot


@contextmanager
def simulate_full_disk(server, data_dir):
    """Set the server's file size limit to 0. On Postgres, a trigger also raises `disk_full`."""
    if data_dir in POSTGRES_URLS:
        definition = "RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql"
        execute_sql(data_dir, f"CREATE FUNCTION fail_write() {definition}")
        for table in ("sample_audio", "models"):
            event = f"BEFORE INSERT OR UPDATE ON {table}"
            execute_sql(
                data_dir, f"CREATE TRIGGER fail_write {event} EXECUTE FUNCTION fail_write()"
            )
    soft_limit, hard_limit = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, hard_limit))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    if data_dir in POSTGRES_URLS:
        execute_sql(data_dir, "DROP FUNCTION fail_write CASCADE")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires Linux")
def test_full_disk_rejects_writes_serves_predictions_and_recovers(data_dir):
    with start_server_process(data_dir) as server:
        # The last sample is unlabeled, so the next prediction must train and store a model.
        user = UserClient(server.client).enroll_samples()
        with simulate_full_disk(server, data_dir):
            response = user.post_file("/samples", TEST_CLIP, label="sad")
            assert_problem_response(response, 503, "database_unavailable")
            response = user.post_file("/timeline", TEST_CLIP + bytes(2**21))
            assert_problem_response(response, 503, "storage_full")
            assert user.predict_clip(TEST_CLIP)["model"]["unlabeled_samples"] == 1
        user.add_sample(TEST_CLIP, "sad")
        assert user.get_json()["samples"] == 4


def test_in_flight_training_does_not_restore_erased_user(data_dir, monkeypatch):
    with start_test_client(data_dir) as client:
        user = UserClient(client).enroll_samples()

        def erase_then_train(*args, **kwargs):
            assert client.delete(user.url).status_code == 204
            return train_user_model(*args, **kwargs)

        monkeypatch.setattr(model_registry, "train_user_model", erase_then_train)
        user.add_sample(TEST_CLIP, "sad")

        assert not user.exists()
        assert execute_sql(data_dir, "SELECT count(*) FROM models") == [(0,)]
        assert user.id.encode() not in read_data_files(data_dir)
        wait_until(lambda: "\ntonefit_cached_models 0.0" in client.get("/metrics").text)
