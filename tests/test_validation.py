"""Invalid input is rejected with a specific error code, and nothing is stored."""

import select
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.api import UserClient, assert_problem_response
from tests.support.audio import (
    SAMPLE_RATE,
    encode_audio,
    encode_wav,
    synthesize_speech,
    synthesize_wav,
)
from tonefit.core.emotions import DEFAULT_EMOTIONS

CLIP = synthesize_wav()
SPEECH = synthesize_speech()
SILENCE = np.zeros(SAMPLE_RATE)
TIMES_S = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE


def encode_with_sample(value):
    waveform = SPEECH.copy()
    waveform[5000] = value
    return encode_wav(waveform, subtype="FLOAT")


# A function that creates the file, the status, the code, and the limit that `detail` must name.
INVALID_FILES = {
    "empty": (lambda: b"", 422, "empty_audio", ""),
    "header only": (lambda: encode_wav(np.zeros(0)), 422, "empty_audio", ""),
    "text": (lambda: b"not audio\n" * 500, 415, "unsupported_audio", ""),
    "image": (lambda: b"\x89PNG\r\n\x1a\n" + bytes(4000), 415, "unsupported_audio", ""),
    "big-endian WAV": (lambda: b"RIFX" + CLIP[4:], 415, "unsupported_audio", "big-endian"),
    "silence": (lambda: encode_wav(SILENCE), 422, "no_speech", ""),
    "one sample": (lambda: encode_wav(np.ones(1) / 2), 422, "no_speech", ""),
    "short": (lambda: encode_wav(SPEECH[: SAMPLE_RATE // 4]), 422, "speech_too_short", ""),
    "short in silence": (
        lambda: encode_wav(np.r_[SILENCE, SPEECH[: SAMPLE_RATE // 5], SILENCE]),
        422,
        "speech_too_short",
        "",
    ),
    "NaN": (lambda: encode_with_sample(np.nan), 422, "invalid_audio", "NaN"),
    "infinity": (lambda: encode_with_sample(np.inf), 422, "invalid_audio", "infinite"),
    "61 s": (
        lambda: encode_wav(np.resize(SPEECH, 61 * SAMPLE_RATE)),
        413,
        "audio_too_long",
        "60 s",
    ),
    "1 h in a small file": (
        lambda: encode_wav(np.zeros(3600 * 8000, np.int16), 8000, container="FLAC"),
        413,
        "audio_too_long",
        "60 s",
    ),
    "25 MB + 1 byte": (lambda: CLIP.ljust(25_000_001, b"\0"), 413, "content_too_large", "25 MB"),
    "30 MB": (lambda: bytes(30_000_000), 413, "content_too_large", "25 MB"),
    "9 channels": (lambda: encode_wav(np.tile(SPEECH[:, None], 9)), 413, "too_many_channels", "8"),
    "1 Hz": (lambda: encode_wav(SPEECH[:50], sample_rate=1), 422, "invalid_audio", " 1 Hz"),
}


@pytest.mark.parametrize("path", ["/samples", "/predict"])
@pytest.mark.parametrize("case", INVALID_FILES)
def test_upload_rejects_invalid_file(user, case, path):
    create_file, status, code, named_value = INVALID_FILES[case]
    assert named_value in assert_problem_response(user.post_file(path, create_file()), status, code)
    assert not user.exists()


def test_duration_limit_allows_codec_padding(user):
    file = encode_audio(np.resize(SPEECH, 60 * SAMPLE_RATE), "adts", "aac", SAMPLE_RATE)
    assert user.add_sample(file)["duration_s"] == pytest.approx(60, abs=0.2)


def test_size_limit_applies_to_chunked_body(user):
    response = user.client.post(f"{user.url}/samples", content=(bytes(10**6) for _ in range(30)))
    assert "25 MB" in assert_problem_response(response, 413, "content_too_large")


PLAYLISTS = [
    "ffconcat version 1.0\nfile private.wav\n",
    "ffconcat version 1.0\noption safe 0\nfile {url}\n",
    "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST",
]


@pytest.mark.parametrize("path", ["/predict", "/timeline"])
@pytest.mark.parametrize("playlist", PLAYLISTS)
def test_playlist_opens_no_file_or_url(user, tmp_path, monkeypatch, playlist, path):
    (tmp_path / "private.wav").write_bytes(CLIP)
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        url = f"http://127.0.0.1:{server_socket.getsockname()[1]}/private.wav"
        response = user.post_file(path, playlist.format(url=url).encode())
        assert_problem_response(response, 415, "unsupported_audio")
        assert select.select([server_socket], [], [], 0)[0] == []


def synthesize_tones(*frequencies_hz):
    return sum(np.sin(2 * np.pi * hz * TIMES_S) for hz in frequencies_hz) / len(frequencies_hz) / 2


WHITE_NOISE = np.random.default_rng(0).normal(0, 0.01, len(TIMES_S))
DTMF_TONES = sum(
    synthesize_tones(*pair) * (index == TIMES_S // 0.3 % 4) * (TIMES_S % 0.3 < 0.2)
    for index, pair in enumerate([(697, 1209), (852, 1477), (941, 1336), (770, 1209)])
)
NON_SPEECH_WAVEFORMS = {
    "dial tone": synthesize_tones(350, 440),
    "busy tone": synthesize_tones(480, 620) * (TIMES_S % 0.5 < 0.25),
    "DTMF": DTMF_TONES + WHITE_NOISE,
    "mains hum": sum(synthesize_tones(60 * k) / k for k in range(1, 20, 2)),
    "buzz": sum(synthesize_tones(120 * k) / k**0.5 for k in range(1, 30)) / 4 + WHITE_NOISE,
    "white noise": 10 * WHITE_NOISE,
    "brown noise": np.cumsum(WHITE_NOISE) / 8,
}


@pytest.mark.parametrize("case", NON_SPEECH_WAVEFORMS)
def test_tones_and_stationary_noise_are_not_speech(user, case):
    waveform = NON_SPEECH_WAVEFORMS[case]
    for file in map(encode_wav, (waveform, np.pad(np.tile(waveform, 2), SAMPLE_RATE))):
        assert_problem_response(user.post_file("/predict", file), 422, "no_speech")
        assert user.create_timeline(file)["segments"] == []


@pytest.mark.parametrize(
    ("fields", "code", "expected_names"),
    [
        ({"label": "furious"}, "unknown_label", DEFAULT_EMOTIONS),
        ({"lable": "anger"}, "unknown_parameter", ["`lable`"]),
        ({"channel": "left"}, "invalid_parameter", ["`channel`"]),
        ({"channel": "1"}, "channel_not_found", ["channel", "1"]),
        ({"encoding": "mulaw"}, "invalid_parameter", ["`encoding`", "`sample_rate`"]),
        ({"sample_rate": "8000"}, "invalid_parameter", ["`encoding`", "`sample_rate`"]),
        ({"encoding": "opus", "sample_rate": "8000"}, "invalid_parameter", ["pcm_s16le"]),
        ({"encoding": "mulaw", "sample_rate": "8"}, "invalid_parameter", ["`sample_rate`"]),
        (
            {"encoding": "gsm", "sample_rate": "16000"},
            "invalid_parameter",
            ["`sample_rate`", "8000"],
        ),
    ],
)
def test_upload_rejects_invalid_field(user, fields, code, expected_names):
    detail = assert_problem_response(user.post_file("/samples", CLIP, **fields), 422, code)
    assert all(name in detail for name in expected_names), detail
    assert not user.exists()


@pytest.mark.parametrize(
    ("options", "code", "expected_name"),
    [
        ({"files": {"audio": CLIP}}, "invalid_body", "`file`"),
        ({"files": [("file", CLIP), ("file", CLIP)]}, "invalid_body", "`file`"),
        (
            {"content": CLIP, "headers": {"Content-Type": "multipart/form-data"}},
            "invalid_body",
            "boundary",
        ),
        (
            {"files": {"file": CLIP}, "data": {"label": "sad"}, "params": {"label": "anger"}},
            "invalid_parameter",
            "`label`",
        ),
    ],
)
def test_upload_rejects_invalid_form(user, options, code, expected_name):
    response = user.client.post(f"{user.url}/samples", **options)
    assert expected_name in assert_problem_response(response, 422, code)
    assert not user.exists()


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('{"label": "furious"}', "unknown_label"),
        ("{}", "invalid_parameter"),
        ('{"label": 3}', "invalid_parameter"),
        ("{", "invalid_body"),
        ("[]", "invalid_body"),
    ],
)
def test_invalid_patch_keeps_label(user, body, code):
    path = f"/samples/{user.add_sample(CLIP, 'sad')['id']}"
    headers = {"Content-Type": "application/json"}
    response = user.client.patch(user.url + path, content=body, headers=headers)
    assert_problem_response(response, 422, code)
    assert user.get_json(path)["label"] == "sadness"


@pytest.mark.parametrize("query", ["limit=0", "order=best", "cursor=zz", "cursor=" + "OTk5" * 9])
def test_sample_list_rejects_invalid_pagination(user, query):
    user.add_sample(CLIP)
    response = user.client.get(f"{user.url}/samples?{query}")
    assert query.split("=")[0] in assert_problem_response(response, 422, "invalid_parameter")


@pytest.mark.parametrize(
    ("method", "path", "name"),
    [("GET", "/predict", "sampleId"), ("GET", "/samples", "labelled"), ("DELETE", "", "sample_id")],
)
def test_unknown_query_parameter_is_rejected(user, method, path, name):
    user.add_sample(CLIP)
    response = user.client.request(method, user.url + path, params={name: 1})
    assert f"`{name}`" in assert_problem_response(response, 422, "unknown_parameter")
    assert user.exists()


def test_unknown_route_or_method_returns_problem(client):
    assert "/docs" in assert_problem_response(client.get("/unknown"), 404, "not_found")
    assert "PUT" in assert_problem_response(client.put("/users"), 405, "method_not_allowed")


VALID_FILES = [CLIP, encode_wav(SPEECH, container="FLAC"), encode_audio(SPEECH, "webm", "libopus")]


@given(
    st.sampled_from(VALID_FILES), st.integers(0, 120), st.binary(max_size=6), st.integers(1, 70_000)
)
def test_corrupt_file_never_causes_server_error(client, file, offset, patch, length):
    corrupt_file = (file[:offset] + patch + file[offset + len(patch) :])[:length]
    for path in ("/predict", "/timeline"):
        assert UserClient(client).post_file(path, corrupt_file).status_code in (200, 413, 415, 422)
