"""The interface between a whole model and whatever runs its neural network."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from .tokenizer import Joined


class Network(Protocol):
    """The forward pass of a model: its backbone, pooling, pooler, neck and heads.

    Everything else in a prediction is the same code whether the network runs on ONNX Runtime, NumPy or torch.
    """

    @property
    def width(self) -> int:
        """The size of a pooled vector."""

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, through the backbone, the pooling, the pooler and the neck.

        Args:
            sequences: Token ids, with the special tokens already in place.

        Returns:
            Float32 vectors of shape [sequences, width].
        """

    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Compute a task's raw outputs from pooled vectors.

        Args:
            task: The name of the task whose head to apply.
            vectors: One vector for each row, or two consecutive vectors for each siamese pair.

        Returns:
            Logits or scores of shape [rows, outputs].
        """

    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Map pooled vectors into the space in which a task's head takes cosines.

        Args:
            task: The name of the task whose head to use.
            vectors: Pooled vectors of shape [texts, width].

        Returns:
            One vector for each text. They are unchanged if the head has no projection.
        """
