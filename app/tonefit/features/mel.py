"""Compute Whisper's log-mel spectrogram: 80 bands, 25 ms windows, 100 frames per second."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from tonefit.audio import SAMPLE_RATE

_BAND_COUNT = 80
_HOP_SAMPLES = 160
_FFT_SIZE = 400
_WINDOW = np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)
_DYNAMIC_RANGE_LOG10 = 8  # 80 dB
# Unbatched, the spectra of one minute would take 30 MB.
_BATCH_FRAMES = 500


def _build_mel_filters() -> np.ndarray:
    """Return Slaney's (bins, bands) filters: equal-area triangles, log-spaced above 1 kHz."""
    mels = np.linspace(0, 15 + 27 * np.log(SAMPLE_RATE / 2000) / np.log(6.4), _BAND_COUNT + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bins_hz = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    filters = [
        np.interp(bins_hz, corners_hz, [0, 2 / (corners_hz[2] - corners_hz[0]), 0])
        for corners_hz in sliding_window_view(edges_hz, 3)
    ]
    return np.stack(filters, axis=1).astype(np.float32)


_MEL_FILTERS = _build_mel_filters()


def compute_log_mel(waveform: np.ndarray) -> np.ndarray:
    """Return the (frames, 80) spectrogram of `waveform`, clamped and scaled as in Whisper."""
    padded = np.pad(waveform, _FFT_SIZE // 2, "reflect")
    frames = sliding_window_view(padded, _FFT_SIZE)[::_HOP_SAMPLES][:-1]
    batches = np.split(frames, range(_BATCH_FRAMES, len(frames), _BATCH_FRAMES))
    log_power = np.vstack([_compute_log_power(batch) for batch in batches])
    return np.asarray((np.maximum(log_power, log_power.max() - _DYNAMIC_RANGE_LOG10) + 4) / 4)


def _compute_log_power(frames: np.ndarray) -> np.ndarray:
    spectra = scipy.fft.rfft(frames * _WINDOW)
    mel_power = (spectra.real**2 + spectra.imag**2) @ _MEL_FILTERS
    return np.asarray(np.log10(np.maximum(mel_power, 1e-10)))
