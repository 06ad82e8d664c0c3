"""`tonefit predict`, `timeline` and `console`, and how commands find the server and its key."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.audio import (
    SAMPLE_RATE,
    TEST_CLIP,
    encode_pcm,
    encode_wav,
    synthesize_call,
    synthesize_speech,
    synthesize_wav,
)
from tests.support.cli import write_files
from tests.support.http_servers import FaultInjectingProxy
from tests.support.server import API_KEY, TONEFIT_EXECUTABLE, build_auth_header, find_free_port

pytestmark = pytest.mark.sqlite


def test_predict_prints_row_or_error_per_file(run_command, server_user, tmp_path):
    server_user.enroll_samples()
    clips = {
        "a.wav": synthesize_wav("anger", 1, 1),
        "007": synthesize_wav("sadness", 1, 1),
        "\x1b[2J\udcff.wav": synthesize_wav("neutral", 1, 1),
    }
    write_files(tmp_path, clips | {"raw": encode_pcm(synthesize_speech())})

    result = run_command("predict", server_user.id, "raw", *clips, "missing", "--json")
    raw_row, *rows, missing_row = result.parse_json()
    assert result.exit_code == 1
    assert rows == [
        {"file": name, **server_user.predict_clip(clip)} for name, clip in clips.items()
    ]
    assert "--encoding" in raw_row["error"]
    assert "--sample-rate" in raw_row["error"]
    assert missing_row["error"]
    assert len(result.stderr.splitlines()) == 2

    result = run_command("predict", server_user.id, *clips)
    assert result.exit_code == 0
    assert [line.split()[:3] for line in result.stdout.splitlines()[2:]] == [
        [name, row["emotion"], f"{row['probabilities']['anger']:.0%}"]
        for name, row in zip(["a.wav", "007", r"\x1b[2J\udcff.wav"], rows, strict=True)
    ]

    result = run_command("predict", "unknown", "raw", "--encoding", "sln", "--sample-rate", "16000")
    assert result.exit_code == 0
    assert "'unknown'" in result.stderr


def test_timeline_prints_server_segments(run_command, server_user, tmp_path):
    customer = synthesize_call("sadness", "anger", pause_s=3)
    file = encode_wav(np.c_[np.roll(customer, 5 * SAMPLE_RATE // 2), customer])
    write_files(tmp_path, {"call.wav": file, "silent.wav": encode_wav(np.zeros(SAMPLE_RATE))})
    command = "timeline", server_user.enroll_samples().id, "call.wav"

    result = run_command(*command)
    assert result.exit_code == 1
    assert "--channel" in result.stderr
    timeline = run_command(*command, "--channel", "1", "--json").parse_json()
    assert timeline == server_user.create_timeline(file, channel=1)
    lines = run_command(*command, "--channel", "1").stdout.splitlines()
    assert [line.split()[2] for line in lines[2:4]] == ["sadness", "anger"]
    assert lines[-1].startswith("Angriest at 0:0")
    result = run_command("timeline", "unknown", "silent.wav")
    assert (result.exit_code, result.stdout) == (0, "No speech was found in 0:01.0.\n")


@pytest.mark.parametrize("command", ["enroll", "predict", "timeline"])
def test_unavailable_server_prints_one_line_with_url(run_command, command):
    url = f"http://127.0.0.1:{find_free_port()}"
    result = run_command(command, "alice", "clip.wav", "--url", url)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (3, "", 1)
    assert url in result.stderr


@pytest.mark.parametrize(
    ("url", "exit_code"), [("ftp://127.0.0.1", 2), ("http://[", 2), ("{}/docs", 3)]
)
def test_invalid_url_is_named_in_error(run_command, server, url, exit_code):
    result = run_command("console", "--url", url.format(server.url))
    assert result.exit_code == exit_code
    assert "URL" in result.stderr


KEY_DIRECTORIES = (".tonefit", "configured", "share/tonefit")


@pytest.mark.parametrize("key_directory", KEY_DIRECTORIES)
def test_key_discovery_skips_stale_keys(run_command, server, tmp_path, monkeypatch, key_directory):
    if key_directory.startswith("share") and sys.platform != "linux":
        pytest.skip("XDG_DATA_HOME requires Linux")
    monkeypatch.delenv("TONEFIT_API_KEY")
    monkeypatch.setenv("TONEFIT_DATA_DIR", "configured")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    write_files(tmp_path, {f"{directory}/api-key": b"s3cret" for directory in KEY_DIRECTORIES})
    result = run_command("console")
    assert result.exit_code == 4
    assert "TONEFIT_API_KEY" in result.stderr
    assert "s3cret" not in result.stderr

    write_files(tmp_path, {f"{key_directory}/api-key": f"{API_KEY}\n".encode()})
    sign_in_code = run_command("console").stdout.strip().partition("=")[2]
    assert server.client.get("/users", headers=build_auth_header(sign_in_code)).is_success


def test_discovered_key_is_not_sent_to_remote_host(run_command, server, tmp_path, monkeypatch):
    monkeypatch.delenv("TONEFIT_API_KEY")
    write_files(tmp_path, {".tonefit/api-key": API_KEY.encode()})
    # A request for the remote host would go to this proxy, and never leave the machine.
    with FaultInjectingProxy(server, 401) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        result = run_command("console", "--url", "http://tonefit.invalid")
    assert (result.exit_code, proxy.request_count) == (4, 0)
    assert "TONEFIT_API_KEY" in result.stderr


def test_commands_accept_user_token_as_key(run_command, server_user, tmp_path, monkeypatch):
    write_files(tmp_path, {"anger/a": TEST_CLIP})
    monkeypatch.setenv("TONEFIT_API_KEY", server_user.create_token())
    assert run_command("enroll", server_user.id, ".").exit_code == 0
    assert run_command("predict", server_user.id, "anger/a").exit_code == 0
    assert run_command("predict", "another", "anger/a").exit_code == 4
    assert run_command("console").exit_code == 4


def test_help_imports_no_server_library():
    command = [sys.executable, "-X", "importtime", TONEFIT_EXECUTABLE, "enroll", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Exit codes" in result.stdout
    assert "tonefit.cli.arguments" in result.stderr
    assert not [name for name in ("fastapi", "numpy", "sqlalchemy") if name in result.stderr]
