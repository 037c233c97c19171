"""Placing several short sequences in one row of a padded batch, for models that cannot take packed tokens."""

from typing import Literal

import torch
from torch import Tensor

# The attention masks that Transformers' families take:
# - "bias" is added to the scores, and is minus infinity where two tokens must not meet;
# - "pairs" is 1 for each pair of tokens that may meet;
# - "keys" is 1 for each real token. It cannot keep sequences apart, so each needs a row of its own.
MaskForm = Literal["bias", "pairs", "keys"]

MIN_ROW_LENGTH = 64  # shorter rows leave more gaps, and longer ones make attention slower
PADDING = -1


def share_rows(lengths: list[int], form: MaskForm) -> tuple[Tensor, Tensor]:
    """Assign sequences to the rows of a padded batch, longest first, each to the first row with room.

    Args:
        lengths: The number of tokens in each sequence.
        form: The kind of attention mask that the model takes.

    Returns:
        The slot of each packed token in the flattened batch, and a [rows, length] tensor with the index of
        the sequence that owns each slot, or `PADDING`.
    """
    capacity = max(*lengths, MIN_ROW_LENGTH)
    row_lengths: list[int] = []
    placements = {}  # the row and the first column of each sequence
    for sequence in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = None
        if form != "keys":
            row = _first_row_with_room(row_lengths, capacity - lengths[sequence])
        if row is None:
            row = len(row_lengths)
            row_lengths.append(0)
        placements[sequence] = (row, row_lengths[row])
        row_lengths[row] += lengths[sequence]

    width = max(row_lengths)
    padded_starts = torch.tensor([row * width + column for _, (row, column) in sorted(placements.items())])
    sizes = torch.tensor(lengths)
    packed_starts = sizes.cumsum(0) - sizes
    sequence_of_token = torch.repeat_interleave(sizes)
    slots = torch.arange(len(sequence_of_token)) + (padded_starts - packed_starts)[sequence_of_token]
    owners = torch.full((len(row_lengths) * width,), PADDING).index_copy(0, slots, sequence_of_token)
    return slots, owners.view(-1, width)


def _first_row_with_room(row_lengths: list[int], max_length: int) -> int | None:
    return next((row for row, length in enumerate(row_lengths) if length <= max_length), None)


def attention_mask(owners: Tensor, form: MaskForm, dtype: torch.dtype) -> Tensor:
    """Build the mask that keeps attention within each sequence, where several share a padded row."""
    if form == "keys":
        return (owners != PADDING).long()

    # Padding attends to padding, so that no row of scores is empty.
    is_same_sequence = owners[:, :, None] == owners[:, None, :]
    if form == "pairs":
        return is_same_sequence.long()
    return torch.where(is_same_sequence, 0.0, -torch.inf)[:, None].to(dtype)
