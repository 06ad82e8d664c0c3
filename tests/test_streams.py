"""Live audio over real WebSockets, as applications and FreeSWITCH send it."""

import time
from contextlib import ExitStack
from itertools import accumulate, cycle, pairwise, takewhile
from urllib.parse import urlencode

import anyio
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api import UserClient, start_server_process, start_test_client
from tests.support.audio import (
    MU_LAW_PARAMS,
    PCM_PARAMS,
    SAMPLE_RATE,
    encode_audio,
    encode_mu_law,
    encode_pcm,
    synthesize_call,
    synthesize_speech,
    synthesize_wav,
)
from tests.support.database import execute_sql
from tests.support.server import API_KEY
from tests.support.streaming import (
    STOP_MESSAGE,
    extract_segments,
    filter_events,
    open_stream,
    read_until_summary,
    receive_event,
    send_and_collect_events,
    split_frames,
    subscribe_to_events,
)

CALL = synthesize_call("sadness", "anger", "happiness")
ONE_UTTERANCE = encode_pcm(synthesize_call("anger"))


@given(
    frame_sizes=st.lists(st.integers(1, 40_000), min_size=1, max_size=6).filter(
        lambda sizes: sum(sizes) > 99
    ),
    sample_rate=st.sampled_from([8000, 16_000, 44_100]),
    offset=st.integers(0, 2 * SAMPLE_RATE),
)
@settings(max_examples=12)
def test_stream_matches_timeline_for_any_frame_size(server, frame_sizes, sample_rate, offset):
    waveform = np.r_[CALL[offset:], synthesize_speech(duration_s=11)[offset // 8 :]]
    positions = np.arange(0, len(waveform), SAMPLE_RATE / sample_rate)
    audio = encode_pcm(np.interp(positions, range(len(waveform)), waveform))
    starts = takewhile(lambda start: start < len(audio), accumulate(cycle(frame_sizes), initial=0))
    frames = [audio[start:end] for start, end in pairwise([*starts, None])]
    user = UserClient(server.client)
    params = {**PCM_PARAMS, "sample_rate": sample_rate, "normalize": False}

    with open_stream(server, user, **params) as websocket:
        events = send_and_collect_events(websocket, [*frames, STOP_MESSAGE])

    timeline = user.create_timeline(audio, **params)
    assert len(timeline["segments"]) >= 4
    assert extract_segments(events) == timeline["segments"]
    assert events[-1].items() >= timeline["summary"].items()
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert websocket.close_code == 1000


def test_open_stream_holds_no_thread(server, server_user):
    process = psutil.Process(server.process.pid)
    initial_thread_count = process.num_threads()
    with ExitStack() as connections:
        for _ in range(10):
            websocket = connections.enter_context(open_stream(server, server_user, **PCM_PARAMS))
            websocket.send(ONE_UTTERANCE)
            assert receive_event(websocket)["type"] == "segment"
        assert process.num_threads() < initial_thread_count + 10


def test_segment_is_emitted_after_400_ms_of_silence(server, server_user):
    pause = np.zeros(int(0.4 * SAMPLE_RATE))
    with open_stream(server, server_user, **MU_LAW_PARAMS, call_id="<call 7>") as websocket:
        for seed in range(3):
            audio = encode_mu_law(np.r_[synthesize_speech(seed=seed), pause])
            for frame in split_frames(audio, 160):
                websocket.send(frame)
            event = receive_event(websocket)
            assert (event["type"], event["call_id"]) == ("segment", "<call 7>")
            assert event["end_s"] == pytest.approx(2 + 2.4 * seed, abs=0.1)
    assert event["model"]["unlabeled_samples"] == 2
    assert not server_user.exists()


def test_real_time_stream_loses_no_audio_on_disconnect(server, server_user):
    speech, params = synthesize_speech(), {**MU_LAW_PARAMS, "normalize": False}
    audio = encode_mu_law(np.r_[speech, np.zeros(SAMPLE_RATE // 2), speech])
    with subscribe_to_events(server.client, f"{server_user.url}/events") as subscription:
        with open_stream(server, server_user, **params) as websocket:
            for frame in split_frames(audio, 160):
                time.sleep(0.02)
                websocket.send(frame)
            receive_event(websocket)
            websocket.close_socket()
        events = read_until_summary(subscription)

    timeline = server_user.create_timeline(audio, **params)
    assert len(timeline["segments"]) == 2
    assert extract_segments(events) == timeline["segments"]
    assert events[-1].items() >= timeline["summary"].items()


def test_long_utterance_emits_interim_events(server, server_user):
    with open_stream(server, server_user, **PCM_PARAMS) as websocket:
        websocket.send(encode_pcm(synthesize_speech(duration_s=6)))
        events = [receive_event(websocket), receive_event(websocket)]
        events += send_and_collect_events(websocket, [STOP_MESSAGE])
    assert [event["type"] for event in events] == ["interim", "interim", "segment", "summary"]
    assert [event["end_s"] for event in events[:2]] == pytest.approx([2.5, 5], abs=0.2)


def test_stream_reflects_label_and_erasure_during_call(server, server_user):
    with open_stream(server, server_user, **PCM_PARAMS) as websocket:

        def get_label_count():
            websocket.send(ONE_UTTERANCE)
            return receive_event(websocket)["model"]["labeled_samples"]

        assert get_label_count() == 0
        server_user.add_sample(synthesize_wav("anger"), "anger")
        assert get_label_count() == 1
        server.client.delete(server_user.url)
        assert get_label_count() == 0


def test_stream_accepts_mod_audio_stream_metadata_and_stereo(server, server_user):
    stereo = encode_pcm(np.c_[np.roll(CALL, SAMPLE_RATE), CALL].ravel())
    metadata = ['{"uuid": "0c7f"}', "any text", "[" * 5000, ""]
    messages = [*metadata, *split_frames(stereo, 1280), "goodbye", STOP_MESSAGE]
    params = {**PCM_PARAMS, "normalize": False}
    with open_stream(server, server_user, **params, channels=2, channel=1) as websocket:
        events = send_and_collect_events(websocket, messages)
    timeline = server_user.create_timeline(encode_pcm(CALL), **params)
    assert extract_segments(events) == timeline["segments"]


@pytest.mark.parametrize(
    ("params", "audio", "code", "expected_name"),
    [
        ({}, ONE_UTTERANCE, "invalid_parameter", "`sample_rate`"),
        ({**PCM_PARAMS, "channels": 2}, ONE_UTTERANCE, "multiple_channels", "`channel`"),
        ({**PCM_PARAMS, "channel": 1}, ONE_UTTERANCE, "channel_not_found", "1"),
        (
            {**PCM_PARAMS, "webhook": "http://127.0.0.1/"},
            ONE_UTTERANCE,
            "unknown_parameter",
            "`webhook`",
        ),
        (PCM_PARAMS, encode_audio(CALL, "webm", "libopus"), "invalid_stream", "/timeline"),
        (
            {**PCM_PARAMS, "encoding": "pcm_f32le"},
            np.full(SAMPLE_RATE, np.nan, "<f4").tobytes(),
            "invalid_audio",
            "NaN",
        ),
    ],
    ids=["no format", "stereo", "missing channel", "unknown parameter", "file header", "NaN"],
)
def test_stream_error_is_sent_as_event_and_close_reason(
    server, server_user, params, audio, code, expected_name
):
    with open_stream(server, server_user, **params) as websocket:
        [error] = filter_events("error", send_and_collect_events(websocket, [audio, STOP_MESSAGE]))
    assert (error["code"], websocket.close_code) == (code, 1008)
    assert expected_name in error["detail"]
    assert error["detail"].startswith(websocket.close_reason)


def test_stream_processes_buffered_audio_after_disconnect(server, server_user):
    with subscribe_to_events(server.client, f"{server_user.url}/events") as events:
        with open_stream(server, server_user, **PCM_PARAMS) as websocket:
            websocket.send(ONE_UTTERANCE + encode_pcm(synthesize_speech()))
            receive_event(websocket)
            websocket.close_socket()
        assert read_until_summary(events)[-1]["segments"] == 2


def test_idle_timeout_closes_stream_and_releases_slot(data_dir):
    with start_server_process(data_dir, max_streams=1, stream_idle_s=2) as server:
        user = UserClient(server.client)
        with open_stream(server, user, **PCM_PARAMS) as idle_websocket:
            idle_websocket.send(ONE_UTTERANCE)
            receive_event(idle_websocket)
            with open_stream(server, user, **PCM_PARAMS) as websocket:
                [error] = send_and_collect_events(websocket, [])
            assert (error["status"], error["code"], websocket.close_code) == (
                503,
                "overloaded",
                1013,
            )
            error, summary = send_and_collect_events(idle_websocket, [])
        assert (error["code"], summary["segments"]) == ("stream_idle", 1)
        assert "2 s" in error["detail"]
        with open_stream(server, user, **PCM_PARAMS) as websocket:
            assert send_and_collect_events(websocket, [STOP_MESSAGE])[0]["type"] == "summary"


def test_stream_survives_database_errors_and_saves_events_afterward(data_dir):
    def rename_tables(old_suffix, new_suffix):
        for table in ("users", "events"):
            execute_sql(data_dir, f"ALTER TABLE {table}{old_suffix} RENAME TO {table}{new_suffix}")

    with start_server_process(data_dir) as server:
        with open_stream(server, UserClient(server.client), **PCM_PARAMS) as websocket:
            websocket.send(ONE_UTTERANCE)
            events = [receive_event(websocket)]
            rename_tables("", "_renamed")
            events += send_and_collect_events(websocket, [encode_pcm(CALL), STOP_MESSAGE])
        rename_tables("_renamed", "")
        with subscribe_to_events(server.client, "/events", headers={"Last-Event-ID": "0"}) as saved:
            assert extract_segments(read_until_summary(saved)) == extract_segments(events)
    assert len(extract_segments(events)) == 4


def test_send_timeout_stops_sending_but_not_processing(data_dir, monkeypatch):
    monkeypatch.setattr("tonefit.api.websocket._SEND_TIMEOUT_S", 0.1)
    scope = {
        "type": "websocket",
        "path": "/users/a/stream",
        "raw_path": b"/users/a/stream",
        "query_string": urlencode(PCM_PARAMS).encode(),
        "headers": [(b"authorization", f"Bearer {API_KEY}".encode())],
    }
    incoming_messages = [
        {"type": "websocket.connect"},
        {"type": "websocket.receive", "bytes": encode_pcm(CALL)},
        {"type": "websocket.receive", "text": STOP_MESSAGE},
    ]
    sent_types = []

    async def receive():
        return incoming_messages.pop(0)

    async def send(message):
        sent_types.append(message["type"])
        if message["type"] == "websocket.send":
            await anyio.sleep_forever()

    with start_test_client(data_dir) as client:
        client.portal.call(client.app, scope, receive, send)
    assert sent_types == ["websocket.accept", "websocket.send", "websocket.close"]
    assert execute_sql(data_dir, "SELECT count(*) FROM events") == [(4,)]
