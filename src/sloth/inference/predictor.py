"""Running one saved model over many rows."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sloth.data.tokenizer import Row
from sloth.inference.saved import SavedModel
from sloth.nn.encoders import Encoder

# Tokens in a batch: few enough on a CPU to stay in its cache, and enough to fill a GPU.
CPU_TOKENS, GPU_TOKENS = 1024, 16384
CACHED_VECTORS = 20_000


def by_length(encoder: Encoder, rows: Sequence[Row]) -> Iterator[list[int]]:
    """Places in `rows`, in batches of similar rows and about equal work."""
    budget = CPU_TOKENS if encoder.device.type == "cpu" else GPU_TOKENS
    lengths = np.array([min(encoder.tokenizer.length(row), 2 * encoder.tokenizer.max_length) for row in rows])
    order = np.argsort(-lengths, kind="stable")
    starts = np.flatnonzero(np.diff(lengths[order].cumsum() // budget)) + 1
    return (batch.tolist() for batch in np.split(order, starts) if len(batch))


class Predictor:
    def __init__(self, saved: SavedModel) -> None:
        self.saved = saved
        self.encoder = saved.encoder
        self._cache: OrderedDict[tuple[bytes, ...], np.ndarray] = OrderedDict()
        self._cache_lock = threading.Lock()

    @torch.inference_mode()
    def outputs(self, task: str, rows: Sequence[Row]) -> Tensor:
        """The head's outputs, averaged over both orders of a pair where the model was saved that way."""
        orders = [rows]
        if self.saved.manifest.both_orders and self.encoder.tasks[task].spec.symmetric:
            orders.append([row[::-1] for row in rows])
        sequences = [part for order in orders for row in order for part in self.encoder.sequences(row)]
        outputs = self.encoder.answer(task, self.vectors(task, sequences).to(self.encoder.device))
        return outputs.view(len(orders), len(rows), -1).mean(0).cpu()

    @torch.inference_mode()
    def vectors(self, task: str, sequences: Sequence[Row]) -> Tensor:
        """The pooled vector of each sequence. One that was met lately is not encoded again."""
        keys = [tuple(text.tobytes() for text in sequence) for sequence in sequences]
        with self._cache_lock:
            known = {key: self._cache.pop(key) for key in keys if key in self._cache}
        new = [item for item in dict(zip(keys, sequences, strict=True)).items() if item[0] not in known]
        for places in by_length(self.encoder, [sequence for _, sequence in new]):
            batch = self.encoder.pack(task, [new[place][1] for place in places]).to(self.encoder.device)
            for place, vector in zip(places, self.encoder.pool(batch).cpu().numpy(), strict=True):
                known[new[place][0]] = vector.copy()  # a view would keep its whole batch alive
        with self._cache_lock:
            self._cache.update(known)
            while len(self._cache) > CACHED_VECTORS:
                self._cache.popitem(last=False)
        return torch.from_numpy(np.stack([known[key] for key in keys]))
