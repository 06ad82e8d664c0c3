"""Test audio: a formant synthesizer, and encoders for the formats that the server accepts."""

import io
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
import soundfile
from scipy import signal

SAMPLE_RATE = 16_000
PCM_PARAMS = {"encoding": "pcm_s16le", "sample_rate": SAMPLE_RATE}
MU_LAW_PARAMS = {"encoding": "mulaw", "sample_rate": 8000}

SHARED_DIR = Path(__file__).parents[3] / "shared"
requires_real_speech = pytest.mark.skipif(not SHARED_DIR.is_dir(), reason="requires ../shared")


class Prosody(NamedTuple):
    pitch_hz: float
    pitch_std_octaves: float
    syllables_per_s: float
    lowpass_pole: float


PROSODY_BY_EMOTION = {
    "anger": Prosody(230, 0.25, 5.5, 0.75),
    "happiness": Prosody(280, 0.40, 4.8, 0.93),
    "neutral": Prosody(125, 0.10, 4.2, 0.95),
    "sadness": Prosody(95, 0.04, 3.0, 0.985),
}
VOWEL_FORMANTS_HZ = np.array(
    [(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410), (300, 870, 2240)]
)


def synthesize_speech(emotion="neutral", seed=0, duration_s=2.0):
    """Return a waveform of random syllables, determined by `seed`, with `emotion`'s prosody."""
    pitch_hz, pitch_std_octaves, syllables_per_s, lowpass_pole = PROSODY_BY_EMOTION[emotion]
    rng = np.random.default_rng(seed)
    times_s = np.arange(int(duration_s * SAMPLE_RATE)) / SAMPLE_RATE
    syllable_count = int(duration_s * syllables_per_s / 0.7) + 3
    lengths_s = rng.uniform(0.7, 1.3, syllable_count) / syllables_per_s
    position = np.interp(times_s, np.cumsum(lengths_s) - lengths_s[0], np.arange(syllable_count))

    def interpolate_contour(syllable_values):
        return np.interp(position, np.arange(syllable_count), syllable_values)

    f0_hz = pitch_hz * 2 ** interpolate_contour(rng.normal(0, pitch_std_octaves, syllable_count))
    f0_hz *= 1 + 0.1 * np.cos(2 * np.pi * position)
    phase = 2 * np.pi * np.cumsum(f0_hz / SAMPLE_RATE)
    pulses = sum(np.cos(harmonic * phase) for harmonic in range(1, int(4000 / pitch_hz)))
    waveform = signal.lfilter([1], [1, -lowpass_pole], pulses + 0.2 * rng.normal(size=len(times_s)))
    vowels = VOWEL_FORMANTS_HZ[rng.integers(len(VOWEL_FORMANTS_HZ), size=syllable_count)]
    for formant_hz in (*map(interpolate_contour, vowels.T), np.full(len(times_s), 3500)):
        waveform = _apply_resonator(waveform, formant_hz)
    envelope = np.abs(np.cos(np.pi * position))
    waveform = np.diff(waveform, prepend=0) / waveform.std() * envelope**1.5
    frication = np.diff(rng.normal(size=len(times_s) + 1)) * (1 - envelope) ** 2
    waveform += 0.15 * waveform.std() * frication * (np.floor(position) % 2)
    return (0.5 * waveform / np.abs(waveform).max()).astype(np.float32)


def _apply_resonator(waveform, frequency_hz):
    radius, state, blocks = 0.98, np.zeros(2), []
    for start in range(0, len(waveform), 80):
        poles = [1, -2 * radius * np.cos(2 * np.pi * frequency_hz[start] / SAMPLE_RATE), radius**2]
        block, state = signal.lfilter([sum(poles)], poles, waveform[start : start + 80], zi=state)
        blocks.append(block)
    return np.hstack(blocks)


def synthesize_wav(emotion="neutral", seed=0, duration_s=2.0):
    return encode_wav(synthesize_speech(emotion, seed, duration_s))


def synthesize_call(*emotions, seed=0, pause_s=1.0):
    """Return a waveform with a 2 s utterance per emotion, and a pause before and after each."""
    pause = np.zeros(int(pause_s * SAMPLE_RATE), np.float32)
    utterances = [
        np.r_[pause, synthesize_speech(emotion, seed + index)]
        for index, emotion in enumerate(emotions)
    ]
    return np.hstack([*utterances, pause])


def encode_pcm(waveform):
    return np.round(waveform * 32_768).astype("<i2").tobytes()


def encode_mu_law(waveform):
    """Return headerless mu-law at 8 kHz."""
    return encode_wav(signal.resample_poly(waveform, 1, 2), 8000, "ULAW", "RAW")


def encode_wav(waveform, sample_rate=SAMPLE_RATE, subtype="PCM_16", container="WAV"):
    """Encode with libsndfile, whose names `subtype` and `container` use."""
    file = io.BytesIO()
    soundfile.write(file, waveform, sample_rate, subtype, format=container)
    return file.getvalue()


def encode_audio(waveform, container, codec, sample_rate=48_000, track_count=1):
    """Encode with FFmpeg, whose names `container` and `codec` use."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        streams = [
            output.add_stream(codec, rate=sample_rate, layout="mono") for _ in range(track_count)
        ]
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(waveform[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


TEST_CLIP = synthesize_wav(seed=9)
