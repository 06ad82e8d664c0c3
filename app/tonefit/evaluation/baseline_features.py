"""Compute the thesis's 96 acoustic features (Bang 2019, section 3.1), for the baselines."""

import numpy as np
from scipy import ndimage

from tonefit.audio import SAMPLE_RATE
from tonefit.core.exceptions import NoSpeechError
from tonefit.datasets.extraction import FeatureFunction

# Part of the cache key: change it whenever the same audio would give other features.
_FEATURE_SET_NAME = "thesis-96-1"

_SILENCE_FRAME_SAMPLES = SAMPLE_RATE * 15 // 1000
_FRAME_SAMPLES = SAMPLE_RATE * 16 // 1000
# A 16 ms frame cannot hold two periods of a low pitch.
_PITCH_FRAME_SAMPLES = 4 * _FRAME_SAMPLES


def load_thesis_function() -> FeatureFunction:
    """Return `compute_thesis_features`, warmed up: threads would race to compile its kernels."""
    noise = np.random.default_rng(0).normal(size=SAMPLE_RATE) * np.linspace(0, 1, SAMPLE_RATE)
    compute_thesis_features(noise.astype(np.float32))
    return FeatureFunction(_FEATURE_SET_NAME, compute_thesis_features)


def compute_thesis_features(waveform: np.ndarray) -> np.ndarray:
    """Return the (96,) features of `waveform`.

    They are the mean, standard deviation, maximum and minimum over time of 13 MFCCs, 9 LPC
    coefficients, energy and pitch.
    """
    import librosa  # Optional: the `evaluate` extra installs it.

    speech = _remove_silence(waveform / max(float(np.abs(waveform).max()), 1e-9))
    hop_length = _FRAME_SAMPLES
    frames = librosa.util.frame(speech, frame_length=_FRAME_SAMPLES, hop_length=hop_length, axis=0)
    mfcc = librosa.feature.mfcc(
        y=speech, sr=SAMPLE_RATE, n_mfcc=13, n_fft=_FRAME_SAMPLES, hop_length=hop_length, n_mels=26
    )
    # Coefficient 0 is always 1, and the thesis omits coefficient 10.
    lpc = librosa.lpc(frames * np.hamming(_FRAME_SAMPLES), order=10)[:, 1:10].T
    energy = (frames**2).sum(axis=1)[None]
    pitch = librosa.yin(
        speech,
        fmin=60,
        fmax=600,
        sr=SAMPLE_RATE,
        frame_length=_PITCH_FRAME_SAMPLES,
        hop_length=hop_length,
    )[None]
    functionals = (np.mean, np.std, np.max, np.min)
    statistics = [
        functional(contours, axis=1)
        for contours in (mfcc, lpc, energy, pitch)
        for functional in functionals
    ]
    return np.hstack(statistics).astype(np.float32)


def compute_correlation_weights(z_scores: np.ndarray, emotions: np.ndarray) -> np.ndarray:
    """Return each feature's absolute correlation with the emotions, averaged by their frequency.

    `z_scores` is (clips, features), and `emotions` holds the label of each clip.
    """
    one_hot = emotions[:, None] == np.unique(emotions)
    frequencies = one_hot.mean(axis=0)
    correlations = z_scores.T @ ((one_hot - frequencies) / one_hot.std(axis=0)) / len(emotions)
    return np.asarray(np.abs(correlations) @ frequencies)


def _remove_silence(waveform: np.ndarray) -> np.ndarray:
    """Return the runs of frames above the lower energy threshold that reach the upper one.

    Equations 4 to 6 depend on the scale of `waveform`, so energy is relative to the quietest frame.
    The sign in equation 6 is reversed, or the upper threshold would be below the lower.
    """
    frame_count = len(waveform) // _SILENCE_FRAME_SAMPLES
    frames = waveform[: frame_count * _SILENCE_FRAME_SAMPLES].reshape(-1, _SILENCE_FRAME_SAMPLES)
    energy = ((frames * np.hamming(_SILENCE_FRAME_SAMPLES)) ** 2).sum(axis=1) + 1e-6
    energy /= energy.min(initial=np.inf)
    lower_threshold = 1 + 2 * np.log10(energy.max(initial=1))
    upper_threshold = lower_threshold + 0.25 * (energy.mean() - lower_threshold)
    is_speech = ndimage.binary_propagation(energy > upper_threshold, mask=energy > lower_threshold)
    speech = frames[is_speech].ravel()
    if len(speech) < _PITCH_FRAME_SAMPLES:
        raise NoSpeechError(
            f"No speech was found: {len(speech)} samples are above the energy threshold, and the "
            f"minimum is {_PITCH_FRAME_SAMPLES}."
        )
    return np.asarray(speech)
