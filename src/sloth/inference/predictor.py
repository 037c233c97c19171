"""Running one saved model over many rows."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sloth.data.examples import Texts
from sloth.data.tokenizer import Row
from sloth.inference.saved import SavedModel
from sloth.nn.encoders import Encoder

# Tokens in a batch: few enough on a CPU to stay in its cache, and enough to fill a GPU.
CPU_TOKENS, GPU_TOKENS = 1024, 16384
CACHED_VECTORS = 20_000
CHUNK = 4096  # rows held as tokens and vectors at a time


class Reading(NamedTuple):
    outputs: Tensor
    truncated: list[bool]


def by_length(encoder: Encoder, rows: Sequence[Row]) -> Iterator[list[int]]:
    """Places in `rows`, in batches of similar rows and about equal work."""
    budget = CPU_TOKENS if encoder.device.type == "cpu" else GPU_TOKENS
    lengths = np.array([min(encoder.tokenizer.length(row), 2 * encoder.tokenizer.max_length) for row in rows])
    order = np.argsort(-lengths, kind="stable")
    starts = np.flatnonzero(np.diff(lengths[order].cumsum() // budget)) + 1
    return (batch.tolist() for batch in np.split(order, starts) if len(batch))


@torch.no_grad()
def pooled_vectors(encoder: Encoder, task: str, sequences: Sequence[Row]) -> Tensor:
    """[sequences, hidden], on the host."""
    vectors = torch.empty(len(sequences), encoder.width)
    for places in by_length(encoder, sequences):
        batch = encoder.pack(task, [sequences[place] for place in places])
        vectors[places] = encoder.pool(batch.to(encoder.device)).cpu()
    return vectors


class Predictor:
    def __init__(self, saved: SavedModel) -> None:
        self.saved = saved
        self.encoder = saved.encoder
        self.precision = "fp32"
        self._cache: OrderedDict[tuple[bytes, ...], np.ndarray] = OrderedDict()
        self._cache_lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Predictor"], tuple[SavedModel]]:
        return Predictor, (self.saved,)  # a copy gets a cache and a lock of its own

    def read(self, task: str, texts: Sequence[Texts]) -> Reading:
        encoder, truncated = self.encoder, []
        outputs = torch.empty(len(texts), encoder.tasks[task].size)
        for start in range(0, len(texts), CHUNK):
            rows = encoder.tokenize(task, texts[start : start + CHUNK])
            outputs[start : start + CHUNK] = self.outputs(task, rows)
            truncated += [encoder.longest_sequence(row) > encoder.tokenizer.max_length for row in rows]
        return Reading(outputs, truncated)

    @torch.inference_mode()
    def outputs(self, task: str, rows: Sequence[Row]) -> Tensor:
        encoder = self.encoder
        sequences = [part for row in encoder.orders(task, rows) for part in encoder.sequences(row)]
        outputs = encoder.answer(task, self.vectors(task, sequences).to(encoder.device))
        return encoder.mean_over_orders(task, outputs).cpu()

    @torch.inference_mode()
    def vectors(self, task: str, sequences: Sequence[Row]) -> Tensor:
        """The pooled vector of each sequence. One that was met lately is not encoded again."""
        keys = [tuple(text.tobytes() for text in sequence) for sequence in sequences]
        with self._cache_lock:
            known = {key: self._cache.pop(key) for key in keys if key in self._cache}
        new = {key: sequence for key, sequence in zip(keys, sequences, strict=True) if key not in known}
        vectors = pooled_vectors(self.encoder, task, list(new.values())).numpy()
        known.update(zip(new, map(np.copy, vectors), strict=True))  # a view would keep all of them alive
        with self._cache_lock:
            self._cache.update(known)
            while len(self._cache) > CACHED_VECTORS:
                self._cache.popitem(last=False)
        return torch.from_numpy(np.stack([known[key] for key in keys]))
