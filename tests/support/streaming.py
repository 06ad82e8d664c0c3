"""Clients for live calls: a WebSocket stream, Twilio Media Streams and Server-Sent Events."""

import base64
import json
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from websockets import ConnectionClosed
from websockets.sync.client import connect

from tests.support.api import TIMEOUT_S

STOP_MESSAGE = '{"type": "stop"}'
SEGMENT_FIELDS = ("start_s", "end_s", "emotion", "confidence", "probabilities", "model")


def split_frames(audio, frame_size):
    return [audio[start : start + frame_size] for start in range(0, len(audio), frame_size)]


def connect_websocket(url):
    return connect(url, proxy=None, max_queue=None)


def open_stream(server, user, **params):
    """Connect to the stream of `user`, with a new token unless `params` has one."""
    query = urlencode({"token": user.create_token(), **params})
    return connect_websocket(server.get_websocket_url(f"{user.url}/stream?{query}"))


def receive_event(websocket):
    return json.loads(websocket.recv(TIMEOUT_S))


def send_and_collect_events(websocket, messages):
    """Send `messages`, and return the events received until the server closes `websocket`."""
    events = []
    with suppress(ConnectionClosed):
        for message in messages:
            websocket.send(message)
    with suppress(ConnectionClosed):
        while True:
            events.append(receive_event(websocket))
    return events


def build_twilio_messages(parameters, **tracks):
    """Return a call's Media Streams messages: interleaved 20 ms frames, numbers as strings."""
    sids = {"accountSid": "AC" + 32 * "1", "callSid": "CA" + 32 * "2"}
    stream = {"streamSid": "MZ" + 32 * "3"}
    media_format = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    start = {"tracks": [*tracks], "customParameters": parameters, "mediaFormat": media_format}
    bodies = [("start", {**sids, **stream, **start})]
    chunks = zip(*(split_frames(audio, 160) for audio in tracks.values()), strict=True)
    for index, payloads in enumerate(chunks):
        for track, payload in zip(tracks, payloads, strict=True):
            media = {"track": track, "chunk": str(index + 1), "timestamp": str(20 * index + 5)}
            bodies.append(("media", {**media, "payload": base64.b64encode(payload).decode()}))
    bodies.insert(9, ("dtmf", {"track": "inbound_track", "digit": "1"}))
    bodies += [("mark", {"name": "greeting"}), ("stop", sids)]
    return [json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"})] + [
        json.dumps({"event": event, "sequenceNumber": str(sequence), event: body, **stream})
        for sequence, (event, body) in enumerate(bodies, 1)
    ]


@contextmanager
def subscribe_to_events(client, path, **options):
    """Yield an iterator over the Server-Sent Events at `path`, each with its `id`."""
    with client.stream("GET", path, timeout=10, **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream"), response.read()
        yield _parse_events(response.iter_lines())


def _parse_events(lines):
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and (data := fields.pop("data", None)):
            yield {**json.loads(data), "id": fields["id"]}


def read_until_summary(events):
    received = []
    for event in events:
        received.append(event)
        if event["type"] == "summary":
            break
    return received


def filter_events(event_type, events):
    return [event for event in events if event["type"] == event_type]


def extract_segments(events):
    """Return the `segment` events, reduced to the fields of a timeline's segments."""
    segments = filter_events("segment", events)
    return [{name: segment[name] for name in SEGMENT_FIELDS} for segment in segments]
