"""Detect speech with Silero VAD, and extract it from a clip.

A frame is 32 ms of audio. Silero VAD has two failure modes that are corrected here: it misses
shouting, and it can classify tones as speech.
"""

from functools import cache
from pathlib import Path

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_dilation

from tonefit.audio import SAMPLE_RATE
from tonefit.core.exceptions import NoSpeechError, SpeechTooShortError
from tonefit.networks import silero
from tonefit.networks.session import load_session

VAD_FRAME_SAMPLES = 512
# The network's input for a frame includes this many preceding samples.
VAD_CONTEXT_SAMPLES = 64
SPEECH_THRESHOLD = 0.3
MIN_SPEECH_S = 0.3
SPEECH_PAD_START_SAMPLES = SAMPLE_RATE // 10
SPEECH_PAD_END_SAMPLES = SAMPLE_RATE // 20

_FFT_SIZE = 256
# (4, _FFT_SIZE): the half-overlapping STFT windows of a frame. The last extends into a reflection.
_STFT_INDICES = sliding_window_view(
    np.pad(np.arange(VAD_CONTEXT_SAMPLES + VAD_FRAME_SAMPLES), (0, VAD_CONTEXT_SAMPLES), "reflect"),
    _FFT_SIZE,
)[:: _FFT_SIZE // 2]
# ONNX Runtime retains the memory of its largest run.
_MAX_FRAMES_PER_RUN = 256

# Longer pauses are removed, because they would dilute the encoder's time averages.
_MAX_PAUSE_FRAMES = 16
_TARGET_RMS = 0.05
# If the detected frames hold less of a clip's energy, the remainder may be shouting.
_MIN_DETECTED_ENERGY_FRACTION = 0.85
_SLOWDOWN_FACTOR = 1.5
# SciPy caches a plan per FFT size. This size is fast, so only the last chunk is padded.
_SLOWDOWN_CHUNK_SAMPLES = 10 * SAMPLE_RATE
# Relative to the loudest frame's energy: -50 dB and -15 dB.
_AUDIBLE_ENERGY_RATIO = 1e-5
_LOUD_ENERGY_RATIO = 0.03
# Relative to the peak amplitude: -80 dB.
_DIGITAL_SILENCE_RATIO = 1e-4

_TONE_WINDOW = np.hanning(VAD_FRAME_SAMPLES).astype(np.float32)
# Up to 3.5 kHz, the edge of the telephone band.
_TONE_BINS = np.arange(112, dtype=np.float32)
_TONE_PEAK_HALF_WIDTH_BINS = 2
# Relative to the loudest frame's power: -13 dB.
_TONE_MIN_POWER_RATIO = 0.05
# A frame is tonal if its power outside two peaks, or its spectral change, is below these limits.
_TONE_MAX_RESIDUAL_FRACTION = 0.02
_TONE_MAX_COSINE_DISTANCE = 0.006
_MAX_TONAL_FRACTION_IN_SPEECH = 0.85

# The LSTM's hidden state and cell state.
type VadState = list[np.ndarray]


class VoiceActivityDetector:
    """Silero VAD on ONNX Runtime. Its graph is cached in `model_dir`."""

    def __init__(self, model_dir: Path) -> None:
        self._session = load_session(model_dir / "silero-6.2-graph-2.onnx", silero.build_graph)

    def predict_proba(self, waveform: np.ndarray) -> np.ndarray:
        """Return the speech probability of each frame of `waveform`, with shape (frames,)."""
        padding = (VAD_CONTEXT_SAMPLES, -len(waveform) % VAD_FRAME_SAMPLES)
        frames = split_frames(np.pad(waveform, padding))
        chunks, state = [], None
        for start in range(0, len(frames), _MAX_FRAMES_PER_RUN):
            spectra = compute_spectra(frames[start : start + _MAX_FRAMES_PER_RUN])
            probabilities, state = self.predict_batch(spectra[None], state)
            chunks.append(probabilities[:, 0])
        return np.concatenate(chunks)

    def predict_batch(
        self, spectra_batch: np.ndarray, state: VadState | None
    ) -> tuple[np.ndarray, VadState]:
        """Return the (frames, batch) speech probabilities, and the state for the next call.

        `spectra_batch` stacks results of `compute_spectra`. `state` is None in the first call.
        """
        hidden, cell = state or np.zeros((2, 1, len(spectra_batch), silero.HIDDEN_SIZE), np.float32)
        inputs = {"spectra": spectra_batch, "hidden": hidden, "cell": cell}
        probabilities, *state = self._session.run(None, inputs)
        return probabilities, state


def split_frames(waveform: np.ndarray) -> np.ndarray:
    """Return the complete frames of `waveform`, each after its context: (frames, 576).

    The first `VAD_CONTEXT_SAMPLES` of `waveform` are the context of the first frame.
    """
    windows = sliding_window_view(waveform, VAD_CONTEXT_SAMPLES + VAD_FRAME_SAMPLES)
    return windows[::VAD_FRAME_SAMPLES]


def compute_spectra(frames: np.ndarray, fft_size: int = _FFT_SIZE) -> np.ndarray:
    """Return the network's input for `frames`: STFT magnitudes of shape (frames, 4, 129).

    An `fft_size` below 256 scales every frequency by `fft_size` / 256.
    """
    margin = (_FFT_SIZE - fft_size) // 2
    windows = frames.take(_STFT_INDICES[:, margin : margin + fft_size], axis=1)
    spectra = scipy.fft.rfft(windows * _create_stft_window(fft_size))
    magnitudes = np.zeros((*spectra.shape[:2], _FFT_SIZE // 2 + 1), np.float32)
    np.abs(spectra, out=magnitudes[..., : spectra.shape[2]])
    return magnitudes


def extract_speech(waveform: np.ndarray, vad: VoiceActivityDetector) -> np.ndarray:
    """Return `waveform` without its surrounding silence and long pauses, RMS-normalized.

    Raise `NoSpeechError`, or `SpeechTooShortError` if `vad` detects less than `MIN_SPEECH_S`.
    """
    waveform = _trim_digital_silence(waveform)
    waveform = waveform - waveform.mean()
    waveform /= max(float(np.abs(waveform).max()), 1e-9)
    frame_indices = np.flatnonzero(_detect_speech_frames(waveform, vad))
    phrase_starts = np.flatnonzero(np.diff(frame_indices) > _MAX_PAUSE_FRAMES) + 1
    phrases = []
    for phrase_indices in np.split(frame_indices, phrase_starts):
        start = phrase_indices[0] * VAD_FRAME_SAMPLES - SPEECH_PAD_START_SAMPLES
        end = (phrase_indices[-1] + 1) * VAD_FRAME_SAMPLES + SPEECH_PAD_END_SAMPLES
        phrases.append(waveform[max(0, start) : end])
    return normalize_rms(np.hstack(phrases))


def normalize_rms(waveform: np.ndarray) -> np.ndarray:
    """Return `waveform` scaled to the RMS level that the encoder expects."""
    return np.asarray(waveform * (_TARGET_RMS / max(float(waveform.std()), 1e-9)))


def is_tone(waveform: np.ndarray) -> bool:
    """Return whether `waveform` is tonal, as DTMF, hum or a melody is, and so is not speech."""
    frame_count = len(waveform) // VAD_FRAME_SAMPLES
    frames = waveform[: frame_count * VAD_FRAME_SAMPLES].reshape(-1, VAD_FRAME_SAMPLES)
    power = np.abs(scipy.fft.rfft(frames * _TONE_WINDOW)[:, : len(_TONE_BINS)]) ** 2
    frame_power = power.sum(axis=1)
    is_loud = frame_power >= _TONE_MIN_POWER_RATIO * frame_power.max()

    unit_spectra = np.sqrt(_normalize_rows(power))
    cosine_distances = 1 - (unit_spectra[1:] * unit_spectra[:-1]).sum(axis=1)
    is_stationary = np.append(False, cosine_distances < _TONE_MAX_COSINE_DISTANCE)

    # Without pre-emphasis, the first two harmonics would hold all the power of soft speech.
    residual = _normalize_rows(power * _TONE_BINS**2)
    for _ in range(2):
        peak_bins = residual.argmax(axis=1, keepdims=True)
        residual *= np.abs(_TONE_BINS - peak_bins) > _TONE_PEAK_HALF_WIDTH_BINS
    is_pure = residual.sum(axis=1) < _TONE_MAX_RESIDUAL_FRACTION

    # Dilation adds a tone's onset and offset, which are neither pure nor stationary.
    is_tonal = binary_dilation(is_loud & (is_stationary | is_pure), iterations=2)
    return bool(is_tonal[is_loud].mean() > _MAX_TONAL_FRACTION_IN_SPEECH)


def _detect_speech_frames(waveform: np.ndarray, vad: VoiceActivityDetector) -> np.ndarray:
    """Return a (frames,) mask of the speech in `waveform`, or raise if there is too little."""
    is_speech = vad.predict_proba(waveform) > SPEECH_THRESHOLD
    padded = np.pad(waveform, (0, -len(waveform) % VAD_FRAME_SAMPLES))
    frames = padded.reshape(-1, VAD_FRAME_SAMPLES)
    energy = (frames**2).sum(axis=1)

    # Shouting is typical of anger. Slowing it down lowers its pitch, which restores detection.
    is_shouting_possible = energy[is_speech].sum() < _MIN_DETECTED_ENERGY_FRACTION * energy.sum()
    if is_shouting_possible:
        probabilities = vad.predict_proba(_slow_down_audio(waveform))
        frame_centers = (np.arange(len(is_speech)) + 0.5) * _SLOWDOWN_FACTOR - 0.5
        probabilities = np.interp(frame_centers, np.arange(len(probabilities)), probabilities)
        is_speech |= probabilities > SPEECH_THRESHOLD

    # The VAD's hangover extends into silence, which must not count toward the duration.
    audible_frame_count = int(np.sum(is_speech & (energy > _AUDIBLE_ENERGY_RATIO * energy.max())))
    speech_s = min(audible_frame_count * VAD_FRAME_SAMPLES, len(waveform)) / SAMPLE_RATE
    # A brief detection within long noise is a false alarm, not a short word.
    is_false_alarm = speech_s < MIN_SPEECH_S and energy[is_speech].sum() < energy.sum() / 4
    if is_shouting_possible:
        is_loud = energy > _LOUD_ENERGY_RATIO * energy.max()
        is_speech = binary_dilation(is_speech, iterations=_MAX_PAUSE_FRAMES, mask=is_loud)

    if not audible_frame_count or is_false_alarm or is_tone(frames[is_speech].ravel()):
        raise NoSpeechError(
            "No speech was found: the audio is silence, noise or tones. Check the microphone."
        )
    if speech_s < MIN_SPEECH_S:
        raise SpeechTooShortError(
            f"The speech is too short: {speech_s:.2f} s. The minimum is {MIN_SPEECH_S} s."
        )
    return np.asarray(is_speech)


def _trim_digital_silence(waveform: np.ndarray) -> np.ndarray:
    """Strip zero padding from `waveform`: it would shift the frames, and so the probabilities."""
    amplitudes = np.abs(waveform)
    is_signal = amplitudes >= _DIGITAL_SILENCE_RATIO * amplitudes.max()
    return waveform[is_signal.argmax() : len(waveform) - is_signal[::-1].argmax()]


def _slow_down_audio(waveform: np.ndarray) -> np.ndarray:
    """Return `waveform` upsampled by `_SLOWDOWN_FACTOR` in the frequency domain."""
    slowed_chunks = []
    for start in range(0, len(waveform), _SLOWDOWN_CHUNK_SAMPLES):
        chunk = waveform[start : start + _SLOWDOWN_CHUNK_SAMPLES]
        fft_size = scipy.fft.next_fast_len(len(chunk), real=True)
        upsampled = scipy.fft.irfft(
            scipy.fft.rfft(chunk, fft_size), int(fft_size * _SLOWDOWN_FACTOR)
        )
        slowed_chunks.append(upsampled * _SLOWDOWN_FACTOR)
    return np.hstack(slowed_chunks)


@cache
def _create_stft_window(fft_size: int) -> np.ndarray:
    """Return a periodic Hann window whose sum does not depend on `fft_size`."""
    return np.hanning(fft_size + 1)[:-1].astype(np.float32) * (_FFT_SIZE / fft_size)


def _normalize_rows(power: np.ndarray) -> np.ndarray:
    return np.asarray(power / np.maximum(power.sum(axis=1, keepdims=True), 1e-30))
