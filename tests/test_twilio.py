"""Live audio in the protocol of Twilio Media Streams."""

import json

import numpy as np
import pytest

from tests.support.audio import (
    MU_LAW_PARAMS,
    SAMPLE_RATE,
    encode_mu_law,
    synthesize_call,
    synthesize_speech,
)
from tests.support.server import API_KEY
from tests.support.streaming import (
    build_twilio_messages,
    connect_websocket,
    extract_segments,
    read_until_summary,
    send_and_collect_events,
    subscribe_to_events,
)

CALL = synthesize_call("sadness", "anger", "happiness")


def send_messages(server, messages):
    """Send `messages`, and return the WebSocket once the server has closed it."""
    with connect_websocket(server.get_websocket_url("/twilio/stream")) as websocket:
        assert send_and_collect_events(websocket, messages) == []
    return websocket


def stream_call(server, user, messages):
    """Send `messages`, and return the events that a subscriber receives."""
    with subscribe_to_events(server.client, f"{user.url}/events") as events:
        assert send_messages(server, messages).close_code == 1000
        return read_until_summary(events)


def test_twilio_stream_matches_timeline_of_selected_track(server, server_user):
    token = server_user.create_token(scope="stream")
    parameters = {"token": token, "track": "outbound", "normalize": "false", "queue": "a"}
    tracks = {"inbound": encode_mu_law(np.roll(CALL, SAMPLE_RATE)), "outbound": encode_mu_law(CALL)}

    events = stream_call(server, server_user, build_twilio_messages(parameters, **tracks))

    timeline = server_user.create_timeline(tracks["outbound"], **MU_LAW_PARAMS, normalize=False)
    assert extract_segments(events) == timeline["segments"] != []
    ids = {(event["user_id"], event["call_id"]) for event in events}
    assert ids == {(server_user.id, "CA" + 32 * "2")}


def test_twilio_timestamp_gaps_count_as_silence(server, server_user):
    parameters = {"token": server_user.create_token()}
    messages = build_twilio_messages(parameters, inbound=encode_mu_law(CALL))
    # Mu-law silence is 0xFF, which is "/" in base64.
    speech_messages = [message for message in messages if "/" * 212 not in message]
    assert len(speech_messages) < 0.7 * len(messages)

    segments = extract_segments(stream_call(server, server_user, speech_messages))

    assert [segment["start_s"] for segment in segments] == pytest.approx([1, 4, 7], abs=0.2)


@pytest.mark.parametrize(
    ("parameters", "tracks", "code", "expected_name"),
    [
        ({"token": ""}, ["inbound"], "unauthorized", "`token`"),
        ({"token": "tft_invalid"}, ["inbound"], "unauthorized", "/tokens"),
        ({"token": API_KEY}, ["inbound"], "unauthorized", "/tokens"),
        ({"user_id": "another"}, ["inbound"], "forbidden", "`user_id`"),
        ({}, ["inbound", "outbound"], "multiple_tracks", "`track`"),
        ({"track": "outbound"}, ["inbound"], "invalid_stream", "outbound"),
        ({"track": "left"}, ["inbound"], "invalid_stream", "customParameters.track"),
    ],
)
def test_twilio_error_is_close_reason_and_is_logged(
    server, server_user, parameters, tracks, code, expected_name
):
    parameters = {"token": server_user.create_token(), **parameters}
    audio = dict.fromkeys(tracks, encode_mu_law(synthesize_speech()))
    log_offset = len(server.read_log())

    websocket = send_messages(server, build_twilio_messages(parameters, **audio))

    assert websocket.close_code == 1008
    assert expected_name in websocket.close_reason
    # The protocol has no error event, so only the log has the code.
    log_lines = server.read_log()[log_offset:].splitlines()
    assert any(code in line and expected_name in line for line in log_lines), log_lines


@pytest.mark.parametrize(
    "message", [b"\xff", "{", "[]", json.dumps({"event": "media", "media": {"payload": "AAAA"}})]
)
def test_twilio_stream_rejects_invalid_first_message(server, message):
    assert send_messages(server, [message]).close_code == 1008
