"""The closest pairs among many vectors, in bounded memory."""

import torch
from torch import Tensor

BLOCK = 2048  # rows and columns of the similarity matrix held at a time


def nearest(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The dot products with each vector's `count` nearest others, best first, and which those are."""
    count = min(count, len(vectors) - 1)
    found = []
    for top in range(0, len(vectors), BLOCK):
        queries = vectors[top : top + BLOCK]
        best = vectors.new_empty(len(queries), 0)
        places = best.long()
        for left in range(0, len(vectors), BLOCK):
            block = queries @ vectors[left : left + BLOCK].T
            if left == top:
                block.fill_diagonal_(-torch.inf)
            values, columns = block.topk(min(count, block.shape[1]))
            best, kept = torch.cat([best, values], 1).topk(count)
            places = torch.cat([places, columns + left], 1).gather(1, kept)
        found.append((best, places))
    return torch.cat([best for best, _ in found]), torch.cat([places for _, places in found])


def closest_pairs(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest dot products of two different vectors, best first, and their places [count, 2]."""
    best, places = vectors.new_empty(0), vectors.new_empty(0, 2, dtype=torch.int64)
    for top in range(0, len(vectors) if count else 0, BLOCK):
        for left in range(top, len(vectors), BLOCK):
            block = vectors[top : top + BLOCK] @ vectors[left : left + BLOCK].T
            if left == top:  # each pair once
                block.masked_fill_(torch.ones_like(block, dtype=torch.bool).tril_(), -torch.inf)
            # Once the list is full, few rows of a block can still enter it, and only those are searched.
            floor = best[-1].item() if len(best) == count else -torch.inf
            (rows,) = (block.amax(1) > floor).nonzero(as_tuple=True)
            values, cells = block[rows].flatten().topk(min(count, len(rows) * block.shape[1]))
            values, cells = values[values > floor], cells[values > floor]
            found = torch.stack([top + rows[cells // block.shape[1]], left + cells % block.shape[1]], dim=1)
            best, kept = torch.cat([best, values]).topk(min(count, len(best) + len(values)))
            places = torch.cat([places, found])[kept]
    return best, places
