"""What the losses with in-batch negatives share: sampling negatives, and the softmax over candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import to_device
from sloth.losses.term import Step

CROSS_ENCODER_NEGATIVES = 3  # few, because a cross-encoder pays a forward pass for each negative
COSINE_SCALE = 20.0  # turns cosines into logits. A cross-encoder's scores are logits already


def softmax_loss(
    step: Step, scores: Tensor, rows: Sequence[int], positives: Sequence[int], scale: float | None
) -> Tensor:
    """Compute the cross-entropy of picking each query's positive from among its candidates.

    Args:
        step: The batch.
        scores: [queries, documents], with minus infinity where a document is no candidate for a query.
        rows: The batch's row of each query and its positive, whose weight the query's loss has.
        positives: The column of each query's positive.
        scale: What the scores are multiplied by. None chooses it by the kind of model.

    Returns:
        The mean loss of a query, or zero if there are no queries.
    """
    if not scale:
        scale = COSINE_SCALE if step.layout.is_siamese else 1.0
    logits = scores * scale
    if len(positives) == 0:
        return logits.sum()  # zero, but with a graph for the backward pass
    targets = on_device_of(logits, positives)
    if step.batch.row_weights is None:
        return F.cross_entropy(logits, targets)
    weights = step.batch.row_weights[on_device_of(logits, rows)]
    return (F.cross_entropy(logits, targets, reduction="none") * weights).mean()


def sample_negatives(is_negative: np.ndarray, count: Any) -> np.ndarray:
    """Keep at most `count` random true entries in each row of a mask. `count` may differ by row."""
    priorities = np.where(is_negative, torch.rand(is_negative.shape).numpy(), np.inf)
    ranks = priorities.argsort(axis=1).argsort(axis=1)
    return is_negative & (ranks < count)


def on_device_of(tensor: Tensor, values: np.ndarray | Sequence[int]) -> Tensor:
    """Convert indices or a mask to a tensor on the same device as `tensor`."""
    if not isinstance(values, np.ndarray):
        values = np.array(values, dtype=np.int64)
    return to_device(torch.from_numpy(np.ascontiguousarray(values)), tensor.device)
