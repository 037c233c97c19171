"""Exact nearest neighbours among many vectors, in bounded memory."""

import torch
from torch import Tensor

from sloth.models.similarity import compare
from sloth.models.threads import within_quota

BLOCK = 2048  # the similarity matrix is computed in blocks of BLOCK x BLOCK cells
GROUP_SIZE = 16  # the columns that `_candidate_columns` rules out with one maximum


@within_quota()
def top_k(
    queries: Tensor, vectors: Tensor, count: int, *, exclude_self: bool = False, similarity: str = "dot"
) -> tuple[Tensor, Tensor]:
    """Find the vectors that are most similar to each query.

    Args:
        queries: [queries, width].
        vectors: [vectors, width].
        count: How many to find for each query. Fewer are returned if there are not so many.
        exclude_self: Whether the queries are the vectors themselves, and none may find itself.
        similarity: How vectors are compared: "cosine" (of unit vectors), "dot", "euclidean" or "manhattan".

    Returns:
        The similarities and the vectors' indices, each [queries, count], best first.
    """
    available = len(vectors) - 1 if exclude_self else len(vectors)
    count = min(count, available)
    if count <= 0:
        return queries.new_empty(len(queries), 0), queries.new_empty(len(queries), 0, dtype=torch.int64)

    # Wide blocks need fewer merges, but with still fewer rows the matrix products would be slow.
    block_rows = max(BLOCK // 4, 1)
    block_columns = BLOCK * 4
    all_scores = []
    all_indices = []
    for top in range(0, len(queries), block_rows):
        batch = queries[top : top + block_rows]
        scores = batch.new_empty(len(batch), 0)
        indices = batch.new_empty(len(batch), 0, dtype=torch.int64)
        for left in range(0, len(vectors), block_columns):
            block = compare(similarity, batch, vectors[left : left + block_columns])
            if exclude_self:
                block.diagonal(top - left).fill_(-torch.inf)
            columns = _candidate_columns(block, count)
            scores = torch.cat([scores, block.gather(1, columns)], 1)
            scores, kept = scores.topk(min(count, scores.shape[1]))
            indices = torch.cat([indices, columns + left], 1).gather(1, kept)
        all_scores.append(scores)
        all_indices.append(indices)
    return torch.cat(all_scores), torch.cat(all_indices)


def _candidate_columns(block: Tensor, count: int) -> Tensor:
    """Narrow each row down to the columns that may hold its `count` highest values.

    A maximum is much cheaper than `topk`. So the columns are put into groups, and only the `count` groups
    with the highest maxima are kept, along with the columns that are left over.
    """
    columns = torch.arange(block.shape[1], device=block.device)
    group_count = block.shape[1] // GROUP_SIZE
    if group_count <= 2 * count:
        return columns.expand_as(block)

    grouped_width = group_count * GROUP_SIZE
    # Group g holds the columns g, g + group_count, g + 2 * group_count and so on.
    maxima = block[:, :grouped_width].unflatten(1, (GROUP_SIZE, group_count)).amax(1)
    best_groups = maxima.topk(count, sorted=False).indices
    members = (best_groups[:, :, None] + group_count * columns[:GROUP_SIZE]).flatten(1)
    left_over = columns[grouped_width:].expand(len(block), -1)
    return torch.cat([members, left_over], 1)


def nearest(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Find each vector's nearest neighbours among the others, by dot product.

    Args:
        vectors: [vectors, width].
        count: How many neighbours to find for each.

    Returns:
        The dot products and the neighbours' indices, each [vectors, count], best first.
    """
    return top_k(vectors, vectors, count, exclude_self=True)


@within_quota()
def closest_pairs(vectors: Tensor, count: int, others: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Find the pairs of vectors with the largest dot products.

    Args:
        vectors: [vectors, width].
        count: How many pairs to find.
        others: Where the second vector of each pair comes from. None pairs two different `vectors`.

    Returns:
        The dot products [count], best first, and the indices of each pair's vectors [count, 2].
    """
    scores = vectors.new_empty(0)
    pairs = vectors.new_empty(0, 2, dtype=torch.int64)
    if count == 0:
        return scores, pairs

    seconds = vectors if others is None else others
    for top in range(0, len(vectors), BLOCK):
        # Within one set of vectors, the upper triangle of the matrix holds each pair once.
        first_column = top if others is None else 0
        for left in range(first_column, len(seconds), BLOCK):
            block = vectors[top : top + BLOCK] @ seconds[left : left + BLOCK].T
            if others is None and left == top:
                block.masked_fill_(torch.ones_like(block, dtype=torch.bool).tril_(), -torch.inf)

            score_to_beat = scores[-1].item() if len(scores) == count else -torch.inf
            block_scores, cells = _largest_cells(block, count, score_to_beat)
            scores = torch.cat([scores, block_scores])
            scores, kept = scores.topk(min(count, len(scores)))
            pairs = torch.cat([pairs, cells + cells.new_tensor([top, left])])[kept]
    return scores, pairs


def _largest_cells(block: Tensor, count: int, score_to_beat: float) -> tuple[Tensor, Tensor]:
    """The values and the (row, column) of up to `count` largest cells that are above `score_to_beat`."""
    width = block.shape[1]
    rows = (block.amax(1) > score_to_beat).nonzero()[:, 0]  # few are left once the list of pairs is full
    values, flat_indices = block[rows].flatten().topk(min(count, len(rows) * width))
    is_better = values > score_to_beat
    flat_indices = flat_indices[is_better]
    return values[is_better], torch.stack([rows[flat_indices // width], flat_indices % width], dim=1)
