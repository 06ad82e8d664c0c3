"""Build an ONNX graph with ordinary function calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# The name of a tensor in the graph ("" omits an optional input), or a constant to store in it.
type Operand = str | np.ndarray

# The domain of ONNX Runtime's own operators.
CONTRIB_DOMAIN = "com.microsoft"

_OPSET_VERSION = 20
_IR_VERSION = 9


@dataclass(frozen=True)
class _Node:
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class GraphBuilder:
    """A graph under construction. Tensors are referred to by name."""

    def __init__(self) -> None:
        self._nodes: list[_Node] = []
        self._constants: dict[str, np.ndarray] = {}

    def add_node(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        """Apply the operator `op_type` to `operands`, and return the name of its output."""
        return self.add_multi_output_node(op_type, *operands, output_count=1, **attributes)[0]

    def add_multi_output_node(
        self, op_type: str, *operands: Operand, output_count: int, **attributes: Any
    ) -> list[str]:
        """Apply the operator `op_type` to `operands`, and return `output_count` output names."""
        inputs = [self._register_operand(operand) for operand in operands]
        outputs = [f"{op_type}_{len(self._nodes)}_{index}" for index in range(output_count)]
        self._nodes.append(_Node(op_type, inputs, outputs, attributes))
        return outputs

    def add_reshape(self, tensor: str, shape: Sequence[int]) -> str:
        """Reshape `tensor` to `shape`, in which 0 keeps a dimension and -1 infers one."""
        return self.add_node("Reshape", tensor, np.array(shape))

    def serialize_model(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        dtypes: Mapping[str, DTypeLike] | None = None,
    ) -> bytes:
        """Return the ONNX file. `inputs` and `outputs` are float32 unless listed in `dtypes`."""
        # Deferred: onnx adds 11 MB of resident memory, and only a first start builds graphs.
        from onnx import ValueInfoProto, helper, numpy_helper

        def describe_tensor(name: str) -> ValueInfoProto:
            dtype = np.dtype((dtypes or {}).get(name, np.float32))
            element_type = helper.np_dtype_to_tensor_dtype(dtype)
            return helper.make_tensor_value_info(name, element_type, shape=None)

        graph = helper.make_graph(
            nodes=[
                helper.make_node(node.op_type, node.inputs, node.outputs, **node.attributes)
                for node in self._nodes
            ],
            name="tonefit",
            inputs=[describe_tensor(name) for name in inputs],
            outputs=[describe_tensor(name) for name in outputs],
            initializer=[
                numpy_helper.from_array(array, name) for name, array in self._constants.items()
            ],
        )
        opsets = [helper.make_opsetid("", _OPSET_VERSION), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _register_operand(self, operand: Operand) -> str:
        """Return the name of `operand`, storing it as a constant if it is an array."""
        if isinstance(operand, str):
            return operand
        name = f"constant_{len(self._constants)}"
        self._constants[name] = operand
        return name
