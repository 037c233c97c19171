"""Matrix products for the layers that run in NumPy, on no more threads than `thread_count` allows."""

import os
from functools import cache

import numpy as np

from ..threads import thread_count
from .graph import Graph, Session

LARGE_PRODUCT = 4_000_000  # multiplications


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Compute `x @ weight.T + bias`.

    NumPy would spread a large product over every core of the machine, whatever a container's quota, and
    leave those threads spinning. So a large one goes to ONNX Runtime.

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
    outputs: np.ndarray = _session(os.getpid(), thread_count()).run(None, inputs)[0]
    return outputs


@cache
def _session(process_id: int, threads: int) -> Session:
    """Open an ONNX Runtime session that computes a linear layer.

    Each process needs its own, since a forked child has none of its parent's threads.
    """
    graph = Graph(dict.fromkeys(["x", "weight", "bias"], np.float32))
    return graph.session(graph.op("Gemm", "x", "weight", "bias", transB=1), threads)
