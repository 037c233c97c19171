"""Exact nearest neighbours among many vectors, in bounded memory."""

import torch
from torch import Tensor

from sloth.nn.similarity import compare
from sloth.nn.threads import within_quota

BLOCK = 2048  # rows and columns of the similarity matrix held at a time


@within_quota()
def top_k(
    queries: Tensor, vectors: Tensor, count: int, *, are_the_same: bool = False, similarity: str = "dot"
) -> tuple[Tensor, Tensor]:
    """Each query's `count` highest similarities with `vectors`, best first, and which those are.

    If they `are_the_same`, a vector does not find itself.
    """
    count = min(count, len(vectors) - are_the_same)
    found = []
    for top in range(0, len(queries), BLOCK):
        own = queries[top : top + BLOCK]
        best = own.new_full((len(own), count), -torch.inf)
        places = torch.zeros_like(best, dtype=torch.int64)
        for left in range(0, len(vectors) if count else 0, BLOCK):
            block = compare(similarity, own, vectors[left : left + BLOCK])
            if are_the_same and left == top:
                block.fill_diagonal_(-torch.inf)
            rows = _can_enter(block, best[:, -1])
            values, columns = block[rows].topk(min(count, block.shape[1]), sorted=False)
            best[rows], kept = torch.cat([best[rows], values], 1).topk(count)
            places[rows] = torch.cat([places[rows], columns + left], 1).gather(1, kept)
        found.append((best, places))
    return torch.cat([best for best, _ in found]), torch.cat([places for _, places in found])


def nearest(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return top_k(vectors, vectors, count, are_the_same=True)


@within_quota()
def closest_pairs(vectors: Tensor, count: int, others: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The `count` largest dot products of two different vectors, best first, and their places [count, 2].

    With `others`, the second of each pair is one of those.
    """
    best, places = vectors.new_empty(0), vectors.new_empty(0, 2, dtype=torch.int64)
    seconds = vectors if others is None else others
    for top in range(0, len(vectors) if count else 0, BLOCK):
        for left in range(top if others is None else 0, len(seconds), BLOCK):
            block = vectors[top : top + BLOCK] @ seconds[left : left + BLOCK].T
            if others is None and left == top:  # each pair once
                block.masked_fill_(torch.ones_like(block, dtype=torch.bool).tril_(), -torch.inf)
            floor = best[-1].item() if len(best) == count else -torch.inf
            rows = _can_enter(block, floor)
            values, cells = block[rows].flatten().topk(min(count, len(rows) * block.shape[1]))
            values, cells = values[values > floor], cells[values > floor]
            found = torch.stack([top + rows[cells // block.shape[1]], left + cells % block.shape[1]], dim=1)
            best, kept = torch.cat([best, values]).topk(min(count, len(best) + len(values)))
            places = torch.cat([places, found])[kept]
    return best, places


def _can_enter(block: Tensor, floor: Tensor | float) -> Tensor:
    """Once a list is full, few rows of a block can still enter it, and only those are searched."""
    return (block.amax(1) > floor).nonzero()[:, 0]
