"""Exact nearest neighbours among many vectors, in bounded memory."""

import torch
from torch import Tensor

from sloth.models.similarity import compare
from sloth.models.threads import within_quota

BLOCK = 2048  # rows and columns of the similarity matrix held at a time
GROUP = 16


@within_quota()
def top_k(
    queries: Tensor, vectors: Tensor, count: int, *, are_the_same: bool = False, similarity: str = "dot"
) -> tuple[Tensor, Tensor]:
    """Each query's `count` highest similarities with `vectors`, best first, and which those are.

    If they `are_the_same`, a vector does not find itself.
    """
    count = min(count, len(vectors) - are_the_same)
    rows, columns, found = max(BLOCK // 4, 1), BLOCK * 4, []  # with fewer rows, the products are slow
    for top in range(0, len(queries), rows):
        own = queries[top : top + rows]
        best, places = own.new_empty(len(own), 0), torch.empty(len(own), 0, dtype=torch.int64)
        for left in range(0, len(vectors) if count else 0, columns):
            block = compare(similarity, own, vectors[left : left + columns])
            if are_the_same:
                block.diagonal(top - left).fill_(-torch.inf)
            at = _contenders(block, count)
            best = torch.cat([best, block.gather(1, at)], 1)
            best, kept = best.topk(min(count, best.shape[1]))
            places = torch.cat([places, at + left], 1).gather(1, kept)
        found.append((best, places))
    return torch.cat([best for best, _ in found]), torch.cat([places for _, places in found])


def _contenders(block: Tensor, count: int) -> Tensor:
    """The columns that may hold each row's best: those of its best groups. A maximum is cheaper than topk."""
    columns, groups = torch.arange(block.shape[1]), block.shape[1] // GROUP
    if groups <= 2 * count:
        return columns.expand_as(block)
    leaders = block[:, : groups * GROUP].unflatten(1, (GROUP, groups)).amax(1).topk(count, sorted=False)[1]
    members = (leaders[:, :, None] + groups * torch.arange(GROUP)).flatten(1)
    return torch.cat([members, columns[groups * GROUP :].expand(len(block), -1)], 1)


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
            rows = (block.amax(1) > floor).nonzero()[:, 0]  # once the list is full, they are few
            values, cells = block[rows].flatten().topk(min(count, len(rows) * block.shape[1]))
            values, cells = values[values > floor], cells[values > floor]
            found = torch.stack([top + rows[cells // block.shape[1]], left + cells % block.shape[1]], dim=1)
            best, kept = torch.cat([best, values]).topk(min(count, len(best) + len(values)))
            places = torch.cat([places, found])[kept]
    return best, places
