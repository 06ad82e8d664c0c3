"""Load ONNX Runtime sessions from graphs that are built once and cached on disk."""

import os
from collections.abc import Callable
from pathlib import Path

from tonefit.core.exceptions import ConfigurationError
from tonefit.core.files import write_atomically

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import.

import onnxruntime


def load_session(
    path: Path, build_graph: Callable[[], bytes], thread_count: int = 1
) -> onnxruntime.InferenceSession:
    """Return a CPU session with `thread_count` threads for the graph at `path`.

    If the file is missing, it is first written with the result of `build_graph`.
    """
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(build_graph())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Spinning idle threads would take CPU time from concurrent requests.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Memory patterns are cached per input shape, and every clip has another length.
    options.enable_mem_pattern = False
    # Run the nodes in the order of their creation, which frees each tensor earliest.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise ConfigurationError(f"{path} is damaged. Delete it, and it is rebuilt.") from error
