"""Packed batches, in which the sequences lie end to end with no padding. They are built on the CPU."""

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
    """The indices and masks with which attention pads packed sequences, in groups of similar length."""

    pad: Tensor  # [padded tokens] the packed token that fills each slot
    unpad: Tensor  # [tokens] the slot of each packed token
    ungroup: Tensor  # [sequences] the index of each when all groups are concatenated
    masks: tuple[Tensor, ...]  # for each group, [sequences, 1, 1, length]: 0 at real keys, else -inf
    offsets: Tensor  # [sequences + 1] in int32, for a kernel that needs no rectangles
    lengths: np.ndarray  # [sequences] on the host


class Upload(NamedTuple):
    """The ids and segments that were copied to a device, with the originals on the host."""

    on_device: tuple[Tensor, Tensor]
    on_host: tuple[np.ndarray, np.ndarray]


class Tokens(NamedTuple):
    """The tokens of several sequences, laid end to end."""

    ids: Tensor  # [tokens]
    segments: Tensor  # [tokens] 1 in the second text of a joined pair, and otherwise 0
    positions: Tensor  # [tokens] from 0 in each sequence
    offsets: Tensor  # [sequences + 1] where each sequence starts, then the total
    plan: AttentionPlan
    upload: Upload | None = None

    def to(self, device: torch.device) -> "Tokens":
        """Return the tokens with their tensors on a device."""
        moved = Tokens(*(_move(part, device) for part in self._replace(upload=None)))
        if moved.ids is self.ids:
            return self
        if not self.ids.is_cpu:
            return moved
        return moved._replace(upload=Upload((moved.ids, moved.segments), self.on_host()))

    def on_host(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and the segments as arrays. It waits for a GPU only if they were replaced there."""
        if self.upload:
            ids, segments = self.upload.on_device
            if ids is self.ids and segments is self.segments:
                return self.upload.on_host
        return self.ids.cpu().numpy(), self.segments.cpu().numpy()


class SoftTargets(NamedTuple):
    """The soft labels of a batch, with an entry for each class that has some probability in a row."""

    rows: Tensor  # [entries] the row's index in the batch
    classes: Tensor  # [entries]
    probabilities: Tensor  # [entries]


class Batch(NamedTuple):
    """Rows of one task, packed for the backbone, with all that a training or evaluation step needs.

    Attributes:
        task: The task's name.
        rows: The token ids of each text of each row.
        tokens: The rows' sequences, packed.
        targets: The labels as the loss takes them.
        masked: The indices of the tokens that masked-language modelling predicts.
        vectors: Pooled vectors [sequences, hidden] for the head to read in place of the backbone's.
        embeddings: Input embeddings [tokens, hidden] to read in place of the tokens' own, such as SMART's.
        labels: The labels in the user's own terms.
        queries: In a ranking, the name of each row's query.
        texts: The rows' texts, where a step needs them.
        shared: If a repeated sequence is packed only once, the packed one's index for each sequence.
        windows: If a long text is split, where each text's windows start among the packed sequences.
        chunks: `tokens` in parts, whose activations are not held at the same time.
        dataset: The data set's name. It is empty from a user's own loader, as are the next two.
        split: "train", "dev" or "test".
        examples: Each row's index in its split.
        weight: What the loss is multiplied by, for this batch's share of the update's rows.
        loss_weight: The data set's weight in the loss.
        seed: The seed of everything random in this batch's step.
        row_weights: What each row's loss is multiplied by. Their mean over the train split is 1.
        soft_targets: The rows' soft labels. `targets` then holds the most likely classes.
    """

    task: str
    rows: Sequence[TokenRow]
    tokens: Tokens
    targets: Tensor | None = None
    masked: Tensor | None = None
    vectors: Tensor | None = None
    embeddings: Tensor | None = None
    labels: Sequence[Label] = ()
    queries: Sequence[str] = ()
    texts: Sequence[Texts] = ()
    shared: Tensor | None = None
    windows: Tensor | None = None
    chunks: Sequence[Tokens] = ()
    dataset: str = ""
    split: str = ""
    examples: Sequence[int] = ()
    weight: float = 1.0
    loss_weight: float = 1.0
    seed: int = 0
    row_weights: Tensor | None = None
    soft_targets: SoftTargets | None = None

    def to(self, device: torch.device) -> "Batch":
        """Return the batch with its tensors on a device."""
        tensor_fields = (
            "tokens",
            "targets",
            "masked",
            "vectors",
            "embeddings",
            "shared",
            "windows",
            "chunks",
            "row_weights",
            "soft_targets",
        )
        return self._replace(**{name: _move(getattr(self, name), device) for name in tensor_fields})

    @property
    def row_offsets(self) -> Tensor:
        """The index of each row's first token, followed by the total number of tokens.

        Where rows share sequences, each sequence counts as a row.
        """
        offsets = self.tokens.offsets
        if self.windows is not None:
            offsets = offsets[self.windows]
        if self.shared is not None:
            return offsets
        sequences_per_row = (len(offsets) - 1) // len(self.rows)
        return offsets[::sequences_per_row].contiguous()


def _move(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return to_device(value, device)
    if isinstance(value, Tokens):
        return value.to(device)
    if isinstance(value, AttentionPlan | SoftTargets):
        return type(value)(*(_move(part, device) for part in value))
    if isinstance(value, tuple | list):
        return tuple(_move(part, device) for part in value)
    return value


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device. A copy to a CUDA GPU joins its queue, so that the host need not wait."""
    is_upload = values.device.type == "cpu" and torch.device(device).type == "cuda"
    if is_upload and torch.cuda.is_available():
        return values.pin_memory().to(device, non_blocking=True)
    # Elsewhere, as on Apple's GPUs, the source might be freed before an asynchronous copy has read it.
    return values.to(device)


def pack(sequences: Sequence[Joined], slack: int) -> Tokens:
    """Lay sequences end to end, and plan attention groups that each hold at most `slack` padding tokens."""
    lengths = np.array([len(sequence.ids) for sequence in sequences])
    offsets = np.concatenate([[0], lengths.cumsum()])
    ids = np.concatenate([sequence.ids for sequence in sequences])
    positions = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
    segments = positions >= np.repeat([sequence.second_segment for sequence in sequences], lengths)
    return Tokens(
        ids=_as_indices(ids),
        segments=_as_indices(segments),
        positions=_as_indices(positions),
        offsets=_as_indices(offsets),
        plan=_plan_attention(lengths, offsets, slack),
    )


def pack_in_chunks(sequences: Sequence[Joined], slack: int, max_tokens: float) -> list[Tokens]:
    """Pack sequences in chunks of about `max_tokens` each. The list is empty if one chunk would hold all."""
    # Chunks are filled from the end, since only the last one is not computed twice.
    tokens_to_the_end = np.cumsum([len(sequence.ids) for sequence in reversed(sequences)])[::-1]
    chunk_numbers = (tokens_to_the_end - 1) // max_tokens
    boundaries = np.flatnonzero(np.diff(chunk_numbers)) + 1
    if len(boundaries) == 0:
        return []
    return [pack(sequences[start:stop], slack) for start, stop in pairwise([0, *boundaries, len(sequences)])]


def _as_indices(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.int64))


def _plan_attention(lengths: np.ndarray, offsets: np.ndarray, slack: int) -> AttentionPlan:
    token_of_slot = []
    slot_is_real = []
    masks = []
    longest_first = np.argsort(-lengths, kind="stable")
    for group in _group_by_length(longest_first, lengths, slack):
        columns = np.arange(lengths[group[0]])
        is_real = columns < lengths[group, None]  # [sequences, length]
        # Padding repeats the sequence's first token. It is masked as a key, and dropped as a query.
        token_of_slot.append((offsets[group, None] + np.where(is_real, columns, 0)).ravel())
        slot_is_real.append(is_real.ravel())
        mask = np.where(is_real, np.float32(0), np.float32("-inf"))
        masks.append(torch.from_numpy(mask)[:, None, None, :])

    pad = np.concatenate(token_of_slot)
    real_slots = np.flatnonzero(np.concatenate(slot_is_real))
    unpad = np.empty_like(real_slots)
    unpad[pad[real_slots]] = real_slots
    return AttentionPlan(
        pad=torch.from_numpy(pad),
        unpad=torch.from_numpy(unpad),
        ungroup=torch.from_numpy(longest_first.argsort()),
        masks=tuple(masks),
        offsets=torch.from_numpy(offsets.astype(np.int32)),
        lengths=lengths,
    )


def _group_by_length(longest_first: np.ndarray, lengths: np.ndarray, slack: int) -> Iterator[np.ndarray]:
    """Split sequences, sorted by length, into the largest groups that need at most `slack` padding tokens."""
    remaining = longest_first
    while len(remaining):
        padding = (lengths[remaining[0]] - lengths[remaining]).cumsum()
        size = padding.searchsorted(slack, side="right")
        yield remaining[:size]
        remaining = remaining[size:]
