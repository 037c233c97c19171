"""Packed batches: the sequences end to end, with no padding. Built on the host, once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.tokenizer import Joined, TokenRow


class AttentionPlan(NamedTuple):
    """How attention, the one step that needs rectangles, pads sequences in groups of similar length."""

    pad: Tensor  # [padded tokens] the packed token that fills each slot
    unpad: Tensor  # [tokens] the slot of each packed token
    ungroup: Tensor  # [sequences] the place of each among those of all groups
    masks: tuple[Tensor, ...]  # for each group, [sequences, 1, 1, length]: 0 at real keys, else -inf
    offsets: Tensor  # [sequences + 1] in int32, for a kernel that needs no rectangles
    lengths: np.ndarray  # [sequences] on the host


class Tokens(NamedTuple):
    ids: Tensor  # [tokens]
    segments: Tensor  # [tokens]
    positions: Tensor  # [tokens] from 0 in each sequence
    offsets: Tensor  # [sequences + 1] where each sequence starts, then the total
    plan: AttentionPlan


class Batch(NamedTuple):
    task: str
    rows: Sequence[TokenRow]
    tokens: Tokens
    targets: Tensor | None = None
    masked: Tensor | None = None  # the tokens that masked-language modelling predicts
    vectors: Tensor | None = None  # [sequences, hidden] where a frozen backbone has given them already
    labels: Sequence[Label] = ()  # in the user's own terms
    queries: Sequence[str] = ()  # in a ranking, the name of each row's query
    texts: Sequence[Texts] = ()
    shared: Tensor | None = None  # where a sequence that recurs is packed once: the packed one for each
    windows: Tensor | None = None  # [sequences + 1] where each starts among the packed ones, if any is split
    chunks: Sequence[Tokens] = ()  # `tokens` in parts, whose activations are not held at the same time
    dataset: str = ""  # empty from a user's own loader, as `split` and `examples` are
    split: str = ""
    examples: Sequence[int] = ()  # each row's place in its split
    weight: float = 1.0  # of its loss, as a part of an update's rows
    loss_weight: float = 1.0  # of its data set
    seed: int = 0  # of everything random in the batch's step

    def to(self, device: torch.device) -> "Batch":
        with_tensors = ("tokens", "targets", "masked", "vectors", "shared", "windows", "chunks")
        return self._replace(**{name: _move(getattr(self, name), device) for name in with_tensors})

    @property
    def row_offsets(self) -> Tensor:
        """[rows + 1] where each row's tokens start, be it one sequence or two. A shared one is a row."""
        offsets = self.tokens.offsets if self.windows is None else self.tokens.offsets[self.windows]
        if self.shared is not None:
            return offsets
        return offsets[:: (len(offsets) - 1) // len(self.rows)].contiguous()


def _move(value: Any, device: torch.device) -> Any:
    if isinstance(value, tuple | list):
        moved = (_move(part, device) for part in value)
        return getattr(value, "_make", tuple)(moved)
    return to_device(value, device) if isinstance(value, Tensor) else value


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy joins the GPU's queue. From any other, the host may wait for it."""
    pins = values.device.type == "cpu" and torch.device(device).type == "cuda" and torch.cuda.is_available()
    return (values.pin_memory() if pins else values).to(device, non_blocking=True)


def pack(sequences: Sequence[Joined], slack: int) -> Tokens:
    """Lay sequences end to end. Each attention group may hold up to `slack` tokens of padding."""
    lengths = np.array([len(sequence.ids) for sequence in sequences])
    offsets = np.concatenate([[0], lengths.cumsum()])
    positions = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
    segments = positions >= np.repeat([sequence.second_segment for sequence in sequences], lengths)
    ids = np.concatenate([sequence.ids for sequence in sequences])
    arrays = (torch.from_numpy(array.astype(np.int64)) for array in (ids, segments, positions, offsets))
    return Tokens._make([*arrays, _plan_attention(lengths, offsets, slack)])


def pack_in_chunks(sequences: Sequence[Joined], slack: int, most_tokens: float) -> list[Tokens]:
    """Empty if all fit in one. They are filled from the end, since only the last is not computed twice."""
    from_the_end = np.cumsum([len(sequence.ids) for sequence in reversed(sequences)])[::-1]
    starts = [0, *(np.flatnonzero(np.diff((from_the_end - 1) // most_tokens)) + 1), len(sequences)]
    return [pack(sequences[start:stop], slack) for start, stop in pairwise(starts)] if len(starts) > 2 else []


def _plan_attention(lengths: np.ndarray, offsets: np.ndarray, slack: int) -> AttentionPlan:
    slots, is_real, masks = [], [], []
    longest_first = np.argsort(-lengths, kind="stable")
    for group in _similar_lengths(longest_first, lengths, slack):
        columns = np.arange(lengths[group[0]])
        real = columns < lengths[group, None]
        # Padding repeats the sequence's first token: masked as a key, and dropped as a query.
        slots.append((offsets[group, None] + columns * real).ravel())
        is_real.append(real.ravel())
        masks.append(torch.from_numpy(np.where(real, np.float32(0), np.float32("-inf")))[:, None, None, :])
    pad = np.concatenate(slots)
    real_slots = np.flatnonzero(np.concatenate(is_real))
    unpad = np.empty_like(real_slots)
    unpad[pad[real_slots]] = real_slots
    indices = map(torch.from_numpy, (pad, unpad, longest_first.argsort()))
    return AttentionPlan._make([*indices, tuple(masks), torch.from_numpy(offsets.astype(np.int32)), lengths])


def _similar_lengths(remaining: np.ndarray, lengths: np.ndarray, slack: int) -> Iterator[np.ndarray]:
    while len(remaining):
        padding = (lengths[remaining[0]] - lengths[remaining]).cumsum()
        size = padding.searchsorted(slack, side="right")
        yield remaining[:size]
        remaining = remaining[size:]
