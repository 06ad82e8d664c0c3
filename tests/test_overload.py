"""Beyond its limits, the server rejects requests early, in bounded memory, and stays available."""

import io
import json
import resource
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import anyio
import numpy as np
import psutil
import pytest

from tests.support.api import (
    TIMEOUT_S,
    UserClient,
    assert_problem_response,
    start_server_process,
    start_test_client,
    wait_until,
)
from tests.support.audio import SAMPLE_RATE, TEST_CLIP, encode_wav, synthesize_call
from tests.support.server import API_KEY, TONEFIT_EXECUTABLE


@contextmanager
def send_headers_only(server, path, content_length, api_key=API_KEY):
    """Yield the socket of a POST whose body is never sent."""
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_S) as connection:
        headers = (
            f"Host: test\r\nAuthorization: Bearer {api_key}\r\nContent-Length: {content_length}"
        )
        connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        yield connection


@pytest.mark.parametrize(
    ("path", "content_length", "api_key", "status"),
    [
        ("samples", 1000, "wrong", 401),
        ("samples", 26_000_000, API_KEY, 413),
        ("import", 2**33, API_KEY, 413),
        ("tokens", 100_000, API_KEY, 413),
    ],
)
def test_rejection_does_not_wait_for_body(server, path, content_length, api_key, status):
    with send_headers_only(server, f"/users/a/{path}", content_length, api_key) as connection:
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()


def test_upload_concurrency_limit_rejects_only_uploads_then_recovers(data_dir):
    with start_server_process(data_dir, max_uploads=4) as server:
        user = UserClient(server.client).enroll_samples()
        with ExitStack() as connections:
            for _ in range(4):
                connections.enter_context(send_headers_only(server, f"{user.url}/samples", 1000))
            wait_until(lambda: server.get_metric("tonefit_in_flight", kind="uploads") == 4)

            response = user.post_file("/samples", TEST_CLIP)
            assert "uploads" in assert_problem_response(response, 503, "overloaded")
            assert response.headers["retry-after"]
            assert user.get_json("/predict")["emotion"]
            assert user.create_timeline(encode_wav(synthesize_call("anger")))["segments"]
        wait_until(lambda: server.get_metric("tonefit_in_flight", kind="uploads") == 0)

        with ThreadPoolExecutor(30) as pool:
            futures = [
                pool.submit(user.post_file, "/samples", TEST_CLIP, label="sad") for _ in range(60)
            ]
            assert all(server.client.get(path).is_success for path in 5 * ["/healthz", "/readyz"])
        statuses = [future.result().status_code for future in futures]
        assert set(statuses) == {201, 503}
        assert user.get_json()["samples"] == 3 + statuses.count(201)


@pytest.mark.sqlite
def test_body_read_timeout_releases_upload_slot(data_dir, monkeypatch):
    monkeypatch.setattr("tonefit.api.limits._BODY_READ_TIMEOUT_S", 0.1)
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/users/a/samples",
        "raw_path": b"/users/a/samples",
        "query_string": b"",
        "headers": [(b"authorization", f"Bearer {API_KEY}".encode())],
    }
    messages = []

    async def send(message):
        messages.append(message)

    with start_test_client(data_dir, max_uploads=1) as client:
        client.portal.call(client.app, scope, anyio.sleep_forever, send)
        UserClient(client).add_sample(TEST_CLIP)
    response_start, response_body = messages
    assert response_start["status"] == 408
    assert json.loads(response_body["body"])["code"] == "request_timeout"


def test_model_cache_stays_within_size_limit(data_dir):
    with start_server_process(data_dir, model_cache_mb=0.2) as server:
        users = [UserClient(server.client) for _ in range(10)]
        for user in users:
            user.add_sample(TEST_CLIP, "sad")
        assert 0 < server.get_metric("tonefit_cached_model_bytes") <= 200_000
        assert server.get_metric("tonefit_cached_models") < len(users)
        for user in users:
            assert user.predict_clip(TEST_CLIP) == users[-1].predict_clip(TEST_CLIP)
        assert server.get_metric("tonefit_retrain_seconds_count") == len(users)


def create_zip_bomb(declared_bytes=None):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("user.json", "w") as member:
            for _ in range(500):
                member.write(bytes(10**6))
        archive.filelist[0].file_size = declared_bytes or archive.filelist[0].file_size
    return file.getvalue()


@pytest.mark.sqlite
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires Linux")
def test_decompression_bombs_are_rejected_under_memory_limit(data_dir):
    long_flac = encode_wav(np.zeros(5 * 3600 * 4000, np.int16), 4000, container="FLAC")
    assert len(long_flac) < 300_000  # It decodes to 1.2 GB.
    with start_server_process(data_dir) as server:
        user = UserClient(server.client).enroll_samples()
        limit_bytes = psutil.Process(server.process.pid).memory_info().data + 200_000_000
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit_bytes, limit_bytes))

        for path, limit in [("/samples", "60 s"), ("/timeline", "14,400 s")]:
            response = user.post_file(path, long_flac)
            assert limit in assert_problem_response(response, 413, "audio_too_long")
        response = user.post_file("/import", create_zip_bomb())
        assert_problem_response(response, 413, "content_too_large")
        response = user.post_file("/import", create_zip_bomb(declared_bytes=99))
        assert_problem_response(response, 422, "invalid_archive")
        assert user.get_json("/predict")["emotion"]


@pytest.mark.sqlite
@pytest.mark.skipif(sys.platform != "linux", reason="measures glibc's heap")
def test_memory_is_released_after_long_clips_of_varying_length(server, server_user):
    speech = synthesize_call("anger", "sadness")
    noise = np.random.default_rng(0).normal(0, speech.std(), 50 * SAMPLE_RATE)
    server_user.predict_clip(encode_wav(speech))
    initial_rss_mb = server.get_rss_mb()

    files = [
        encode_wav(np.r_[speech, noise[: noise_s * SAMPLE_RATE]]) for noise_s in range(20, 50, 3)
    ]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(server_user.predict_clip, files))

    wait_until(lambda: server.get_rss_mb() < initial_rss_mb + 60)


def test_schemathesis_finds_no_server_error(data_dir, tmp_path):
    with start_server_process(data_dir) as server:
        UserClient(server.client, "alice").enroll_samples()
        # With random user ids, every request would end in a 404.
        (tmp_path / "schemathesis.toml").write_text(
            '[dictionaries.users]\nvalues = ["alice"]\n'
            '[parameters]\n"path.user_id" = { dictionary = "users", probability = 0.8 }\n'
        )
        result = subprocess.run(
            [
                *(TONEFIT_EXECUTABLE.with_name("schemathesis"), "run"),
                f"{server.url}/openapi.json",
                *("--header", f"Authorization: Bearer {API_KEY}", "--checks", "not_a_server_error"),
                *("--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing"),
                # Subscriptions never end, and the other operations need the user to exist.
                *("--exclude-path-regex", "/events$", "--exclude-operation-id", "erase_user"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        route = "/users/{user_id}/samples"
        assert server.get_metric("tonefit_requests_total", route=route, status="200") > 10
    assert "Traceback" not in server.read_log()
