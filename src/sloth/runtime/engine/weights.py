"""A network's arrays: reading them, checking their shapes, and rounding them to int8."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from ..errors import SlothError
from .graph import INT8_TOP
from .products import linear

# Without VNNI, x86 adds two products in 16 bits, which a linear layer's weights of 8 bits could overflow.
LINEAR_TOP = 63


def read_weights(path: str | Path) -> dict[str, np.ndarray]:
    """Read a safetensors file into memory.

    Args:
        path: The file. It may be changed or deleted afterwards.

    Returns:
        Its arrays, by name.

    Raises:
        SafetensorError: If the file is damaged.
    """
    # By default the file is also mapped into memory while it is copied, which doubles the peak.
    return safetensors.numpy.load_file(path, backend="pread")


class Matrix(NamedTuple):
    """A matrix of floats, or of int8 with a scale for each row."""

    values: np.ndarray
    scales: np.ndarray | None = None

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Look up rows by their indices, as a new float32 array of shape [*indices.shape, columns]."""
        rows = self.values.take(indices, axis=0)
        if self.scales is None:
            return rows
        return rows * self.scales.take(indices)[..., None]


@dataclass(frozen=True)
class Linear:
    """A linear layer, whose weight is [outputs, inputs]."""

    weight: Matrix
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return linear(x, self.weight.values, self.bias)


@dataclass(frozen=True)
class LayerNorm:
    """Layer normalisation over the last axis."""

    weight: np.ndarray
    bias: np.ndarray
    eps: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        # Each step works in place, since allocating a large array costs more than the arithmetic on it.
        outputs = x - x.mean(-1, keepdims=True)
        variance = np.vecdot(outputs, outputs) / x.shape[-1]
        outputs *= (1 / np.sqrt(variance + self.eps))[..., None]
        outputs *= self.weight
        outputs += self.bias
        return outputs


class Weights:
    """Hands out a model's arrays as layers, and refuses those that do not fit the model's settings.

    Args:
        arrays: The arrays, under their state-dict names.
        owner: What they belong to, to start an error message with.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], owner: str = "The model") -> None:
        self._arrays = arrays
        self._owner = owner
        self._used: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def array(self, name: str, *shape: int) -> np.ndarray:
        """Return an array as float32, or raise SlothError unless it is there with this shape."""
        return self._checked(name, shape).astype(np.float32, copy=False)

    def matrix(self, module: str, rows: int, columns: int) -> Matrix:
        """Return a module's weight matrix, which stays int8 if it is stored so."""
        weight = self._checked(f"{module}.weight", (rows, columns))
        if weight.dtype == np.int8:
            return Matrix(weight, self.array(f"{module}.scales", rows))
        return Matrix(weight.astype(np.float32, copy=False))

    def linear(self, module: str, inputs: int, outputs: int, has_bias: bool = True) -> Linear:
        """Return a module as a linear layer of this size."""
        return Linear(self.matrix(module, outputs, inputs), self._bias(module, outputs, has_bias))

    def layer_norm(self, module: str, width: int, eps: float, has_bias: bool = True) -> LayerNorm:
        """Return a module as a layer normalisation of this width."""
        return LayerNorm(self.array(f"{module}.weight", width), self._bias(module, width, has_bias), eps)

    def check_all_are_used(self, optional_prefix: str) -> None:
        """Raise SlothError if an array was never asked for, unless its name starts with `optional_prefix`."""
        unused = [name for name in self._arrays.keys() - self._used if not name.startswith(optional_prefix)]
        if unused:
            raise self._mismatch(f"see {min(unused)}")

    def _bias(self, module: str, size: int, has_bias: bool) -> np.ndarray:
        if has_bias:
            return self.array(f"{module}.bias", size)
        return np.zeros(size, np.float32)

    def _checked(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self._arrays:
            raise self._mismatch(f"see {name}")
        array = self._arrays[name]
        if array.shape != shape:
            raise self._mismatch(f"{name} is {list(array.shape)}, not {list(shape)}")
        self._used.add(name)
        return array

    def _mismatch(self, detail: str) -> SlothError:
        return SlothError(f"{self._owner} has weights that do not fit its settings: {detail}.")


def quantize_rows(matrix: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Round each row of a matrix to int8, on a scale of its own.

    Args:
        matrix: Floats, as [rows, columns].
        top: The integer that a row's largest magnitude becomes.

    Returns:
        The int8 matrix, and the float32 scale by which each of its rows is to be multiplied.
    """
    matrix = matrix.astype(np.float32, copy=False)
    scales = np.abs(matrix).max(1).clip(1e-12) / top
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def quantize_table(module: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Round the embedding table of the named module to int8, and return its new weight and its scales."""
    values, scales = quantize_rows(arrays[f"{module}.weight"], INT8_TOP)
    return {f"{module}.weight": values, f"{module}.scales": scales}
