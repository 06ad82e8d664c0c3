"""Compute the vector that is stored and classified: VAD, Whisper encoder, pooling, projection."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tonefit.audio.vad import VoiceActivityDetector, extract_speech, normalize_rms
from tonefit.core.exceptions import InvalidInputError
from tonefit.features.mel import compute_log_mel
from tonefit.features.projection import Projection, Projector
from tonefit.networks import whisper
from tonefit.networks.session import load_session

# Change this whenever the same audio would give other statistics, including through the VAD.
ENCODER_NAME = "whisper-base-4-int8-2"

_LAYER_COUNT = 4
# 5 s. The cost of attention is quadratic in the window, and the corpus's clips are this short.
_MAX_WINDOW_FRAMES = 500

# The size of each block of statistics, in order, and its weight in the projection. Means transfer
# best to new microphones; the other blocks add detail for audio that resembles the corpus.
STATISTIC_BLOCKS = (
    *[(whisper.HIDDEN_SIZE, 1.0)] * _LAYER_COUNT,
    *[(whisper.HIDDEN_SIZE, 0.4)] * _LAYER_COUNT,
    *[(whisper.FEED_FORWARD_SIZE, 0.4)] * _LAYER_COUNT,
)


class SpeechEncoder:
    """The truncated Whisper encoder with statistics pooling. Its graph is cached in `model_dir`."""

    def __init__(self, model_dir: Path, thread_count: int = 1) -> None:
        build_graph = partial(whisper.build_graph, model_dir, _LAYER_COUNT)
        self._session = load_session(model_dir / f"{ENCODER_NAME}.onnx", build_graph, thread_count)

    def compute_statistics(self, speech: np.ndarray) -> np.ndarray:
        """Return the (12288,) statistics over time of the waveform `speech`.

        They are every layer's mean output, then the outputs' standard deviations, then every
        layer's mean feed-forward activations.
        """
        mel = compute_log_mel(speech)
        windows = np.array_split(mel, math.ceil(len(mel) / _MAX_WINDOW_FRAMES))
        outputs = [self._encode_window(window) for window in windows]
        mean, mean_square, mean_activation = (
            np.mean(window_means, axis=0) for window_means in zip(*outputs, strict=True)
        )
        std = np.sqrt(np.maximum(mean_square - mean**2, 0))
        return np.concatenate([mean, std, mean_activation])

    def _encode_window(self, mel: np.ndarray) -> list[np.ndarray]:
        """Run the graph on `mel`, (frames, 80), unfolded for a convolution of width 3."""
        band_count = mel.shape[1]
        padded = np.pad(mel[: len(mel) // 2 * 2], ((2, 1), (0, 0)), "edge")
        unfolded = sliding_window_view(padded.ravel(), 3 * band_count)[::band_count]
        return list(self._session.run(None, {"mel": np.ascontiguousarray(unfolded)}))


class FeatureExtractor:
    """The pipeline from a 16 kHz waveform to a float32 vector of shape (`dimension_count`,)."""

    def __init__(self, projection: Projection, model_dir: Path, thread_count: int) -> None:
        # Stored with every vector: one with another name is recomputed from its audio.
        self.name = f"{ENCODER_NAME}+{projection.compute_digest()}"
        self.dimension_count = len(projection.scale)
        self._encoder = SpeechEncoder(model_dir, thread_count)
        self.vad = VoiceActivityDetector(model_dir)
        self._projector = Projector(projection, model_dir)

    def embed_audio(self, waveform: np.ndarray) -> np.ndarray:
        """Return the vector of the speech in `waveform`. Raise as `extract_speech` does."""
        return self.embed_speech(extract_speech(waveform, self.vad))

    def embed_speech(self, speech: np.ndarray) -> np.ndarray:
        """Return the vector of `speech`, a waveform that is already trimmed and RMS-normalized."""
        statistics = self._encoder.compute_statistics(speech)
        return np.asarray(self._projector.transform(statistics[None])[0])

    def embed_stored_audio(self, waveform: np.ndarray) -> np.ndarray:
        """Return the vector of a stored sample's `waveform`, even if the VAD now rejects it."""
        try:
            return self.embed_audio(waveform)
        except InvalidInputError:
            return self.embed_speech(normalize_rms(waveform))
