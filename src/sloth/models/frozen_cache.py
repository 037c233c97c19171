"""Computing the output of a backbone's frozen layers once, and reusing it for the rest of a run.

A matrix product rounds a little differently for each shape, so a sequence's output depends on the batch that
it is computed in. If the cache kept whatever the steps happened to compute, a resumed run would end with
other weights. So it holds only what `add` has read ahead of training, in batches that the data alone decides.
Any other sequence is computed each time that it is needed.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sloth.config.settings.module import MAX_CACHE_BYTES
from sloth.console import with_progress
from sloth.data.batch import Tokens, pack, to_device
from sloth.models.backbones.backbone import Backbone, TokenSelection, dropout_keys
from sloth.models.pooling import reduce_sequences
from sloth.models.sharing import shared_result
from sloth.runtime.tokenizer import Joined

BYTES_PER_ENTRY = 400  # for a tensor's header and a place in a dict
# Tokens in a batch: few enough on a CPU to stay in its cache, and enough to fill a GPU.
CPU_TOKENS = 2048
GPU_TOKENS = 16384


class FrozenOutputs(dict[bytes, Tensor]):
    """The outputs of one set of frozen layers, on the host, by the tokens of their sequences."""

    def __init__(self, top_layers: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.top_layers = top_layers
        self.dtype = dtype
        self.size_in_bytes = 0

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # a copy of a model, such as SMART's teacher, has the same frozen layers


# The outputs that the encoders of the current run share, by `FrozenCache.key`.
_shared_outputs: ContextVar[dict[str, FrozenOutputs] | None] = ContextVar("shared_outputs", default=None)


@contextmanager
def sharing_frozen_outputs() -> Iterator[None]:
    """Let all caches that are made in the block share their outputs, where their frozen layers are equal."""
    token = _shared_outputs.set({})
    try:
        yield
    finally:
        _shared_outputs.reset(token)


def shared_cache_forms() -> list[tuple[int, torch.dtype]]:
    """List the `top_layers` and the `dtype` of each cache that the current run has filled."""
    shared = _shared_outputs.get() or {}
    return [(outputs.top_layers, outputs.dtype) for outputs in shared.values() if outputs]


class FrozenCache:
    """Stands in for the frozen layers of a backbone.

    Under trained layers, it keeps the state of every token. For a wholly frozen backbone it keeps only each
    sequence's pooled vector.

    Args:
        backbone: The text encoder. Its frozen layers must be in evaluation mode.
        top_layers: How many layers are trained, above the frozen ones. It is 0 if none is.
        pooling: How the heads pool the final states.
        dtype: What the layers multiply in: the type of the autocast, or float32 if there is none.
        slack: The encoder's `attention_slack`.

    Attributes:
        key: A name for all that an output depends on besides its tokens, such as the frozen weights.
    """

    def __init__(
        self, backbone: Backbone, top_layers: int, pooling: str, dtype: torch.dtype, slack: int
    ) -> None:
        self.backbone = backbone
        self.top_layers = top_layers
        self.pooling = pooling
        self.dtype = dtype
        self.slack = slack
        self._parameters = backbone.parameters_below(top_layers)
        self._lowest_layers = backbone.layers_from_the_top()[-1:]  # none in a static table
        self._versions = self._current_versions()
        self._has_same_weights = True
        self.key = self._make_key()

        shared = _shared_outputs.get()
        self._outputs = FrozenOutputs(top_layers, dtype)
        if shared is not None:
            self._outputs = shared.setdefault(self.key, self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    @property
    def is_pooled(self) -> bool:
        """Whether it gives pooled vectors, as opposed to the input of the trained layers."""
        return self.top_layers == 0

    @property
    def device(self) -> torch.device:
        """The device that the backbone is on."""
        return self._parameters[0].device

    def autocast(self) -> torch.autocast:
        """Return a context with the precision that the outputs were computed in."""
        if self.dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    def is_usable(self) -> bool:
        """Return whether the layers would give the cached outputs if they ran now.

        They would not if a callback has unfrozen or changed them, or in a pass in another precision.
        """
        if product_dtype(self.device) != self.dtype or any(layer.training for layer in self._lowest_layers):
            return False
        if torch.is_grad_enabled() and any(parameter.requires_grad for parameter in self._parameters):
            return False
        versions = self._current_versions()
        if versions != self._versions:  # they were written to, but a checkpoint brings the same values
            self._versions = versions
            self._has_same_weights = self._make_key() == self.key
        return self._has_same_weights

    def add(self, sequences: Sequence[Joined]) -> None:
        """Compute and keep the outputs of the sequences that are new, in their order, while memory lasts."""
        keys = []
        for key in dict.fromkeys(map(_key_of, sequences)):
            if key in self._outputs:
                continue
            size = self._rows_of(key) * self.backbone.width * self._stored_dtype.itemsize
            size += len(key) + BYTES_PER_ENTRY
            if self._outputs.size_in_bytes + size > MAX_CACHE_BYTES:
                break
            self._outputs.size_in_bytes += size
            keys.append(key)
        if keys:
            outputs = self._read_once_in_a_sweep(keys)
            self._outputs.update(zip(keys, self._split(outputs, keys), strict=True))

    def read(self, tokens: Tokens) -> Tensor:
        """Return the frozen layers' output for packed sequences, computing any that are not held.

        Args:
            tokens: The sequences, on the backbone's device.

        Returns:
            Pooled vectors [sequences, hidden], or else states [tokens, hidden], in fp32.
        """
        keys = _keys_in(tokens)
        held = [key for key in keys if key in self._outputs]
        if len(held) == len(keys):
            return self._upload(held).float()

        outputs: dict[bytes, Tensor] = {}
        if held:
            outputs.update(zip(held, self._split(self._upload(held), held), strict=True))
        missing = [key for key in dict.fromkeys(keys) if key not in outputs]
        for batch in self._in_batches(missing):
            outputs.update(zip(batch, self._split(self._compute(batch), batch), strict=True))
        return torch.cat([outputs[key] for key in keys]).float()

    def _upload(self, keys: list[bytes]) -> Tensor:
        return to_device(torch.cat([self._outputs[key] for key in keys]), self.device)

    def _read_once_in_a_sweep(self, keys: list[bytes]) -> Tensor:
        """Return what `_read_all` gives, from another job of the sweep if one has read the same sequences."""

        def read_as_bytes() -> dict[str, np.ndarray]:
            return {"outputs": self._read_all(keys).view(torch.uint8).numpy()}  # NumPy has no bf16

        result = shared_result(read_as_bytes, ["frozen layers", self.key, *keys])
        return torch.from_numpy(result["outputs"]).view(self._stored_dtype)

    def _read_all(self, keys: list[bytes]) -> Tensor:
        """Compute the outputs of any number of sequences, as one tensor on the host."""
        row_count = sum(map(self._rows_of, keys))
        outputs = torch.empty(row_count, self.backbone.width, dtype=self._stored_dtype)
        destinations = dict(zip(keys, self._split(outputs, keys), strict=True))
        for batch in with_progress(self._in_batches(keys), len(keys), "The frozen layers have read"):
            for key, output in zip(batch, self._split(self._compute(batch).cpu(), batch), strict=True):
                destinations[key].copy_(output)
        return outputs

    def _compute(self, keys: list[bytes]) -> Tensor:
        """Run the frozen layers on one batch of sequences."""
        tokens = pack(list(map(_sequence_of, keys)), self.slack).to(self.device)
        with torch.no_grad(), self.autocast():
            if not self.is_pooled:
                return self.backbone.run_lower_layers(tokens, self.top_layers).to(self._stored_dtype)
            selection: TokenSelection = "all" if self.pooling in ("mean", "max") else "first"
            hidden = self.backbone(tokens, None, selection).float()
            if selection == "first":
                return hidden
            return reduce_sequences(hidden, self.pooling, tokens.offsets)

    def _in_batches(self, keys: list[bytes]) -> list[list[bytes]]:
        """Group sequences into batches of similar lengths and about equal work."""
        budget = CPU_TOKENS if self.device.type == "cpu" else GPU_TOKENS
        longest_first = sorted(keys, key=len, reverse=True)
        batch_numbers = np.cumsum(list(map(_length_of, longest_first))) // budget
        starts = np.flatnonzero(np.diff(batch_numbers)) + 1
        return [longest_first[start:stop] for start, stop in pairwise([0, *starts, len(keys)])]

    def _split(self, outputs: Tensor, keys: list[bytes]) -> Sequence[Tensor]:
        return outputs.split(list(map(self._rows_of, keys)))

    def _rows_of(self, key: bytes) -> int:
        return 1 if self.is_pooled else _length_of(key)

    @property
    def _stored_dtype(self) -> torch.dtype:
        # The next layer rounds its input to bf16 anyway. A head reads fp32, and fp16 could overflow.
        if self.dtype == torch.bfloat16 and not self.is_pooled:
            return torch.bfloat16
        return torch.float32

    def _current_versions(self) -> list[int]:
        """Return torch's counts of the changes that have been made to each frozen weight."""
        return [parameter._version for parameter in self._parameters]

    def _make_key(self) -> str:
        architecture = self.backbone.architecture
        config = architecture.model_dump_json(exclude=set(dropout_keys(architecture)))
        pooling = self.pooling if self.is_pooled else None
        digest = hashlib.sha256(
            f"{config} {self.top_layers} {pooling} {self.dtype} {self.device.type}".encode()
        )
        for parameter in self._parameters:
            digest.update(parameter.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()


def product_dtype(device: torch.device) -> torch.dtype:
    """Return the type that matrix products on a device have now: that of the autocast, or float32."""
    if torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return torch.float32


# A sequence's key has an int32 for each token: twice its id, plus its segment.


def _key_of(sequence: Joined) -> bytes:
    codes = 2 * sequence.ids.astype(np.int32)
    codes[sequence.second_segment :] += 1
    return codes.tobytes()


def _keys_in(tokens: Tokens) -> list[bytes]:
    ids, segments = tokens.on_host()
    codes = (2 * ids + segments).astype(np.int32)
    offsets = [0, *tokens.plan.lengths.cumsum().tolist()]
    return [codes[start:stop].tobytes() for start, stop in pairwise(offsets)]


def _sequence_of(key: bytes) -> Joined:
    ids, segments = np.divmod(np.frombuffer(key, np.int32), 2)
    return Joined(ids, len(ids) - int(segments.sum()))


def _length_of(key: bytes) -> int:
    return len(key) // 4
