"""A whole network without torch: a backbone, under a neck and heads in NumPy."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from ..decoding import MaskedLanguageDecoder, make_decoder
from ..task_spec import TaskSpec
from ..threads import thread_count
from ..tokenizer import Joined
from .heads import CosineHead, apply_layers, read_head, read_neck
from .static import StaticBackbone
from .weights import Weights

# The most vectors that a head reads at once, so that they stay in a core's cache. An even number splits no
# siamese pair.
HEAD_BATCH = 256


class Backbone(Protocol):
    """A text encoder with its pooling, and BERT's pooler if the model uses it."""

    width: int

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, giving [sequences, width]."""


class NumpyNetwork:
    """A `Network` whose neck and heads run in NumPy. `make_network` builds one for the backbones it knows.

    Args:
        model: The contents of model.json.
        weights: The model's arrays. Only those of the neck and the heads are read.
        backbone: What turns sequences into pooled vectors.

    Attributes:
        width: The size of the vectors that the heads read.
        heads: Each task's head, by the task's name.

    Raises:
        SlothError: If a weight is missing or has the wrong shape.
    """

    def __init__(self, model: Mapping[str, Any], weights: Weights, backbone: Backbone) -> None:
        self.backbone = backbone
        pipeline = model.get("pipeline") or {}
        self._neck, self.width = read_neck(pipeline.get("neck", []), backbone.width, weights)
        is_siamese = model["model"] == "sbert"
        self.heads = {
            task.name: read_head(task, model["head"], is_siamese, self.width, weights)
            for task in _read_tasks(model)
        }

    @staticmethod
    def supports(model: Mapping[str, Any]) -> bool:
        """Tell whether a model's pooling and heads are sloth's own, given the contents of its model.json."""
        if model.get("pooling") or "_target_" in model["head"]:
            return False
        for task in _read_tasks(model):
            decoder = make_decoder(task)
            if isinstance(decoder, MaskedLanguageDecoder):
                return False
            if model["head"].get("prototypes") and not decoder.has_standard_head:
                return False  # only the task's own class can turn the prototypes' logits into its outputs
        return True

    @property
    def is_static(self) -> bool:
        """Whether the backbone is a static table, so that `pool_texts` can be used."""
        return isinstance(self.backbone, StaticBackbone)

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Run the backbone and the neck on each sequence, giving [sequences, width]."""
        return apply_layers(self._neck, self.backbone.pool(sequences))

    def pool_texts(self, texts: Sequence[np.ndarray]) -> np.ndarray:
        """Encode texts with a static embedding table, from token ids without the special tokens.

        It gives what `pool` does, but faster.
        """
        assert isinstance(self.backbone, StaticBackbone)
        return apply_layers(self._neck, self.backbone.pool_texts(texts))

    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Compute a task's outputs, [rows, outputs]. A siamese pair is two consecutive vectors."""
        head = self.heads[task]
        if len(vectors) <= HEAD_BATCH:
            return head(vectors)
        batches = [vectors[start : start + HEAD_BATCH] for start in range(0, len(vectors), HEAD_BATCH)]
        threads = thread_count()
        if threads == 1:
            return np.concatenate(list(map(head, batches)))
        # Threads that shared each product instead would wait for each other at every layer.
        with ThreadPoolExecutor(threads) as executor:
            return np.concatenate(list(executor.map(head, batches)))

    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Map pooled vectors into the space in which a task's head takes cosines."""
        head = self.heads[task]
        if isinstance(head, CosineHead):
            return head.project(vectors)
        return vectors


def _read_tasks(model: Mapping[str, Any]) -> list[TaskSpec]:
    """Read as much of each task as decides the shape of its head."""
    return [
        TaskSpec(
            name=task["name"],
            kind=task["kind"],
            text_columns=tuple(task["text_columns"]),
            label_column=task["label_column"],
            classes=tuple(task.get("classes", ())),
        )
        for task in model["tasks"]
    ]
