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
