"""The systems that Tonefit is compared with, each on one thread. They require the `bench` group.

wav2vec2-base has random weights, which run at the same speed as trained ones.
"""

import io
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import librosa
import numpy as np
import torch
from onnxruntime.quantization import quantize_dynamic
from transformers import Wav2Vec2Config, Wav2Vec2Model

from tonefit.adaptation.data import LabeledData, encode_groups
from tonefit.audio import SAMPLE_RATE
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.building import extract_corpus_features
from tonefit.datasets.extraction import CLEAN
from tonefit.datasets.loading import load_datasets
from tonefit.evaluation.baseline_features import compute_thesis_features, load_thesis_function
from tonefit.evaluation.baselines import ForestBaselines
from tonefit.networks.session import load_session
from tonefit.settings import Settings

type Encoder = Callable[[np.ndarray], object]


@cache
def load_wav2vec2(temporary_directory: Path) -> tuple[Encoder, Encoder]:
    """Return the forward pass in PyTorch, and that of its int8 ONNX export."""
    torch.set_num_threads(1)
    model = Wav2Vec2Model(Wav2Vec2Config()).eval()

    def run_pytorch(waveform: np.ndarray) -> object:
        with torch.inference_mode():
            return model(torch.from_numpy(waveform)[None])

    def export_int8_graph() -> bytes:
        float_path, int8_path = (
            temporary_directory / "float.onnx",
            temporary_directory / "int8.onnx",
        )
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model,
                (torch.zeros(1, SAMPLE_RATE),),
                float_path,
                input_names=["waveform"],
                dynamic_axes={"waveform": {1: "time"}},
                dynamo=False,
            )
        quantize_dynamic(float_path, int8_path, op_types_to_quantize=["MatMul"])
        return int8_path.read_bytes()

    session = load_session(temporary_directory / "wav2vec2.onnx", export_int8_graph)
    return run_pytorch, lambda waveform: session.run(None, {"waveform": waveform[None]})


class ThesisBaseline:
    """The thesis's pipeline for one user on Tonefit's corpus, without a server or a database."""

    def __init__(self, speech_directory: Path) -> None:
        datasets = load_datasets([speech_directory / "crema-d", speech_directory / "emodb"])
        cache_dir = Settings().cache_dir
        corpus = extract_corpus_features(datasets, load_thesis_function(), [CLEAN], cache_dir)
        corpus = corpus.select_rows(np.isin(corpus.emotions, DEFAULT_EMOTIONS))
        self._mean, self._std = corpus.vectors.mean(axis=0), corpus.vectors.std(axis=0)
        data = self._standardize_rows(corpus.vectors, corpus.emotions.tolist())
        self._baselines = ForestBaselines(
            data, encode_groups(corpus.speakers), len(DEFAULT_EMOTIONS)
        )
        self._user_data = data.create_empty()
        self._classifier = self._baselines.general_classifier

    def predict_clip(self, wav: bytes) -> np.ndarray:
        return self._classifier.predict_proba((_extract_features(wav) - self._mean) / self._std)

    def add_sample(self, wav: bytes, label: str) -> None:
        self._user_data += self._standardize_rows(_extract_features(wav), [label])

    def train_with_clip(self, wav: bytes, label: str) -> None:
        """Train on the added samples and on `wav`, which is not added."""
        user_data = self._user_data + self._standardize_rows(_extract_features(wav), [label])
        self._classifier = self._baselines.fit_thesis_method(user_data)

    def _standardize_rows(self, features: np.ndarray, labels: list[str]) -> LabeledData:
        label_indices = np.array([DEFAULT_EMOTIONS.index(label) for label in labels])
        return LabeledData((features - self._mean) / self._std, label_indices)


def _extract_features(wav: bytes) -> np.ndarray:
    return compute_thesis_features(librosa.load(io.BytesIO(wav), sr=SAMPLE_RATE)[0])[None]
