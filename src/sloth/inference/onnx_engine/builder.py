"""Writing an ONNX graph as plain function calls."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

CONTRIBUTED = "com.microsoft"  # ONNX Runtime's own operators
LARGE = 1024  # elements. A larger constant is handed over as it is, not copied into the graph's bytes
# Without VNNI, x86 adds two products in 16 bits, which 8-bit weights could overflow.
TOP_WEIGHT = 63

Value = str | np.ndarray  # a name in the graph, or a constant

if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
    onnxruntime.disable_telemetry_events()  # for a program that imported it before sloth

_sessions: WeakSet[onnxruntime.InferenceSession] = WeakSet()


def _never_free_sessions() -> None:
    """Freeing one joins its threads, which a fork does not have. A plain reference would end at exit."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_sessions)


def to_int8(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linear layer's [outputs, inputs] as [inputs, outputs], and the scale of each output."""
    scales = np.abs(weight).max(1).clip(1e-12) / TOP_WEIGHT
    return np.ascontiguousarray(np.rint(weight / scales[:, None]).astype(np.int8).T), scales


class Builder:
    def __init__(self, inputs: Mapping[str, type]) -> None:
        self._inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), None)
            for name, kind in inputs.items()
        ]
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}

    def op(self, kind: str, *inputs: Value, domain: str = "", **attributes: Any) -> str:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(
            helper.make_node(kind, list(map(self._name, inputs)), [name], name, None, domain, **attributes)
        )
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, np.array(shape))

    def int8_product(self, x: str, weight: Value, scales: Value) -> str:
        """Each row of `x` is rounded on a scale of its own, so that it does not depend on the others."""
        one, middle = np.array(1, np.float32), np.array(128, np.uint8)
        step = self.op("Mul", self.op("ReduceMax", self.op("Abs", x), np.array([1])), one / np.float32(127))
        rounded = self.op("QuantizeLinear", self.op("Div", x, step), one, middle)
        return self.op("MatMulIntegerToFloat", rounded, weight, step, scales, middle, domain=CONTRIBUTED)

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name

    def session(self, output: str, threads: int) -> onnxruntime.InferenceSession:
        large = {name: array for name, array in self._constants.items() if array.size > LARGE}
        tensors = [
            _elsewhere(name, array) if name in large else numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "sloth", self._inputs, outputs, tensors)
        versions = [helper.make_opsetid("", 18), helper.make_opsetid(CONTRIBUTED, 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it is fused
        options.enable_mem_pattern = False  # planned for each shape, and nearly every batch has a new one
        options.add_session_config_entry("session.force_spinning_stop", "1")
        held = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, large.values()))
        options.add_external_initializers(list(large), held)
        model = helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        session.held = held
        _sessions.add(session)
        return session


def _elsewhere(name: str, array: np.ndarray) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=name)
    return tensor
