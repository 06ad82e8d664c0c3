"""Split streaming audio into utterances at its pauses.

The segmenter is causal, so the boundaries are the same whether the audio arrives as one file or in
chunks of any size. A position is a sample index from the start of the stream.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tonefit.audio import SAMPLE_RATE
from tonefit.audio.channels import MAX_ECHO_DELAY_FRAMES, is_echo
from tonefit.audio.vad import (
    MIN_SPEECH_S,
    SPEECH_PAD_END_SAMPLES,
    SPEECH_PAD_START_SAMPLES,
    SPEECH_THRESHOLD,
    VAD_CONTEXT_SAMPLES,
    VAD_FRAME_SAMPLES,
    VadState,
    VoiceActivityDetector,
    compute_spectra,
    is_tone,
    normalize_rms,
    split_frames,
)

_MIN_SILENCE_FRAMES = 9  # 0.29 s
_MIN_SPEECH_FRAMES = math.ceil(MIN_SPEECH_S * SAMPLE_RATE / VAD_FRAME_SAMPLES)
_MAX_UTTERANCE_FRAMES = 312  # 10 s
_MIN_FORCED_SPLIT_FRAMES = 156  # 5 s
_INTERIM_INTERVAL_FRAMES = 78  # 2.5 s
# Silero VAD misses shouted speech. A 192-point FFT instead of the 256-point one scales every
# frequency by 0.75, which restores detection.
_PITCH_SHIFT_FFT_SIZE = 192
# The VAD's input is divided by a peak that decays by 4 dB/s, so quiet speech can follow a beep.
_PEAK_DECAY_PER_FRAME = 0.985
_MIN_PEAK = 1e-9
# The VAD has a hangover, so a frame 30 dB below the utterance's loudest counts as silence.
_SILENCE_ENERGY_RATIO = 10 ** (-30 / 10)
# Retained before an utterance, for its padding and for echo detection.
_HISTORY_SAMPLES = MAX_ECHO_DELAY_FRAMES * VAD_FRAME_SAMPLES


@dataclass(frozen=True)
class Utterance:
    """A span of speech, timed from the start of the stream."""

    start_s: float
    end_s: float
    speech: np.ndarray  # The padded, RMS-normalized waveform.
    # False for an interim result: the latest 2.5 s of an utterance that has not ended.
    is_final: bool


class Segmenter:
    """The segmentation state of one stream."""

    def __init__(self, vad: VoiceActivityDetector) -> None:
        self._vad = vad
        self._vad_state: VadState | None = None
        self._peak = _MIN_PEAK
        self._buffer = np.zeros((1, _HISTORY_SAMPLES), np.float32)
        self._buffer_position = -_HISTORY_SAMPLES
        self._processed_frame_count = 0
        # The energy of each frame of the current utterance, or 0 for a frame without speech.
        self._energies: list[float] = []
        self._trailing_silence_frames = 0

    @property
    def duration_s(self) -> float:
        """The duration of the audio received so far."""
        return self._end_position / SAMPLE_RATE

    @property
    def required_duration_s(self) -> float:
        """The duration of further audio that must arrive before an utterance can end."""
        if self._energies:
            frame_count = _MIN_SILENCE_FRAMES - self._trailing_silence_frames
        else:
            frame_count = _MIN_SPEECH_FRAMES + _MIN_SILENCE_FRAMES
        position = self._processed_position + frame_count * VAD_FRAME_SAMPLES
        return (position - self._end_position) / SAMPLE_RATE

    def feed(self, channels: np.ndarray, *, emit_interim: bool) -> list[Utterance]:
        """Append `channels`, and return the utterances that end within them.

        `channels` is (1 or 2, samples): the user's channel, then the other party's if there is one.
        With `emit_interim`, a long utterance also gives an interim result every 2.5 s.
        """
        buffer = np.broadcast_to(self._buffer, (len(channels), self._buffer.shape[1]))
        self._buffer = np.hstack([buffer, channels])
        return list(self._process_audio(self._pending_waveform, emit_interim=emit_interim))

    def finish(self) -> list[Utterance]:
        """End the stream, and return its remaining utterances."""
        waveform = np.pad(self._pending_waveform, (0, -self._end_position % VAD_FRAME_SAMPLES))
        utterances = list(self._process_audio(waveform, emit_interim=False))
        return [*utterances, *self._end_utterance(len(self._energies))]

    @property
    def _processed_position(self) -> int:
        return self._processed_frame_count * VAD_FRAME_SAMPLES

    @property
    def _end_position(self) -> int:
        return self._buffer_position + int(self._buffer.shape[1])

    @property
    def _pending_waveform(self) -> np.ndarray:
        """The user's unprocessed samples, after their VAD context."""
        start = self._processed_position - VAD_CONTEXT_SAMPLES
        return self._slice_buffer(start, self._end_position)[0, :]

    def _process_audio(self, waveform: np.ndarray, *, emit_interim: bool) -> Iterator[Utterance]:
        """Process the complete frames of `waveform`, then trim the buffer."""
        if len(waveform) < VAD_CONTEXT_SAMPLES + VAD_FRAME_SAMPLES:
            return
        for energy in self._compute_speech_energies(split_frames(waveform)):
            self._processed_frame_count += 1
            if energy <= _SILENCE_ENERGY_RATIO * max(self._energies, default=0):
                energy = 0
            if energy or self._energies:
                self._trailing_silence_frames = 0 if energy else self._trailing_silence_frames + 1
                self._energies.append(energy)
                yield from self._detect_endpoint(emit_interim=emit_interim)
        start = self._get_frame_position(0) - _HISTORY_SAMPLES
        self._buffer = self._slice_buffer(start, self._end_position).copy()
        self._buffer_position = start

    def _compute_speech_energies(self, frames: np.ndarray) -> list[float]:
        """Return the energy of each of `frames`, or 0 where the VAD detects no speech."""
        frames = frames - frames.mean(axis=1, keepdims=True)
        frame_peaks = np.abs(frames).max(axis=1).tolist()
        peaks = list(accumulate(frame_peaks, _update_peak, initial=self._peak))
        self._peak = peaks[-1]
        normalized = frames / np.array(peaks[1:], np.float32)[:, None]
        spectra_batch = np.stack(
            [compute_spectra(normalized), compute_spectra(normalized, _PITCH_SHIFT_FFT_SIZE)]
        )
        probabilities, self._vad_state = self._vad.predict_batch(spectra_batch, self._vad_state)
        is_speech = probabilities.max(axis=1) > SPEECH_THRESHOLD
        return list((np.square(frames[:, VAD_CONTEXT_SAMPLES:]).sum(axis=1) * is_speech).tolist())

    def _detect_endpoint(self, *, emit_interim: bool) -> Iterator[Utterance]:
        """Yield the final or interim utterance, if any, that the latest frame completes."""
        frame_count = len(self._energies)
        if self._trailing_silence_frames == _MIN_SILENCE_FRAMES:
            yield from self._end_utterance(frame_count)
        elif frame_count == _MAX_UTTERANCE_FRAMES:
            # Without a pause, the lowest energy is the likeliest gap between words.
            offset = int(np.argmin(self._energies[_MIN_FORCED_SPLIT_FRAMES:]))
            yield from self._end_utterance(_MIN_FORCED_SPLIT_FRAMES + offset)
        elif (
            emit_interim
            and frame_count % _INTERIM_INTERVAL_FRAMES == 0
            and self._trailing_silence_frames < _MIN_SILENCE_FRAMES / 2
        ):
            start_frame = frame_count - _INTERIM_INTERVAL_FRAMES
            yield from self._emit_utterance(start_frame, frame_count, is_final=False)

    def _end_utterance(self, frame_count: int) -> Iterator[Utterance]:
        """End the current utterance after `frame_count` frames; later speech starts the next."""
        yield from self._emit_utterance(0, frame_count, is_final=True)
        self._energies = np.trim_zeros(self._energies[frame_count:], "f")
        if not self._energies:
            self._trailing_silence_frames = 0

    def _emit_utterance(
        self, start_frame: int, end_frame: int, *, is_final: bool
    ) -> Iterator[Utterance]:
        """Yield the speech in `start_frame:end_frame`, unless it is too short, a tone or echo."""
        speech_indices = start_frame + np.flatnonzero(self._energies[start_frame:end_frame])
        if len(speech_indices) < _MIN_SPEECH_FRAMES:
            return
        start = self._get_frame_position(int(speech_indices[0]))
        end = min(self._get_frame_position(int(speech_indices[-1]) + 1), self._end_position)
        padded_start = max(0, start - SPEECH_PAD_START_SAMPLES)
        # Whether later samples have arrived depends on the chunk size, so they are excluded.
        padded_end = min(end + SPEECH_PAD_END_SAMPLES, self._processed_position)
        speech = self._slice_buffer(padded_start, padded_end)[0]
        speech = normalize_rms(speech - speech.mean())
        if not is_tone(speech) and not self._is_echo(start, end):
            yield Utterance(start / SAMPLE_RATE, end / SAMPLE_RATE, speech, is_final)

    def _is_echo(self, start: int, end: int) -> bool:
        """Return whether the positions `start:end` hold an echo of the other party."""
        if len(self._buffer) == 1:
            return False
        channels = self._slice_buffer(start - _HISTORY_SAMPLES, end - end % VAD_FRAME_SAMPLES)
        target_rms, other_rms = channels.reshape(2, -1, VAD_FRAME_SAMPLES).std(axis=2)
        return is_echo(target_rms[MAX_ECHO_DELAY_FRAMES:], other_rms)

    def _get_frame_position(self, frame_index: int) -> int:
        """Return the position at which frame `frame_index` of the current utterance starts."""
        return self._processed_position + (frame_index - len(self._energies)) * VAD_FRAME_SAMPLES

    def _slice_buffer(self, start: int, end: int) -> np.ndarray:
        """Return a (channels, samples) view of the positions `start:end`."""
        return self._buffer[:, start - self._buffer_position : end - self._buffer_position]


def _update_peak(peak: float, frame_peak: float) -> float:
    return max(peak * _PEAK_DECAY_PER_FRAME, frame_peak, _MIN_PEAK)
