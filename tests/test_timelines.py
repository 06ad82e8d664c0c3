"""Timelines of recorded calls over HTTP."""

import csv
import io
import json

import av
import numpy as np
import pytest

from tests.support.api import assert_problem_response
from tests.support.audio import (
    SAMPLE_RATE,
    SHARED_DIR,
    encode_audio,
    encode_wav,
    requires_real_speech,
    synthesize_call,
    synthesize_speech,
    synthesize_wav,
)
from tests.support.streaming import filter_events

CALL_EMOTIONS = ("sadness", "sadness", "happiness", "happiness", "anger", "anger")
CALL = synthesize_call(*CALL_EMOTIONS)
CALL_WAV = encode_wav(CALL)


def get_bounds(timeline):
    return np.array([(segment["start_s"], segment["end_s"]) for segment in timeline["segments"]])


def detect_bounds(user, file, **fields):
    return get_bounds(user.create_timeline(file, **fields))


def parse_ndjson(response):
    assert response.headers["content-type"] == "application/x-ndjson"
    return [json.loads(line) for line in response.text.splitlines()]


def test_timeline_splits_at_pauses_and_summarizes_user_model_predictions(user):
    for seed, emotion in enumerate(3 * ["anger", "happiness", "neutral", "sadness"], 100):
        user.add_sample(synthesize_wav(emotion, seed), emotion)

    timeline = user.create_timeline(CALL_WAV)

    segments, summary = timeline["segments"], timeline["summary"]
    expected_bounds = [(1 + 3 * index, 3 + 3 * index) for index in range(6)]
    assert get_bounds(timeline) == pytest.approx(np.array(expected_bounds), abs=0.2)
    assert tuple(segment["emotion"] for segment in segments) == CALL_EMOTIONS
    assert segments[0]["model"]["labeled_samples"] == 12
    assert (summary["duration_s"], summary["segments"]) == (19, 6)
    assert summary["speech_s"] == pytest.approx(np.diff(get_bounds(timeline)).sum())
    expected_shares = {"anger": 1 / 3, "happiness": 1 / 3, "neutral": 0, "sadness": 1 / 3}
    assert summary["shares"] == pytest.approx(expected_shares, abs=0.03)
    assert (summary["start"]["emotion"], summary["end"]["emotion"]) == ("sadness", "anger")
    angriest = max(segments, key=lambda segment: segment["probabilities"]["anger"])
    assert summary["angriest"]["start_s"] == angriest["start_s"]
    assert user.get_json()["samples"] == 12


def test_timeline_normalizes_to_unknown_user_without_storing(user):
    normalized = user.create_timeline(CALL_WAV)
    unnormalized = user.create_timeline(CALL_WAV, normalize=False)

    assert get_bounds(normalized).tolist() == get_bounds(unnormalized).tolist()
    segment, unnormalized_segment = normalized["segments"][0], unnormalized["segments"][0]
    assert segment["model"]["unlabeled_samples"] == 3
    assert unnormalized_segment["model"]["unlabeled_samples"] == 0
    assert segment["probabilities"] != unnormalized_segment["probabilities"]
    assert not user.exists()


def test_timeline_formats_have_same_content(user):
    timeline = user.create_timeline(CALL_WAV)
    segments = timeline["segments"]

    records = parse_ndjson(user.post_file("/timeline", CALL_WAV, format="ndjson"))
    records_by_type = {"progress": [], "segment": [], "summary": []}
    for record in records:
        records_by_type[record.pop("type")].append(record)
    assert records_by_type["segment"] == segments
    assert records_by_type["summary"] == [timeline["summary"]] == records[-1:]
    assert [tuple(record.values()) for record in records_by_type["progress"]] == [
        (position_s, 19, []) for position_s in (5, 10, 15, 19)
    ]

    headers = {"Accept": "application/json;q=0.5, text/csv, text/vtt;q=0"}
    response = user.client.post(f"{user.url}/timeline", content=CALL_WAV, headers=headers)
    rows = csv.DictReader(io.StringIO(response.text))
    assert [(float(row["end_s"]), row["emotion"], float(row["anger"])) for row in rows] == [
        (segment["end_s"], segment["emotion"], round(segment["probabilities"]["anger"], 4))
        for segment in segments
    ]

    response = user.post_file("/timeline", CALL_WAV, format="vtt")
    assert response.headers["content-type"] == "text/vtt; charset=utf-8"
    with av.open(io.BytesIO(response.content)) as container:
        cues = [packet for packet in container.demux() if packet.size]
    assert [(cue.pts / 1000, bytes(cue).split()[0].decode()) for cue in cues] == [
        (segment["start_s"], segment["emotion"]) for segment in segments
    ]


def test_waveform_has_rms_per_50_ms_of_selected_channel(user):
    file = encode_wav(np.c_[np.zeros(len(CALL)), CALL], subtype="FLOAT")

    response = user.post_file("/timeline", file, format="ndjson", waveform=True, channel=1)

    progress_records = filter_events("progress", parse_ndjson(response))
    levels = [level for record in progress_records for level in record["levels"]]
    expected = np.sqrt((CALL.reshape(-1, SAMPLE_RATE // 20) ** 2).mean(axis=1))
    assert levels == pytest.approx(expected, abs=1e-4)


def test_timeline_over_25_mb_streams_segments_incrementally(user):
    utterance = np.r_[synthesize_speech(duration_s=0.8), np.zeros(SAMPLE_RATE // 2)]
    file = encode_wav(np.r_[np.tile(utterance, 140), np.zeros(220 * SAMPLE_RATE)], subtype="FLOAT")
    assert len(file) > 25_000_000

    records = parse_ndjson(user.client.post(f"{user.url}/timeline?format=ndjson", content=file))

    segments = filter_events("segment", records)
    assert len(segments) == records[-1]["segments"] == 140
    assert records.index(segments[0]) < 25
    first_model, last_model = segments[0]["model"], segments[-1]["model"]
    assert first_model["unlabeled_samples"] < 40 < last_model["unlabeled_samples"]


def test_continuous_speech_is_split_within_10_s_without_loss(user):
    durations_s = np.diff(detect_bounds(user, synthesize_wav(duration_s=30)))
    assert durations_s.max() <= 10
    assert durations_s.sum() > 29


def test_segmentation_is_invariant_to_gain(user):
    expected = detect_bounds(user, CALL_WAV)
    assert detect_bounds(user, encode_wav(CALL / 1000, subtype="FLOAT")) == pytest.approx(expected)
    gain = np.where(np.arange(len(CALL)) < 9.5 * SAMPLE_RATE, 1, 0.05)
    assert detect_bounds(user, encode_wav(CALL * gain)) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("container", "codec"), [("mp3", "mp3"), ("webm", "libopus"), ("mp4", "aac")]
)
def test_compression_preserves_segment_bounds(user, container, codec):
    bounds = detect_bounds(user, encode_audio(CALL, container, codec))
    assert bounds == pytest.approx(detect_bounds(user, CALL_WAV), abs=0.15)


def test_second_speaker_at_end_of_file_is_detected(user):
    right, left = np.tile(CALL, 4), np.zeros(4 * len(CALL))
    mono_timeline = user.create_timeline(encode_wav(right))
    assert user.create_timeline(encode_wav(np.c_[left, right])) == mono_timeline

    left[-SAMPLE_RATE // 2 :] = synthesize_speech(duration_s=0.5) / 10
    file = encode_wav(np.c_[left, right])
    for output_format in ("json", "ndjson"):
        response = user.post_file("/timeline", file, format=output_format)
        assert_problem_response(response, 422, "multiple_channels")
    assert len(user.create_timeline(file, channel=0)["segments"]) == 1


@pytest.mark.parametrize("delay_s", [0, 0.05, 0.3])
def test_echo_of_other_channel_is_ignored(user, delay_s):
    near_end = synthesize_call("anger", "sadness", pause_s=4)
    far_end = np.roll(synthesize_call("neutral", "neutral", seed=5, pause_s=4), 3 * SAMPLE_RATE)
    echo = 0.1 * np.roll(far_end, int(delay_s * SAMPLE_RATE))
    bounds = detect_bounds(user, encode_wav(np.c_[near_end + echo, far_end]), channel=0)
    assert bounds[:, 0] == pytest.approx([4, 10], abs=0.2)


def test_quiet_speech_overlapping_other_channel_is_detected(user):
    stereo = np.c_[CALL / 20, synthesize_call(*CALL_EMOTIONS[::-1], seed=50)]
    assert len(detect_bounds(user, encode_wav(stereo), channel=0)) == len(CALL_EMOTIONS)


def test_missing_packets_count_as_silence(user):
    complete_file, gapped_file = encode_audio(CALL, "webm", "libopus"), io.BytesIO()
    with (
        av.open(io.BytesIO(complete_file)) as source,
        av.open(gapped_file, "w", format="webm") as output,
    ):
        track = output.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size and not 3_100 < packet.pts < 3_900:
                packet.stream = track
                output.mux(packet)
    expected = detect_bounds(user, complete_file)
    assert detect_bounds(user, gapped_file.getvalue()) == pytest.approx(expected, abs=0.1)


def test_silent_call_has_no_segments(user):
    timeline = user.create_timeline(encode_wav(np.zeros(3 * SAMPLE_RATE)))
    assert timeline["segments"] == []
    assert (timeline["summary"]["duration_s"], timeline["summary"]["emotion"]) == (3, None)


@pytest.mark.parametrize("output_format", ["json", "ndjson"])
@pytest.mark.parametrize(
    ("file", "fields", "status", "code"),
    [
        (b"", {}, 422, "empty_audio"),
        (encode_wav(np.zeros(0)), {}, 422, "empty_audio"),
        (b"not audio" * 99, {}, 415, "unsupported_audio"),
        (CALL_WAV, {"channel": 1}, 422, "channel_not_found"),
        (CALL_WAV, {"normalise": "no"}, 422, "unknown_parameter"),
    ],
    ids=["empty", "header only", "text", "missing channel", "unknown parameter"],
)
def test_timeline_error_has_status_in_every_format(user, output_format, file, fields, status, code):
    response = user.post_file("/timeline", file, format=output_format, **fields)
    assert_problem_response(response, status, code)


def test_timeline_rejects_over_4_hours_before_streaming(user):
    file = encode_wav(np.zeros((4 * 3600 + 1) * 4000, np.int16), 4000, container="FLAC")
    response = user.post_file("/timeline", file, format="ndjson")
    assert "14,400 s" in assert_problem_response(response, 413, "audio_too_long")


def test_timeline_rejects_content_length_over_limit(user):
    response = user.client.post(f"{user.url}/timeline", headers={"Content-Length": str(2**33)})
    assert "4 GiB" in assert_problem_response(response, 413, "content_too_large")


def test_late_decoding_error_ends_ndjson_with_error_record(user):
    file = encode_wav(np.r_[CALL, np.nan], subtype="FLOAT")
    assert_problem_response(user.post_file("/timeline", file), 422, "invalid_audio")
    record = parse_ndjson(user.post_file("/timeline", file, format="ndjson"))[-1]
    assert (record["type"], record["status"], record["code"]) == ("error", 422, "invalid_audio")


@requires_real_speech
def test_real_stereo_call_has_timeline_per_channel(user):
    file = (SHARED_DIR / "recordings" / "call-two-parties.wav").read_bytes()
    assert_problem_response(user.post_file("/timeline", file), 422, "multiple_channels")
    for channel, starts_s, emotions in [
        (0, [0.5, 5.6], ["neutral", "anger"]),
        (1, [2.9, 9.5], ["neutral", "neutral"]),
    ]:
        timeline = user.create_timeline(file, channel=channel)
        assert get_bounds(timeline)[:, 0] == pytest.approx(starts_s, abs=0.2)
        assert [segment["emotion"] for segment in timeline["segments"]] == emotions
