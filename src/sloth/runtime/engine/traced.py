"""A network whose graphs were traced from torch: any backbone, and a user's own pooling or head."""

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..threads import thread_count
from ..tokenizer import Joined
from .graph import Session, open_session

BATCH_TOKENS = 1024


class TracedNetwork:
    """A `Network` of one task, which runs .onnx files.

    Args:
        encoder: The graph from tokens to pooled vectors.
        head: The graph from pooled vectors to the task's outputs.
        projection: The graph from pooled vectors to those of which the head takes cosines, if they differ.
        width: The size of a pooled vector.
    """

    def __init__(self, encoder: Path, head: Path, projection: Path | None, width: int) -> None:
        self.width = width
        self._encoder = encoder.resolve()
        self._head = head.resolve()
        self._projection = projection and projection.resolve()
        self._sessions: dict[tuple[int, Path], Session] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def session(self, graph: Path) -> Session:
        """Return this process's session for a graph, which is opened on first use."""
        key = (os.getpid(), graph.resolve())  # a forked child has none of its parent's threads
        with self._lock:
            if key not in self._sessions:
                self._sessions[key] = open_session(graph, thread_count())
            return self._sessions[key]

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, giving [sequences, width]."""
        # A batch holds sequences of one length. Padding would cost time, and would change the last bits of
        # a row's sums, which rounding to int8 magnifies.
        indices_by_length = defaultdict(list)
        for index, sequence in enumerate(sequences):
            indices_by_length[len(sequence.ids)].append(index)

        session = self.session(self._encoder)
        vectors = np.empty((len(sequences), self.width), dtype=np.float32)
        for length, indices in indices_by_length.items():
            batch_size = max(BATCH_TOKENS // length, 1)
            for start in range(0, len(indices), batch_size):
                batch = indices[start : start + batch_size]
                vectors[batch] = session.run(None, _token_inputs([sequences[index] for index in batch]))[0]
        return vectors

    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Compute the task's outputs, [rows, outputs]. A siamese pair is two consecutive vectors."""
        return self.session(self._head).run(None, {"vectors": vectors})[0]

    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Map pooled vectors into the space in which the task's head takes cosines."""
        if self._projection is None:
            return vectors
        return self.session(self._projection).run(None, {"vectors": vectors})[0]


def _token_inputs(sequences: Sequence[Joined]) -> dict[str, np.ndarray]:
    ids = np.stack([sequence.ids for sequence in sequences]).astype(np.int64)  # [sequences, length]
    second_segments = np.array([sequence.second_segment for sequence in sequences])
    is_second_segment = np.arange(ids.shape[1]) >= second_segments[:, None]
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": is_second_segment.astype(np.int64),
    }
