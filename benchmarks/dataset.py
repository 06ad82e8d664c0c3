"""The benchmarks' speech: held-out nEMO speakers, used in neither tuning nor fitting."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.audio import encode_wav
from tonefit.audio import SAMPLE_RATE
from tonefit.audio.io import decode_audio
from tonefit.audio.vad import VoiceActivityDetector, extract_speech
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.core.exceptions import InvalidInputError
from tonefit.datasets.loading import load_datasets
from tonefit.evaluation.folds import is_speaker_in_split
from tonefit.settings import Settings

DEFAULT_DURATION_S = 2.5

_MAX_CLIP_COUNT = 240


class BenchmarkDataset:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._vad = VoiceActivityDetector(Settings().model_dir)
        [nemo] = load_datasets([directory / "nemo"])
        clips = [
            clip
            for clip in nemo.clips
            if is_speaker_in_split(nemo.qualify_speaker(clip), "held-out")
            and clip.emotion in DEFAULT_EMOTIONS
        ]
        self.utterances = [decode_audio(clip.path.read_bytes()) for clip in clips]
        # Pauses are removed, because Tonefit would skip them and the baselines would not.
        speech_by_emotion = defaultdict(list)
        for clip, waveform in zip(clips, self.utterances, strict=True):
            speech_by_emotion[clip.emotion].append(extract_speech(waveform, self._vad))
        self._speech_by_emotion = {
            emotion: np.hstack(waveforms) for emotion, waveforms in speech_by_emotion.items()
        }

    def create_clips(self, duration_s: float = DEFAULT_DURATION_S) -> list[tuple[np.ndarray, str]]:
        """Return (waveform, emotion) pairs of exactly `duration_s`, with emotions interleaved."""
        iterators = [self._split_speech(emotion, duration_s) for emotion in self._speech_by_emotion]
        return list(islice(chain.from_iterable(zip(*iterators, strict=False)), _MAX_CLIP_COUNT))

    def cycle_labeled_wavs(
        self, duration_s: float = DEFAULT_DURATION_S
    ) -> Iterator[tuple[bytes, str]]:
        clips = self.create_clips(duration_s)
        return cycle([(encode_wav(waveform), emotion) for waveform, emotion in clips])

    def cycle_wavs(self, duration_s: float = DEFAULT_DURATION_S) -> Iterator[bytes]:
        return cycle([encode_wav(waveform) for waveform, _ in self.create_clips(duration_s)])

    def _split_speech(self, emotion: str, duration_s: float) -> Iterator[tuple[np.ndarray, str]]:
        speech, length = self._speech_by_emotion[emotion], int(duration_s * SAMPLE_RATE)
        for waveform in speech[: len(speech) // length * length].reshape(-1, length):
            with suppress(InvalidInputError):  # A short clip may contain too little speech.
                extract_speech(waveform, self._vad)
                yield waveform, emotion
