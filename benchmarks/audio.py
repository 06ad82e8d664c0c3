"""Encode waveforms as the files and calls that the benchmarks send."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from tonefit.audio import SAMPLE_RATE
from tonefit.audio.augmentation import TELEPHONE_SAMPLE_RATE
from tonefit.audio.io import create_pcm_frame

MU_LAW_PARAMS = {"encoding": "mulaw", "sample_rate": str(TELEPHONE_SAMPLE_RATE)}

# -35 dB relative to the median RMS of a call's clips.
_NOISE_GAIN = 10 ** (-35 / 20)


class AudioFormat(NamedTuple):
    container: str
    codec: str
    sample_rate: int
    layout: str = "mono"


AUDIO_FORMATS = {
    "WAV": AudioFormat("wav", "pcm_s16le", SAMPLE_RATE),
    "48 kHz stereo WAV": AudioFormat("wav", "pcm_s16le", 48_000, "stereo"),
    "MP3": AudioFormat("mp3", "mp3", 44_100),
    "WebM": AudioFormat("webm", "libopus", 48_000),
}


def write_audio(
    file: Path | io.BytesIO, audio_format: AudioFormat, blocks: Iterable[np.ndarray]
) -> None:
    with av.open(file, "w", format=audio_format.container) as container:
        stream = container.add_stream(
            audio_format.codec, rate=audio_format.sample_rate, layout=audio_format.layout
        )
        assert isinstance(stream, av.AudioStream)
        for block in blocks:
            frame = create_pcm_frame(block, SAMPLE_RATE)
            frame.pts = None
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def encode_audio(waveform: np.ndarray, audio_format: AudioFormat) -> bytes:
    write_audio(file := io.BytesIO(), audio_format, [waveform])
    return file.getvalue()


def encode_wav(waveform: np.ndarray) -> bytes:
    return encode_audio(waveform, AUDIO_FORMATS["WAV"])


def encode_mu_law(waveform: np.ndarray) -> bytes:
    """Return headerless mu-law at 8 kHz, which has one byte per sample."""
    return encode_audio(waveform, AudioFormat("mulaw", "pcm_mulaw", TELEPHONE_SAMPLE_RATE))


def assemble_call(
    clips: Sequence[np.ndarray], pauses_s: Sequence[float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `clips`, each followed by its pause, and add white noise.

    Return the waveform, and each clip's start and end in seconds, with shape (clips, 2).
    """
    padded_clips = [
        np.pad(clip, (0, int(pause_s * SAMPLE_RATE)))
        for clip, pause_s in zip(clips, pauses_s, strict=True)
    ]
    starts = np.cumsum([0, *map(len, padded_clips[:-1])])
    waveform = np.hstack(padded_clips)
    noise_std = _NOISE_GAIN * float(np.median([clip.std() for clip in clips]))
    waveform += noise_std * rng.standard_normal(len(waveform), np.float32)
    bounds_s = np.c_[starts, starts + [len(clip) for clip in clips]] / SAMPLE_RATE
    return waveform * (0.9 / np.abs(waveform).max()), bounds_s
