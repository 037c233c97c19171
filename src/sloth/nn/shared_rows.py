"""Sequences side by side in the rows of a rectangle, for a model that takes only rectangles."""

from typing import Literal

import torch
from torch import Tensor

# An attention mask: added to the scores, 1 for each pair of tokens that meet, or 1 for each real token.
# The last cannot keep sequences apart, so each then has a row of its own.
MaskForm = Literal["bias", "pairs", "keys"]
SHORTEST_ROW = 64  # shorter ones leave more gaps, and longer ones make attention dearer
PADDING = -1


def share_rows(lengths: list[int], form: MaskForm) -> tuple[Tensor, Tensor]:
    """The slot of each packed token, and [rows, length] with the sequence that owns each slot."""
    room = max(*lengths, SHORTEST_ROW)
    used: list[int] = []
    places = {}
    for sequence in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        fitting = (
            row for row, taken in enumerate(used) if form != "keys" and taken + lengths[sequence] <= room
        )
        if (row := next(fitting, len(used))) == len(used):
            used.append(0)
        places[sequence] = row, used[row]
        used[row] += lengths[sequence]

    sizes, width = torch.tensor(lengths), max(used)
    starts = torch.tensor(
        [row * width + start for row, start in map(places.__getitem__, range(len(lengths)))]
    )
    sequences = torch.repeat_interleave(sizes)
    slots = torch.arange(len(sequences)) + (starts - sizes.cumsum(0) + sizes)[sequences]
    return slots, torch.full((len(used) * width,), PADDING).index_copy(0, slots, sequences).view(-1, width)


def attention_mask(owners: Tensor, form: MaskForm, dtype: torch.dtype) -> Tensor:
    if form == "keys":
        return (owners != PADDING).long()
    meets = owners[:, :, None] == owners[:, None, :]  # padding meets padding, so no row of scores is empty
    return meets.long() if form == "pairs" else torch.where(meets, 0.0, -torch.inf)[:, None].to(dtype)
