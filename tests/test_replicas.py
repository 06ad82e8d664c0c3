"""Two server processes that share one Postgres database or SQLite file."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from tests.support.api import (
    TIMEOUT_S,
    UserClient,
    assert_json_response,
    assert_problem_response,
    start_server_process,
    wait_until,
)
from tests.support.audio import PCM_PARAMS, TEST_CLIP, encode_pcm, synthesize_call, synthesize_wav
from tests.support.database import execute_sql, get_database_settings, get_database_url
from tests.support.server import build_environment
from tests.support.streaming import (
    STOP_MESSAGE,
    open_stream,
    read_until_summary,
    send_and_collect_events,
    subscribe_to_events,
)
from tonefit.cli.main import main
from tonefit.core.emotions import DEFAULT_EMOTIONS


@pytest.fixture(scope="module")
def shared_data_dir(data_dir_factory):
    return data_dir_factory()


@pytest.fixture(scope="module")
def replicas(shared_data_dir, tmp_path_factory):
    """Two servers that start concurrently on an empty database, with separate data directories."""
    settings = {
        "database_url": get_database_url(shared_data_dir),
        "signing_key": "shared by the replicas",
    }
    servers = [
        start_server_process(tmp_path_factory.mktemp("replica"), **settings) for _ in range(2)
    ]
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        yield list(pool.map(stack.enter_context, servers))


@pytest.fixture
def replica_users(replicas):
    """Clients of one user, one for each replica."""
    first = UserClient(replicas[0].client)
    return first, UserClient(replicas[1].client, first.id)


def test_replicas_load_corpus_once_and_keep_no_local_state(replicas, shared_data_dir, corpus):
    [(row_count,)] = execute_sql(shared_data_dir, "SELECT count(*) FROM corpus_rows")
    assert row_count == len(corpus.vectors)
    for replica in replicas:
        assert list(replica.log_path.parent.iterdir()) == [replica.log_path]


def test_label_reaches_other_replica_without_retraining(replicas, replica_users):
    writer, reader = replica_users
    writer.add_sample(synthesize_wav("anger"), "anger")
    before = reader.predict_clip(TEST_CLIP)
    training_count = replicas[1].get_metric("tonefit_retrain_seconds_count")

    writer.add_sample(TEST_CLIP, "happiness")

    after = reader.predict_clip(TEST_CLIP)
    assert after == writer.predict_clip(TEST_CLIP)
    assert after["probabilities"]["happiness"] > before["probabilities"]["happiness"]
    assert replicas[1].get_metric("tonefit_retrain_seconds_count") == training_count


def test_concurrent_uploads_are_all_stored_and_trained_on(shared_data_dir, replica_users):
    clips = [(synthesize_wav(emotion, 0, 0.8), emotion) for emotion in DEFAULT_EMOTIONS]

    def add_sample(index):
        return replica_users[index % 2].add_sample(*clips[index % 4])["id"]

    with ThreadPoolExecutor(50) as pool:
        sample_ids = set(pool.map(add_sample, range(50)))

    query = "SELECT models.revision FROM models JOIN users ON key = user_key WHERE id = ?"
    assert execute_sql(shared_data_dir, query, replica_users[0].id) == [(50,)]
    for user in replica_users:
        assert {sample["id"] for sample in user.list_samples()} == sample_ids
        assert user.get_json("/model")["labeled_samples"] == len(sample_ids) == 50


def test_retries_with_same_idempotency_key_store_one_sample(replica_users):
    def post_sample(user, key, clip=TEST_CLIP, label="sad"):
        headers = {"Idempotency-Key": key}
        return user.client.post(f"{user.url}/samples?label={label}", content=clip, headers=headers)

    def add_sample(user, key="a", **options):
        return assert_json_response(post_sample(user, key, **options), 201)

    user = replica_users[0]
    with ThreadPoolExecutor(6) as pool:
        first, *retries = pool.map(add_sample, 3 * replica_users)

    assert retries == 5 * [first] == 5 * [add_sample(user, label="Sadness")]
    for change in ({"clip": synthesize_wav()}, {"label": "anger"}):
        response = post_sample(replica_users[1], "a", **change)
        assert "Idempotency-Key" in assert_problem_response(response, 422, "idempotency_conflict")
    assert user.get_json()["samples"] == 1
    assert add_sample(user, "b")["id"] != first["id"]
    assert add_sample(UserClient(user.client))["id"] != first["id"]


def test_tokens_and_subscriptions_work_across_replicas(replicas, replica_users):
    user = replica_users[0]
    with subscribe_to_events(user.client, f"{user.url}/events") as events:
        with open_stream(replicas[1], user, **PCM_PARAMS) as websocket:
            send_and_collect_events(websocket, [encode_pcm(synthesize_call("anger")), STOP_MESSAGE])
        assert [event["type"] for event in read_until_summary(events)] == ["segment", "summary"]


def test_erasure_evicts_model_from_other_replica(replicas, replica_users):
    replica_users[0].enroll_samples()
    replica_users[1].predict_clip(TEST_CLIP)
    assert replicas[1].get_metric("tonefit_cached_models") > 0

    client = replicas[0].client
    for summary in assert_json_response(client.get("/users"))["items"]:
        client.delete(UserClient(client, summary["id"]).url)

    assert replica_users[1].predict_clip(TEST_CLIP)["model"]["revision"] == 0
    wait_until(
        lambda: not any(replica.get_metric("tonefit_cached_model_bytes") for replica in replicas)
    )


def test_corpus_import_and_removal_reach_every_model(
    replicas, shared_data_dir, replica_users, tmp_path, monkeypatch, capsys
):
    # Clips labeled as sad have the prosody of anger.
    dataset_path = tmp_path / "custom"
    for index in range(60):
        label, prosody = [("Sad", "anger"), ("neutral", "neutral")][index % 2]
        path = dataset_path / f"speaker {index % 3}" / label / f"{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(synthesize_wav(prosody, 100 + index, 1))
    path.with_name("notes.txt").write_text("not audio")
    settings = {"data_dir": shared_data_dir, **get_database_settings(shared_data_dir)}
    for name, value in build_environment(**settings).items():
        monkeypatch.setenv(name, value)
    replica_users[0].add_sample(synthesize_wav("neutral"), "neutral")
    users = [*replica_users, *(UserClient(replica.client) for replica in replicas)]
    clip = synthesize_wav("anger", 7)

    def predict_sadness():
        return [user.predict_clip(clip)["probabilities"]["sadness"] for user in users]

    initial_sadness = predict_sadness()
    assert main(["corpus", "import", str(dataset_path)]) == 0
    assert "60 of 61" in capsys.readouterr().out
    wait_until(lambda: np.greater(predict_sadness(), initial_sadness).all())
    assert main(["corpus", "import", str(dataset_path)]) == 1
    assert "'custom'" in capsys.readouterr().err
    assert main(["corpus", "list"]) == 0
    assert "custom: 3 speakers, 60 rows" in capsys.readouterr().out

    exit_codes = [main(["corpus", "remove", name]) for name in ("custom", "custom", "initial")]
    assert exit_codes == [0, 1, 1]
    wait_until(lambda: predict_sadness() == initial_sadness)
    assert execute_sql(shared_data_dir, "SELECT count(*) FROM corpus_audio") == [(0,)]


def wait_for_two_workers(server, startup_count):
    """Return the two worker processes, after each has served a request on the shared port."""
    # Each startup logs the corpus's sources, as does the supervisor's trial startup.
    wait_until(lambda: server.read_log().count("from: initial") == startup_count + 1)
    children = psutil.Process(server.process.pid).children()
    workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    assert len(workers) == 2
    for worker in workers:
        worker.suspend()
        try:
            assert server.client.get("/healthz", timeout=TIMEOUT_S).is_success
        finally:
            worker.resume()
    return workers


@pytest.mark.sqlite
def test_workers_share_port_database_and_metrics(data_dir):
    with start_server_process(data_dir, workers=2) as server:
        server.client.headers["Connection"] = "close"
        server.client.get("/healthz")  # Closes the connection of the readiness check.
        workers = wait_for_two_workers(server, startup_count=2)
        user = UserClient(server.client)
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda _: user.add_sample(TEST_CLIP, "sad"), range(12)))
        assert user.get_json("/model")["labeled_samples"] == 12
        wait_until(lambda: server.get_metric("tonefit_requests_total", status="201") == 12)

        for worker in workers:
            worker.kill()
        wait_for_two_workers(server, startup_count=4)
        assert server.get_metric("tonefit_requests_total", status="201") == 12
        assert server.get_metric("tonefit_cached_models") == 0

        server.process.kill()
        wait_until(lambda: server.read_log().count("Finished server process") == 2)
