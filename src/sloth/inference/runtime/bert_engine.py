"""Running minBERT's graph over many sequences."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from sloth.data.tokenizer import Joined
from sloth.nn.bert import MinBert

TOKENS = 256  # in a batch: its activations then stay in a core's cache
FEWEST_TOKENS = 48  # for each thread. With fewer, the threads share one batch
LANES = 8  # lengths are padded to a multiple of it, so that a softmax adds in one order in any batch
# Padding repeats a sequence's first token, so this makes its weight 3e-20 of that token's. Minus infinity
# would make subnormal numbers, on which Intel's processors are four times as slow.
MASKED = np.float32(-45)


class BertEngine:
    """Each thread takes whole batches, and so never waits for another between operators."""

    def __init__(self, bert: MinBert, pooling: str, int8: bool) -> None:
        self.bert, self.pooling, self.int8 = bert, pooling, int8
        self._sessions: dict[tuple[int, int], Any] = {}
        self._lock = threading.Lock()

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """What `Encoder.pool` gives, before the neck."""
        lengths, threads = np.array([len(each.ids) for each in sequences]), torch.get_num_threads()
        is_shared = len(lengths) < threads or lengths.sum() < FEWEST_TOKENS * threads
        rounds = -(-lengths.sum() // (TOKENS * threads))  # so that all threads end together
        batches = _batches(lengths, TOKENS * threads if is_shared else lengths.sum() / (rounds * threads))
        session = self._session(threads if is_shared else 1)
        vectors = np.empty((len(sequences), self.bert.width), dtype=np.float32)

        def run(places: np.ndarray) -> None:
            vectors[places] = self._run(session, [sequences[place] for place in places], lengths[places])

        if is_shared or threads == 1:
            list(map(run, batches))
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, batches))
        return vectors

    def _session(self, threads: int) -> Any:
        from sloth.inference.runtime.bert_graph import BertGraph  # onnx can take most of a second to import

        key = os.getpid(), threads  # a fork has none of its parent's threads
        with self._lock:
            if key not in self._sessions:
                graph = BertGraph(self.bert, self.pooling, self.int8)
                self._sessions[key] = graph.session(graph.output, threads)
            return self._sessions[key]

    def _run(self, session: Any, sequences: list[Joined], lengths: np.ndarray) -> np.ndarray:
        tables, starts = self.bert.embeddings, lengths.cumsum() - lengths
        columns = np.arange(-(-lengths.max() // LANES) * LANES)
        is_real = columns < lengths[:, None]
        owners, positions = is_real.nonzero()
        x = tables.words.weight.detach().numpy()[np.concatenate([each.ids for each in sequences])]
        if tables.segments:
            is_second = positions >= np.array([each.second_segment for each in sequences])[owners]
            x += tables.segments.weight.detach().numpy()[is_second.astype(int)]
        x += tables.positions.weight.detach().numpy()[positions + tables.first_position]
        inputs = {
            "embeddings": x,
            "pad": starts[:, None] + columns * is_real,
            "unpad": np.flatnonzero(is_real),
            "mask": np.where(is_real, np.float32(0), MASKED)[:, None, None],
        }
        (hidden,) = session.run(None, inputs)
        if self.pooling in ("mean", "max"):
            return np.stack([getattr(own, self.pooling)(0) for own in np.split(hidden, starts[1:])])
        return hidden


def _batches(lengths: np.ndarray, tokens: float) -> list[np.ndarray]:
    """Places, grouped by length. A long sequence is alone, so short ones are never padded to its length."""
    if lengths.sum() <= tokens:
        return [np.arange(len(lengths))]
    order = np.argsort(-lengths, kind="stable")
    middles = lengths[order].cumsum() - lengths[order] / 2
    return np.split(order, np.flatnonzero(np.diff(middles // tokens)) + 1)
