"""Building an ONNX graph with plain function calls, and opening it in ONNX Runtime."""

import ctypes
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike

from . import onnx_format

Session = Any  # an onnxruntime.InferenceSession
Value = str | np.ndarray  # a name in the graph, or a constant

MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own operators
OPSETS = {"": 18, MICROSOFT: 1}
MAX_INLINE_ELEMENTS = 1024  # a larger constant is handed to the session as it is, and not serialised
INT8_TOP = 127
ERRORS_ONLY = 3  # a log level of ONNX Runtime's

_open_sessions: WeakSet[Session] = WeakSet()


class Graph:
    """An ONNX graph under construction. Each method adds nodes, and returns the name of their result.

    Args:
        inputs: The element type of each input, by name.

    Example:
        >>> graph = Graph({"x": np.float32})
        >>> session = graph.session(graph.op("Relu", "x"), threads=1)
        >>> session.run(None, {"x": np.array([-1, 2], np.float32)})[0].tolist()
        [0.0, 2.0]
    """

    def __init__(self, inputs: Mapping[str, DTypeLike]) -> None:
        self._inputs = inputs
        self._nodes: list[bytes] = []
        self._constants: dict[str, np.ndarray] = {}
        self._zero_points: str | None = None  # one for each token, shared by the int8 products

    def op(self, operator: str, *inputs: Value, domain: str = "", **attributes: onnx_format.Attribute) -> str:
        """Add a node.

        Args:
            operator: The operator's name in ONNX.
            *inputs: Its inputs.
            domain: `MICROSOFT` for one of ONNX Runtime's own operators.
            **attributes: Its attributes.

        Returns:
            The name of its output.
        """
        output = f"{operator}_{len(self._nodes)}"
        input_names = [self._name(value) for value in inputs]
        self._nodes.append(onnx_format.node(operator, input_names, output, domain, attributes))
        return output

    def reshape(self, x: str, *shape: int) -> str:
        """Reshape `x`. A size of 0 keeps that axis as it is, and one of -1 takes what is left."""
        return self.op("Reshape", x, np.array(shape, np.int64))

    def int8_matmul(self, x: str, weight: Value, scales: Value) -> str:
        """Multiply by an int8 matrix. Each row of `x` is rounded on its own scale, whatever the other rows.

        Args:
            x: Floats, as [tokens, inputs]. All int8 products of one graph must have the same tokens.
            weight: Int8, as [inputs, outputs].
            scales: The scale of each output.

        Returns:
            The name of the float product, [tokens, outputs].
        """
        zero_point = np.array(128, np.uint8)
        largest = self.op("ReduceMax", self.op("Abs", x), np.array([1], np.int64))  # [tokens, 1]
        token_scales = self.op("Mul", largest, np.array(1 / INT8_TOP, np.float32))
        flat_scales = self.reshape(token_scales, -1)
        if self._zero_points is None:
            self._zero_points = self.op("Expand", zero_point, self.op("Shape", flat_scales))
        rounded = self.op("QuantizeLinear", x, flat_scales, self._zero_points, axis=0)
        return self.op(
            "MatMulIntegerToFloat", rounded, weight, token_scales, scales, zero_point, domain=MICROSOFT
        )

    def serialize(self, output: str) -> bytes:
        """Serialise the graph as an ONNX model with this float output, without its large constants' data."""
        initializers = [
            onnx_format.tensor(name, array, is_external=array.size > MAX_INLINE_ELEMENTS)
            for name, array in self._constants.items()
        ]
        inputs = [onnx_format.value_info(name, dtype) for name, dtype in self._inputs.items()]
        result = onnx_format.value_info(output, np.float32)
        return onnx_format.model(self._nodes, initializers, inputs, result, OPSETS)

    def session(self, output: str, threads: int) -> Session:
        """Open the graph in ONNX Runtime.

        Args:
            output: The name of the value that the session is to compute.
            threads: How many threads share the work of each operator.

        Returns:
            The session.
        """
        onnxruntime = _import_onnxruntime()
        options = _session_options(threads)
        # The graph is written with fused operators already, so optimising it would only cost time.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

        large = {name: array for name, array in self._constants.items() if array.size > MAX_INLINE_ELEMENTS}
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        options.add_external_initializers(list(large), values)

        session = _open(self.serialize(output), options)
        session.external_initializers = values  # the session points into them without owning them
        return session

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name


def open_session(model: str | Path | bytes, threads: int) -> Session:
    """Open an ONNX model on the CPU.

    Args:
        model: The path of an .onnx file, or its contents.
        threads: How many threads share the work of each operator.

    Returns:
        The session. A forked process must open one of its own.
    """
    return _open(model, _session_options(threads))


@cache
def _import_onnxruntime() -> Any:
    """Import ONNX Runtime on first use, with its telemetry off unless the user has turned it on."""
    is_telemetry_off = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"
    import onnxruntime

    if is_telemetry_off:
        onnxruntime.disable_telemetry_events()  # for a program that imported it earlier
    return onnxruntime


def _session_options(threads: int) -> Any:
    options = _import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ERRORS_ONLY
    options.enable_mem_pattern = False  # it plans for each shape, and nearly every batch has a new one
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _open(model: str | Path | bytes, options: Any) -> Session:
    session = _import_onnxruntime().InferenceSession(model, options, providers=["CPUExecutionProvider"])
    _open_sessions.add(session)
    return session


def _never_free_inherited_sessions() -> None:
    # Freeing a session joins its threads, which a forked child does not have. An ordinary reference would
    # still be dropped when the child exits.
    for session in _open_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_inherited_sessions)
