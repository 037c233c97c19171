"""Matrix products for the layers that run in NumPy, on the calling thread alone."""

import os
from functools import cache

import numpy as np

from .graph import Graph, Session

LARGE_PRODUCT = 2**18  # the multiplications from which NumPy's OpenBLAS wakes its threads


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Compute `x @ weight.T + bias`.

    NumPy would spread a large product over every core of the machine, whatever a container's quota, and
    leave those threads spinning. So a large one goes to ONNX Runtime, on one thread. A caller with many rows
    shares them among threads of its own.

    Args:
        x: The inputs, [rows, inputs].
        weight: Float32, as [outputs, inputs].
        bias: Float32, as [outputs].

    Returns:
        A new array of [rows, outputs].
    """
    if len(x) * weight.size < LARGE_PRODUCT:
        return x @ weight.T + bias
    inputs = {"x": np.ascontiguousarray(x, np.float32), "weight": weight, "bias": bias}
    outputs: np.ndarray = _session(os.getpid()).run(None, inputs)[0]
    return outputs


@cache
def _session(process_id: int) -> Session:
    """Open an ONNX Runtime session that computes a linear layer. A forked process needs its own."""
    graph = Graph(dict.fromkeys(["x", "weight", "bias"], np.float32))
    return graph.session(graph.op("Gemm", "x", "weight", "bias", transB=1), threads=1)
