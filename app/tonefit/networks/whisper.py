"""Build the first layers of Whisper-base's encoder as an int8 graph for variable-length input.

Later layers encode the words more than the speaking style. The published graph pads every clip to
30 s; this one slices the positional embeddings instead.
"""

import hashlib
import logging
from pathlib import Path

import huggingface_hub  # It loads its submodules on first use.
import numpy as np
from safetensors import safe_open

from tonefit.core.exceptions import ConfigurationError
from tonefit.networks.graph_builder import CONTRIB_DOMAIN, GraphBuilder
from tonefit.networks.quantization import INT7_MAX, quantize_int8

logger = logging.getLogger(__name__)

HIDDEN_SIZE = 512
FEED_FORWARD_SIZE = 2048

_HEAD_COUNT = 8
_SLICE_TO_END = np.iinfo(np.int64).max

_REPOSITORY = "openai/whisper-base"
_REVISION = "e37978b90ca9030d5170a5c07aadb050351a65bb"
_WEIGHTS_FILE = "model.safetensors"
_WEIGHTS_SHA256 = "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b"


def build_graph(model_dir: Path, layer_count: int) -> bytes:
    """Return the serialized graph of the first `layer_count` layers.

    The weights are read from `model_dir`, or downloaded. The input `mel` is (2 * positions + 1,
    3 * 80): each frame between its two neighbors. The outputs are three means over time, with the
    layers concatenated: of the normalized outputs, their squares, and the feed-forward activations.
    """
    builder = _EncoderBuilder(_fetch_weights(model_dir))
    hidden = builder.add_stem("mel")
    means, mean_squares, mean_activations = [], [], []
    for index in range(layer_count):
        layer = f"layers.{index}"
        hidden = builder.add_node("Add", hidden, builder.add_attention(hidden, layer))
        normalized = builder.add_layer_norm(hidden, f"{layer}.final_layer_norm")
        activations = builder.add_gelu(builder.add_linear(normalized, f"{layer}.fc1"))
        mean_activations.append(builder.add_mean_pooling(activations))
        hidden = builder.add_node("Add", hidden, builder.add_linear(activations, f"{layer}.fc2"))
        output = builder.add_node("LayerNormalization", hidden, np.ones(HIDDEN_SIZE, np.float32))
        means.append(builder.add_mean_pooling(output))
        mean_squares.append(builder.add_mean_pooling(builder.add_node("Mul", output, output)))
    outputs = [
        builder.add_node("Concat", *tensors, axis=0)
        for tensors in (means, mean_squares, mean_activations)
    ]
    return builder.serialize_model(["mel"], outputs)


def _fetch_weights(model_dir: Path) -> Path:
    """Return the verified checkpoint in `model_dir`, or else the one in Hugging Face's cache."""
    path = model_dir / _WEIGHTS_FILE
    if not path.exists():
        logger.info("Fetching the speech encoder, %s (290 MB, once)", _REPOSITORY)
        try:
            path = Path(
                huggingface_hub.hf_hub_download(_REPOSITORY, _WEIGHTS_FILE, revision=_REVISION)
            )
        except Exception as error:  # The client also raises its HTTP library's exceptions.
            url = f"https://huggingface.co/{_REPOSITORY}/resolve/{_REVISION}/{_WEIGHTS_FILE}"
            raise ConfigurationError(
                f"The speech encoder could not be downloaded ({type(error).__name__}). To work "
                f"offline, save {url} in {model_dir}, or set TONEFIT_MODEL_DIR to a directory "
                "that contains it."
            ) from error
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum != _WEIGHTS_SHA256:
        raise ConfigurationError(
            f"{path.resolve()} is not {_REPOSITORY}'s {_WEIGHTS_FILE}: its SHA-256 checksum is "
            f"{checksum}, expected {_WEIGHTS_SHA256}. Delete it and start again."
        )
    return path


class _EncoderBuilder(GraphBuilder):
    """Whisper's modules. `layer` and `module` are their names in the checkpoint."""

    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        self._checkpoint = safe_open(weights_path, "numpy")

    def add_stem(self, mel: str) -> str:
        """Apply both convolutions to `mel` as matrix products, and add positional embeddings."""
        hidden = self.add_node("MatMul", mel, self._read_kernel("conv1"))
        hidden = self.add_gelu(self.add_node("Add", hidden, self._read_weight("conv1.bias")))
        # Unfold for width 3 and stride 2. Slice takes starts, ends, axes and strides.
        taps = [
            self.add_node("Slice", hidden, *np.array([[start], [end], [0], [2]]))
            for start, end in ((0, -2), (1, -1), (2, _SLICE_TO_END))
        ]
        hidden = self.add_node("Concat", *taps, axis=1)
        kernel, bias = self._read_kernel("conv2"), self._read_weight("conv2.bias")
        hidden = self.add_gelu(self._add_quantized_matmul(hidden, kernel, bias))
        embeddings = self._read_weight("embed_positions.weight")
        position_count = self.add_node("Shape", hidden, end=1)
        positions = self.add_node("Slice", embeddings, np.array([0]), position_count)
        return self.add_node("Unsqueeze", self.add_node("Add", hidden, positions), np.array([0]))

    def add_attention(self, hidden: str, layer: str) -> str:
        """Apply the pre-norm self-attention of `layer` to `hidden`, without the residual."""
        hidden = self.add_layer_norm(hidden, f"{layer}.self_attn_layer_norm")
        query = self.add_linear(hidden, f"{layer}.self_attn.q_proj")
        key_matrix = self._read_weight(f"{layer}.self_attn.k_proj.weight").T  # It has no bias.
        key = self._add_quantized_matmul(hidden, key_matrix, np.zeros(HIDDEN_SIZE, np.float32))
        value = self.add_linear(hidden, f"{layer}.self_attn.v_proj")
        heads = self.add_node(
            "MultiHeadAttention", query, key, value, num_heads=_HEAD_COUNT, domain=CONTRIB_DOMAIN
        )
        return self.add_linear(heads, f"{layer}.self_attn.out_proj")

    def add_layer_norm(self, hidden: str, module: str) -> str:
        scale, bias = self._read_weight(f"{module}.weight"), self._read_weight(f"{module}.bias")
        return self.add_node("LayerNormalization", hidden, scale, bias)

    def add_linear(self, hidden: str, module: str) -> str:
        matrix, bias = self._read_weight(f"{module}.weight").T, self._read_weight(f"{module}.bias")
        return self._add_quantized_matmul(hidden, matrix, bias)

    def add_gelu(self, hidden: str) -> str:
        return self.add_node("Gelu", hidden, domain=CONTRIB_DOMAIN)

    def add_mean_pooling(self, hidden: str) -> str:
        return self.add_node("ReduceMean", hidden, np.array([0, 1]), keepdims=0)

    def _add_quantized_matmul(self, hidden: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        quantized, scale = quantize_int8(matrix, INT7_MAX)
        return self.add_node(
            "DynamicQuantizeMatMul", hidden, quantized, scale, "", bias, domain=CONTRIB_DOMAIN
        )

    def _read_kernel(self, module: str) -> np.ndarray:
        """Return the kernel of the convolution `module` as a (3 * inputs, outputs) matrix."""
        return self._read_weight(f"{module}.weight").transpose(2, 1, 0).reshape(-1, HIDDEN_SIZE)

    def _read_weight(self, name: str) -> np.ndarray:
        return np.asarray(self._checkpoint.get_tensor(f"model.encoder.{name}"), np.float32)
