"""The Python client, against a server process and through a fault-injecting proxy."""

import io
import os
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic_core import to_jsonable_python

from tests.support.api import assert_problem_response
from tests.support.audio import (
    PCM_PARAMS,
    TEST_CLIP,
    encode_pcm,
    encode_wav,
    synthesize_call,
    synthesize_speech,
    synthesize_wav,
)
from tests.support.http_servers import FaultInjectingProxy
from tests.support.server import API_KEY, find_free_port
from tonefit import Client, ClientError, RefusedError, UnavailableError
from tonefit.core.emotions import DEFAULT_EMOTIONS

pytestmark = pytest.mark.sqlite


@pytest.fixture(scope="module")
def python_client(server):
    with Client(server.url, API_KEY) as client:
        yield client


@contextmanager
def connect_through_proxy(server, *faults, **options):
    with (
        FaultInjectingProxy(server, *faults, **options) as proxy,
        Client(proxy.url, API_KEY) as client,
    ):
        yield client, proxy


def test_client_methods_return_typed_server_responses(python_client, server_user, tmp_path):
    client, user_id = python_client, server_user.id
    call_wav = encode_wav(synthesize_call("sadness", "anger"))
    first = client.add_sample(user_id, synthesize_wav("anger"), "Angry")
    second = client.add_sample(user_id, encode_pcm(synthesize_speech("sadness")), **PCM_PARAMS)
    assert first.created_at <= second.created_at <= datetime.now(UTC)
    assert client.label(user_id, second.id, "sad").label == "sadness"
    progress_reports = []

    pairs = [
        (client.emotions(), [*DEFAULT_EMOTIONS]),
        (client.predict(user_id, TEST_CLIP), server_user.predict_clip(TEST_CLIP)),
        (client.predict_sample(user_id), server_user.get_json("/predict")),
        (
            client.predict_sample(user_id, first.id),
            server_user.get_json("/predict", sample_id=first.id),
        ),
        (client.sample(user_id, first.id), server_user.get_json(f"/samples/{first.id}")),
        ([*client.samples(user_id, labeled=True)], server_user.list_samples()),
        (client.model(user_id), server_user.get_json("/model")),
        (client.user(user_id), server_user.get_json()),
        (
            client.profile(user_id, "week", since=first.created_at.date()),
            server_user.get_json("/profile", period="week"),
        ),
        (
            client.timeline(user_id, call_wav, on_progress=progress_reports.append),
            server_user.create_timeline(call_wav),
        ),
    ]
    for result, expected_json in pairs:
        assert to_jsonable_python(result) == expected_json
    assert [progress.position_s for progress in progress_reports] == [5, 7]
    assert client.audio(user_id, first.id).startswith(b"fLaC")
    assert user_id in [user.id for user in client.users()]

    client.export_user(user_id, tmp_path / "user.zip")
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
    client.remove_sample(user_id, first.id)
    assert client.import_user(user_id, tmp_path / "user.zip").imported_samples == 1
    client.erase_user(user_id)
    assert not server_user.exists()


def test_client_follows_pagination(python_client, server_user):
    clip, user_id = synthesize_wav(duration_s=0.6), server_user.id
    sample_ids = [python_client.add_sample(user_id, clip, retrain=False).id for _ in range(101)]
    assert [sample.id for sample in python_client.samples(user_id, order="oldest")] == sample_ids


def test_client_accepts_path_bytes_file_at_offset_and_pipe(python_client, tmp_path):
    clip = synthesize_wav(duration_s=1)
    expected = python_client.predict("unknown", clip)
    (tmp_path / "clip").write_bytes(clip)
    file = io.BytesIO(b"skipped" + clip)
    file.seek(7)
    read_fd, write_fd = os.pipe()
    os.write(write_fd, clip)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe:
        for audio in (tmp_path / "clip", str(tmp_path / "clip"), file, pipe):
            assert python_client.predict("unknown", audio) == expected
    assert not file.closed


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).filter(str.strip))
@example("..")
@example(".")
@example("a/../b?c#%2F")
def test_client_escapes_any_user_id(python_client, user_id):
    assert python_client.token(user_id).user_id == user_id


@pytest.mark.parametrize("sample_id", ["..", ".", "", "../", "%2E%2E"])
def test_remove_sample_never_erases_user(python_client, server_user, sample_id):
    server_user.add_sample(TEST_CLIP)
    with pytest.raises(ClientError):
        python_client.remove_sample(server_user.id, sample_id)
    assert server_user.get_json()["samples"] == 1


def test_retried_upload_is_stored_once(server, server_user):
    with connect_through_proxy(server, 503, "drop", "truncate") as (client, proxy):
        sample = client.add_sample(server_user.id, io.BytesIO(TEST_CLIP), "anger")
    assert proxy.request_count == 4
    assert [stored["id"] for stored in server_user.list_samples()] == [sample.id]


def test_retried_erasure_succeeds_after_lost_response(server, server_user):
    server_user.add_sample(TEST_CLIP)
    with connect_through_proxy(server, "drop") as (client, _):
        client.erase_user(server_user.id)
        with pytest.raises(RefusedError) as raised:
            client.erase_user(server_user.id)
    assert raised.value.code == "user_not_found"


@pytest.mark.parametrize("faults", [[200], [502, 404]])
def test_proxy_page_is_not_accepted_as_erasure_or_export(server, server_user, tmp_path, faults):
    with connect_through_proxy(server, *faults, *faults) as (client, proxy):
        with pytest.raises(UnavailableError, match=proxy.url):
            client.erase_user(server_user.id)
        with pytest.raises(UnavailableError, match=proxy.url):
            client.export_user(server_user.id, tmp_path / "user.zip")
    assert proxy.request_count == 2 * len(faults)
    assert list(tmp_path.iterdir()) == []


def test_idempotency_key_accepts_non_ascii_text(python_client, server_user):
    options = {"idempotency_key": "żółć "}
    first, retry = (
        python_client.add_sample(server_user.id, TEST_CLIP, **options) for _ in range(2)
    )
    assert list(python_client.samples(server_user.id, **options)) == [first] == [retry]


def test_client_honors_retry_after_until_retries_are_exhausted(server, monkeypatch):
    delays_s = []
    monkeypatch.setattr("tonefit.transport.time.sleep", delays_s.append)
    with (
        connect_through_proxy(server, 429, 502, 503, 504, retry_after_s=7) as (client, _),
        pytest.raises(UnavailableError, match="504"),
    ):
        client.emotions()
    assert [7 <= delay_s <= 10.5 for delay_s in delays_s] == [True] * 3


@pytest.mark.parametrize(
    ("audio", "status", "code"),
    [(b"text", 415, "unsupported_audio"), (bytes(26_000_000), 413, "content_too_large")],
    ids=["text", "large"],
)
def test_client_error_has_fields_of_problem(python_client, server_user, audio, status, code):
    detail = assert_problem_response(server_user.post_file("/predict", audio), status, code)
    with pytest.raises(RefusedError) as raised:
        python_client.predict(server_user.id, audio)
    error = raised.value
    assert (error.status, error.code, error.detail, str(error)) == (status, code, detail, detail)


@pytest.mark.parametrize(("status", "error_type"), [(500, RefusedError), (200, UnavailableError)])
def test_client_does_not_retry_permanent_failure(server, status, error_type):
    with connect_through_proxy(server, status) as (client, proxy), pytest.raises(error_type):
        client.emotions()
    assert proxy.request_count == 1


def test_truncated_download_raises_and_keeps_existing_file(server, server_user, tmp_path):
    server_user.add_sample(TEST_CLIP)
    (tmp_path / "user.zip").write_text("existing")
    with connect_through_proxy(server, "truncate", "truncate") as (client, _):
        with pytest.raises(UnavailableError):
            client.export_user(server_user.id, tmp_path / "user.zip")
        with pytest.raises(UnavailableError):
            client.timeline(server_user.id, TEST_CLIP)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_client_ignores_proxy_variables_for_loopback_server(server, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with Client(server.url, API_KEY, retries=0) as client:
        assert client.emotions()
