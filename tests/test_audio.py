"""An utterance gives the same prediction in any container, encoding and channel layout."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample_poly

from tests.support.api import UserClient, assert_json_response, assert_problem_response
from tests.support.audio import (
    MU_LAW_PARAMS,
    PCM_PARAMS,
    SAMPLE_RATE,
    SHARED_DIR,
    encode_audio,
    encode_pcm,
    encode_wav,
    requires_real_speech,
    synthesize_speech,
)

pytestmark = pytest.mark.sqlite

SPEECH = synthesize_speech("anger")
SPEECH_8_KHZ = resample_poly(SPEECH, 1, 2)
SPEECH_WAV = encode_wav(SPEECH)
SILENCE = np.zeros(3 * SAMPLE_RATE)
RECORDINGS_DIR = SHARED_DIR / "recordings"

EQUIVALENT_FILES = {
    "FLAC": lambda: encode_wav(SPEECH, container="FLAC"),
    "AIFF": lambda: encode_wav(SPEECH, container="AIFF"),
    "48 kHz, 24 bits": lambda: encode_wav(resample_poly(SPEECH, 3, 1), 48_000, "PCM_24"),
    "192 kHz, extensible": lambda: encode_wav(
        resample_poly(SPEECH, 12, 1), 192_000, container="WAVEX"
    ),
    "RF64": lambda: encode_wav(SPEECH, container="RF64"),
    "64-bit floats": lambda: encode_wav(SPEECH, subtype="DOUBLE"),
    "zero sizes in header": lambda: (
        b"RIFF\0\0\0\0" + SPEECH_WAV[8:40] + bytes(4) + encode_pcm(SPEECH)
    ),
    "stale sizes in header": lambda: encode_wav(SPEECH[:800])[:44] + encode_pcm(SPEECH),
    "-40 dB": lambda: encode_wav(SPEECH / 100, subtype="FLOAT"),
    "floats in int16 range": lambda: encode_wav(SPEECH * 32768, subtype="FLOAT"),
    "DC offset": lambda: encode_wav(SPEECH + 0.3),
    "stereo": lambda: encode_wav(np.c_[SPEECH, SPEECH]),
    "stereo, inverted polarity": lambda: encode_wav(np.c_[SPEECH, -SPEECH]),
    "stereo, one silent channel": lambda: encode_wav(np.c_[0 * SPEECH, SPEECH]),
    "8 channels": lambda: encode_wav(np.tile(SPEECH[:, None], 8)),
}


def assert_channel_is_required(user, channels):
    response = user.post_file("/predict", encode_wav(channels))
    assert "`channel`" in assert_problem_response(response, 422, "multiple_channels")


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_equivalent_file_gives_similar_probabilities(user, case):
    expected = user.predict_clip(SPEECH_WAV)["probabilities"]
    probabilities = user.predict_clip(EQUIVALENT_FILES[case]())["probabilities"]
    assert probabilities == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp3", "mp3"), ("ogg", "libopus"), ("webm", "libopus"), ("mp4", "aac")],
)
def test_compressed_file_decodes_to_original_duration(user, container, codec):
    sample = user.add_sample(encode_audio(SPEECH, container, codec))
    assert sample["duration_s"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("subtype", ["ULAW", "ALAW", "GSM610", "IMA_ADPCM", "MS_ADPCM", "PCM_U8"])
def test_telephone_wav_decodes_in_common_codecs(user, subtype):
    file = encode_wav(SPEECH_8_KHZ, 8000, subtype)
    assert user.add_sample(file)["duration_s"] == pytest.approx(2, abs=0.1)
    assert len(user.create_timeline(file)["segments"]) == 1


@pytest.mark.parametrize(
    ("encoding", "subtype"),
    [
        ("mulaw", "ULAW"),
        (" PCMU", "ULAW"),
        ("a-law", "ALAW"),
        ("LINEAR16", "PCM_16"),
        ("pcm_f32le", "FLOAT"),
    ],
)
def test_headerless_audio_matches_wav(user, encoding, subtype):
    raw_audio = encode_wav(SPEECH_8_KHZ, 8000, subtype, "RAW")

    detail = assert_problem_response(
        user.post_file("/predict", raw_audio), 415, "unsupported_audio"
    )
    assert "`encoding`" in detail
    assert "`sample_rate`" in detail
    prediction = user.predict_clip(raw_audio, encoding=encoding, sample_rate=8000)
    assert prediction == user.predict_clip(encode_wav(SPEECH_8_KHZ, 8000, subtype))


@pytest.mark.parametrize(("encoding", "sample_rate"), [("gsm", 8000), ("g722", 16_000)])
def test_headerless_speech_codec_decodes_to_original_duration(user, encoding, sample_rate):
    if encoding == "gsm":
        raw_audio = encode_wav(SPEECH_8_KHZ, sample_rate, "GSM610", "RAW")
    else:
        raw_audio = encode_audio(SPEECH, "g722", "g722", sample_rate)
    response = user.post_file("/samples", raw_audio, encoding=encoding, sample_rate=sample_rate)
    assert assert_json_response(response, 201)["duration_s"] == pytest.approx(2, abs=0.05)


def test_headerless_stereo_is_deinterleaved_and_partial_sample_is_dropped(user):
    raw_audio = encode_pcm(np.c_[synthesize_speech("sadness"), SPEECH].ravel()) + b"\1"
    expected = user.predict_clip(encode_pcm(SPEECH), **PCM_PARAMS)
    assert user.predict_clip(raw_audio, **PCM_PARAMS, channels=2, channel=1) == expected


@pytest.mark.parametrize("container", ["WAV", "W64", "FLAC", "AIFF", "MP3", "adts"])
def test_decode_prefers_file_header_over_encoding_parameter(user, container):
    if container == "adts":
        file = encode_audio(SPEECH, "adts", "aac")
    else:
        file = encode_wav(SPEECH, subtype=None, container=container)
    assert user.predict_clip(file, **MU_LAW_PARAMS) == user.predict_clip(file)


@given(st.integers(0, 3 * SAMPLE_RATE), st.integers(0, 3 * SAMPLE_RATE))
@settings(max_examples=10)
def test_zero_padding_does_not_change_prediction(client, leading_count, trailing_count):
    user, padded = UserClient(client), np.pad(SPEECH, (leading_count, trailing_count))
    assert user.predict_clip(encode_wav(padded)) == user.predict_clip(SPEECH_WAV)


def test_truncated_wav_decodes_available_samples(user):
    sample = user.add_sample(SPEECH_WAV[: 44 + 3 * SAMPLE_RATE + 1])
    assert sample["duration_s"] == pytest.approx(1.5, abs=0.1)


def test_decode_ignores_non_utf8_tags(user):
    tags = b"LIST\x10\0\0\0INFOINAM\x04\0\0\0\xe9t\xe9\0"
    tagged_wav = SPEECH_WAV[:36] + tags + SPEECH_WAV[36:]
    assert user.predict_clip(tagged_wav) == user.predict_clip(SPEECH_WAV)


def test_alternating_speakers_require_channel(user):
    channels = np.c_[np.r_[SPEECH, 0 * SPEECH], np.r_[0 * SPEECH, synthesize_speech("sadness")]]

    assert_channel_is_required(user, channels)
    for channel in (0, 1):
        expected = user.predict_clip(encode_wav(channels[:, channel]))
        assert user.predict_clip(encode_wav(channels), channel=channel) == expected


def test_overlapping_speakers_require_channel(user):
    other_speech = synthesize_speech("sadness", seed=1)
    channels = np.c_[np.pad(SPEECH, SAMPLE_RATE), np.pad(other_speech, SAMPLE_RATE)]
    assert_channel_is_required(user, channels)


@pytest.mark.parametrize("mixing_matrix", [[[0.5, 0], [0.5, 1]], [[1, 0.35], [0.35, 1]]])
def test_speakers_with_crosstalk_require_channel(user, mixing_matrix):
    sources = np.c_[np.r_[SPEECH, SILENCE], np.r_[SILENCE, synthesize_speech("sadness")]]
    assert_channel_is_required(user, sources @ mixing_matrix)


def test_one_speaker_on_two_microphones_uses_louder_channel(user):
    distant = 0.3 * np.roll(SPEECH, 80) + np.random.default_rng(0).normal(0, 0.003, len(SPEECH))
    assert user.predict_clip(encode_wav(np.c_[distant, SPEECH])) == user.predict_clip(SPEECH_WAV)


def test_file_with_two_tracks_is_rejected(user):
    response = user.post_file("/predict", encode_audio(SPEECH, "mp4", "aac", track_count=2))
    assert_problem_response(response, 422, "multiple_tracks")


@requires_real_speech
@pytest.mark.parametrize(
    "name",
    [
        path.name
        for path in sorted(RECORDINGS_DIR.glob("*.*"))
        if path.suffix not in (".md", ".ulaw") and "two-parties" not in path.name
    ],
)
def test_real_recorder_formats_are_predicted_as_anger(user, name):
    sample = user.add_sample((RECORDINGS_DIR / name).read_bytes())
    assert sample["duration_s"] == pytest.approx(3.44, abs=0.1)
    assert sample["prediction"]["emotion"] == "anger"


@requires_real_speech
@pytest.mark.parametrize("name", ["03a01Nc", "08a02Tb", "11a02Fb", "14a04Wc"])
def test_real_speech_is_robust_to_gain_and_dither_padding(user, name):
    waveform, _ = soundfile.read(SHARED_DIR / "speech" / "emodb" / f"{name}.flac")
    expected = user.predict_clip(encode_wav(waveform))["probabilities"]
    dither = np.random.default_rng(0).normal(0, 2**-15, len(SILENCE))
    prediction = user.predict_clip(encode_wav(np.r_[dither, waveform / 4, dither]))
    assert prediction["probabilities"] == pytest.approx(expected, abs=0.1)


@requires_real_speech
def test_asterisk_headerless_file_requires_encoding(user):
    file = (RECORDINGS_DIR / "asterisk-headerless-8k.ulaw").read_bytes()
    response = user.post_file("/predict", file)
    assert "`encoding`" in assert_problem_response(response, 415, "unsupported_audio")
    assert user.predict_clip(file, encoding="ulaw", sample_rate=8000)["emotion"] == "anger"


@requires_real_speech
@pytest.mark.parametrize("name", ["1008_IEO_ANG_HI", "1029_IEO_ANG_HI", "1068_IEO_ANG_HI"])
def test_shouting_is_detected_as_speech(user, name):
    file = (SHARED_DIR / "speech" / "crema-d" / f"{name}.opus").read_bytes()
    assert user.predict_clip(file)["emotion"] == "anger"
