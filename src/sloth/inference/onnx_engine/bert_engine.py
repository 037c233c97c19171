"""Running minBERT's graph over many sequences."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sloth.models.backbones.bert import MinBert
from sloth.models.threads import thread_count
from sloth.runtime.tokenizer import Joined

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
        tables = bert.embeddings
        self._words = tables.words.weight.detach().numpy()
        self._segments = tables.segments.weight.detach().numpy() if tables.segments else ()
        self._positions = tables.positions.weight.detach().numpy()[tables.first_position :]
        self._sessions: dict[tuple[int, int], Any] = {}
        self._lock = threading.Lock()

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """What `Encoder.pool` gives, before the neck."""
        threads = thread_count()
        if len(sequences) == 1:
            return self._run(self._session(threads), sequences)
        lengths = np.array([len(each.ids) for each in sequences])
        is_shared = len(lengths) < threads or lengths.sum() < FEWEST_TOKENS * threads
        rounds = -(-lengths.sum() // (TOKENS * threads))  # so that all threads end together
        batches = _batches(lengths, TOKENS * threads if is_shared else lengths.sum() / (rounds * threads))
        session = self._session(threads if is_shared else 1)
        vectors = np.empty((len(sequences), self.bert.width), dtype=np.float32)

        def run(places: np.ndarray) -> None:
            vectors[places] = self._run(session, [sequences[place] for place in places])

        if is_shared or threads == 1:
            list(map(run, batches))
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, batches))
        return vectors

    def _session(self, threads: int) -> Any:
        key = os.getpid(), threads  # a fork has none of its parent's threads
        with self._lock:
            if key not in self._sessions:
                from sloth.inference.onnx_engine.bert_graph import BertGraph  # onnx is slow to import

                graph = BertGraph(self.bert, self.pooling, self.int8)
                self._sessions[key] = graph.session(graph.output, threads)
            return self._sessions[key]

    def _run(self, session: Any, sequences: Sequence[Joined]) -> np.ndarray:
        lengths = tuple(len(each.ids) for each in sequences)
        x = np.concatenate(list(map(self._embed, sequences)))
        (hidden,) = session.run(None, {"embeddings": x, **_layout(lengths, self.bert.config.heads)})
        if self.pooling not in ("mean", "max"):
            return hidden
        spans = pairwise(accumulate(lengths, initial=0))
        return np.array([getattr(hidden[start:end], self.pooling)(0) for start, end in spans])

    def _embed(self, sequence: Joined) -> np.ndarray:
        x, second = self._words[sequence.ids], sequence.second_segment
        for part, segment in zip((x[:second], x[second:]), self._segments, strict=False):
            part += segment
        return x + self._positions[: len(x)]


@lru_cache(maxsize=256)  # for a lone row, laying it out costs a tenth of the graph
def _layout(lengths: tuple[int, ...], heads: int) -> dict[str, np.ndarray]:
    """The graph's inputs that attention pads and unpads by."""
    sizes, width = np.array(lengths)[:, None], -(-max(lengths) // LANES) * LANES
    columns = np.arange(width)
    is_real = columns < sizes
    owners, positions = is_real.nonzero()
    return {
        "pad": (sizes.cumsum(0) - sizes + columns * is_real)[:, None],
        "unpad": (owners[:, None] * heads + np.arange(heads)) * width + positions[:, None],
        "mask": np.where(is_real, np.float32(0), MASKED)[:, None, None],
    }


def _batches(lengths: np.ndarray, tokens: float) -> list[np.ndarray]:
    """Places, grouped by length. A long sequence is alone, so short ones are never padded to its length."""
    if lengths.sum() <= tokens:
        return [np.arange(len(lengths))]
    order = np.argsort(-lengths, kind="stable")
    middles = lengths[order].cumsum() - lengths[order] / 2
    return np.split(order, np.flatnonzero(np.diff(middles // tokens)) + 1)
