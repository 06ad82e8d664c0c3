"""Quantize matrices to int8, and multiply by them on ONNX Runtime: NumPy has no int8 kernel."""

from pathlib import Path

import numpy as np

from tonefit.networks.graph_builder import GraphBuilder
from tonefit.networks.session import load_session

# One operand of a product is limited to 7 bits, or its sums would saturate on AVX2 without VNNI.
INT7_MAX = 63

_ZERO_POINT = INT7_MAX + 1


def quantize_int8(matrix: np.ndarray, max_value: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Return integers within +-`max_value`, and column scales: their product is about `matrix`."""
    scale = np.maximum(np.abs(matrix).max(axis=0), 1e-12).astype(np.float32) / max_value
    return np.round(matrix / scale).astype(np.int8), scale


class QuantizedMatMul:
    """Multiplication by a fixed int8 `matrix`. The graph is cached in `model_dir`."""

    def __init__(self, matrix: np.ndarray, model_dir: Path) -> None:
        self._session = load_session(model_dir / "integer-product-1.onnx", _build_graph)
        self._matrix = np.ascontiguousarray(matrix)
        # ONNX Runtime's single-row fast path needs unsigned input and no zero point argument.
        self._zero_point_correction = _ZERO_POINT * matrix.sum(axis=0, dtype=np.int32)

    def multiply_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return `round(rows) @ matrix` as float32. `rows` must be within +-`INT7_MAX`."""
        unsigned_rows = (rows + (_ZERO_POINT + 0.5)).astype(np.uint8)
        [product] = self._session.run(None, {"rows": unsigned_rows, "matrix": self._matrix})
        return np.asarray(product - self._zero_point_correction, np.float32)


def _build_graph() -> bytes:
    graph = GraphBuilder()
    product = graph.add_node("MatMulInteger", "rows", "matrix")
    dtypes = {"rows": "uint8", "matrix": "int8", product: "int32"}
    return graph.serialize_model(["rows", "matrix"], [product], dtypes)
