"""The layers from pooled vectors to outputs in NumPy: the neck, and a head for each task.

They are the inference-time twins of the torch modules that are trained, and read those modules' weights.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..decoding import make_decoder, sigmoid
from ..task_spec import TaskSpec
from ..vectors import normalized
from .products import linear
from .weights import Linear, Weights

Layer = Callable[[np.ndarray], np.ndarray]

PROTOTYPE_SCALE = 10.0  # low enough that training never stops pulling a class together
JOINED_VECTORS = {None: 1, "concat": 2, "difference": 3}  # a head's input is this many vectors wide
LAYER_NORM_EPS = 1e-5  # torch's default
MODULES_PER_HIDDEN_LAYER = 4  # dropout, linear, norm and ReLU, which the weights' names count


def relu(x: np.ndarray) -> np.ndarray:
    """Set the negative elements to zero."""
    return np.maximum(x, 0)


def gelu(x: np.ndarray) -> np.ndarray:
    """Apply the exact Gaussian error linear unit to each element."""
    erf = np.frompyfunc(math.erf, 1, 1)(x / math.sqrt(2)).astype(np.float32)  # NumPy has no erf
    return 0.5 * x * (1 + erf)


PLAIN_LAYERS: dict[str, Layer] = {
    "normalize": normalized,
    "tanh": np.tanh,
    "gelu": gelu,
    "relu": relu,
    "sigmoid": sigmoid,
}


def apply_layers(layers: Iterable[Layer], vectors: np.ndarray) -> np.ndarray:
    """Pass vectors through layers, one after another."""
    for layer in layers:
        vectors = layer(vectors)
    return vectors


def read_neck(layers: Sequence[Mapping[str, Any]], width: int, weights: Weights) -> tuple[list[Layer], int]:
    """Build the layers that a pre-trained model has after its pooling.

    Args:
        layers: Their descriptions in model.json, under `pipeline.neck`.
        width: The size of a pooled vector.
        weights: The model's arrays.

    Returns:
        The layers, and the size of the vectors that they give.
    """
    neck: list[Layer] = []
    for index, layer in enumerate(layers):
        module = f"neck.{index}"
        has_bias = layer.get("bias", True)
        if layer["kind"] == "linear":
            output_width = layer.get("size") or width
            neck.append(weights.linear(module, width, output_width, has_bias))
            width = output_width
        elif layer["kind"] == "layernorm":
            neck.append(weights.layer_norm(module, width, layer.get("eps", LAYER_NORM_EPS), has_bias))
        else:
            neck.append(PLAIN_LAYERS[layer["kind"]])
    return neck, width


@dataclass
class DenseHead:
    """The usual head: any number of hidden layers, then a linear output layer.

    Attributes:
        join: How a siamese pair's vectors are joined: "concat" or "difference". None for one vector a row.
    """

    hidden: list[Layer]
    output: Linear
    join: str | None

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        if self.join:
            u = vectors[0::2]
            v = vectors[1::2]
            parts = [u, v]
            if self.join == "difference":
                parts.append(np.abs(u - v))
            vectors = np.hstack(parts)
        return self.output(apply_layers(self.hidden, vectors))


@dataclass
class CosineHead:
    """A head that scores a siamese pair by its scaled cosine. Any hidden layers project each vector first."""

    hidden: list[Layer]
    scale: float
    boundary: float

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Map pooled vectors into the space in which the cosine is taken."""
        return apply_layers(self.hidden, vectors)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        sides = normalized(self.project(vectors))
        cosines = np.vecdot(sides[0::2], sides[1::2])
        return self.scale * (cosines[:, None] - self.boundary)


@dataclass
class PrototypeHead:
    """A head that classifies a text by its cosine to one prototype vector for each class.

    Attributes:
        prototypes: Vectors of length 1, as [classes, width].
        is_binary: Whether the task has one output, by which the second class beats the first.
    """

    prototypes: np.ndarray
    bias: np.ndarray
    is_binary: bool

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        logits = linear(PROTOTYPE_SCALE * normalized(vectors), self.prototypes, self.bias)
        if self.is_binary:
            return logits[:, 1:] - logits[:, :1]
        return logits


Head = DenseHead | CosineHead | PrototypeHead


def read_head(
    task: TaskSpec, settings: Mapping[str, Any], is_siamese: bool, width: int, weights: Weights
) -> Head:
    """Build a task's head. The names of its weights say which kind training chose.

    Args:
        task: The task.
        settings: The `head` section of model.json.
        is_siamese: Whether the model reads each text of a pair alone.
        width: The size of the vectors that the head reads.
        weights: The model's arrays.

    Returns:
        The head.

    Raises:
        SlothError: If a weight is missing or has the wrong shape.
    """
    module = _head_module(task.name, weights)
    size = make_decoder(task).size
    reads_two_vectors = is_siamese and task.is_pair
    hidden_width = settings["width"] or width

    if f"{module}.prototypes" in weights:
        class_count = len(task.classes)
        prototypes = weights.array(f"{module}.prototypes", class_count, width)
        bias = weights.array(f"{module}.bias", class_count)
        return PrototypeHead(normalized(prototypes), bias, is_binary=size < class_count)

    if reads_two_vectors and f"{module}.scale" in weights:
        hidden = _read_hidden_layers(module, width, hidden_width, settings, weights)
        scale = weights.array(f"{module}.scale").item()
        boundary = weights.array(f"{module}.boundary").item()
        return CosineHead(hidden[:-1], scale, boundary)  # a last ReLU would rule out a negative cosine

    join = None
    if reads_two_vectors:
        join = "concat" if settings["pair"] == "concat" else "difference"
    input_width = width * JOINED_VECTORS[join]
    hidden = _read_hidden_layers(module, input_width, hidden_width, settings, weights)
    output = weights.linear(f"{module}.output", hidden_width if hidden else input_width, size)
    return DenseHead(hidden, output, join)


def _head_module(task: str, weights: Weights) -> str:
    # Torch refuses some names for a module, such as `type`, so training put an underscore after those.
    is_plain = any(f"heads.{task}.{name}" in weights for name in ("output.weight", "scale", "prototypes"))
    is_escaped = any(f"heads.{task}_.{name}" in weights for name in ("output.weight", "scale", "prototypes"))
    if is_escaped and not is_plain:
        return f"heads.{task}_"
    return f"heads.{task}"


def _read_hidden_layers(
    module: str, input_width: int, width: int, settings: Mapping[str, Any], weights: Weights
) -> list[Layer]:
    layers: list[Layer] = []
    for depth in range(settings["layers"]):
        dropout_index = depth * MODULES_PER_HIDDEN_LAYER
        layers.append(weights.linear(f"{module}.hidden.{dropout_index + 1}", input_width, width))
        if settings["layernorm"]:
            layers.append(weights.layer_norm(f"{module}.hidden.{dropout_index + 2}", width, LAYER_NORM_EPS))
        layers.append(relu)
        input_width = width
    return layers
