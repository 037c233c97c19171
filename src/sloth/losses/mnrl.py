"""Multiple negatives ranking loss, or MNRL (Henderson et al., 2017), as an auxiliary loss on pairs."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sloth.data.examples import Dataset, plain
from sloth.errors import SlothError
from sloth.losses.in_batch import CROSS_ENCODER_NEGATIVES, on_device_of, sample_negatives, softmax_loss
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder
from sloth.models.heads import CosineHead
from sloth.models.tasks import Task

NOT_POSITIVE = -1


class MultipleNegativesRanking(Term):
    """A contrastive loss in which each matching pair must outscore the mismatched pairs of its batch.

    For the batch's matching pairs (aᵢ, bᵢ), the loss is the cross-entropy of picking bᵢ for aᵢ from among
    all the bⱼ. Pairs that are known duplicates of each other are never used as each other's negatives.
    It applies to tasks of pairs with two classes, such as Quora's.

    Args:
        negatives: How many negatives each pair gets, or "all". The default is all for a siamese model, and
            three for a cross-encoder, which pays a forward pass for each.
        scale: What the scores are multiplied by. The default is 20 for cosines, and 1 for logits.
        positives_only: Whether to drop the non-matching pairs from the training data.
    """

    @validate_call
    def __init__(
        self,
        *,
        negatives: PositiveInt | Literal["all"] | None = None,
        scale: PositiveFloat | None = None,
        positives_only: bool = False,
    ) -> None:
        super().__init__()
        self.negatives = negatives
        self.scale = scale
        self.positives_only = positives_only
        self.groups: dict[str, np.ndarray] = {}  # for each data set, the result of `duplicate_groups`

    def applies_to(self, task: Task) -> bool:
        """Return whether the task has pairs, and a label that says that they match."""
        return task.label_kind.match_label is not None

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Find the known duplicates in each data set, and drop its non-matching pairs if asked to."""
        if all(task.has_queries for task in encoder.tasks.values()):
            raise SlothError(
                "A ranking is trained by MNRL already. Leave aux=mnrl out, and see the ranking keys."
            )
        if not any(self.applies_to(task) for task in encoder.tasks.values()):
            raise SlothError(
                "MNRL ranks matching pairs above others, so it needs a task with pairs and two classes, "
                f"such as dataset=quora. This run has only {', '.join(encoder.tasks)}."
            )

        prepared = []
        for dataset in datasets:
            if self.applies_to(encoder.tasks[dataset.task.name]):
                if self.positives_only:
                    _check_head_will_learn(encoder, dataset.task.name)
                    dataset = replace(dataset, train=dataset.train.take(_positive_rows(dataset)))
                pairs = [tuple(map(plain, row)) for row in dataset.train.texts]
                self.groups[dataset.name] = duplicate_groups(pairs, _positive_rows(dataset))
            prepared.append(dataset)
        return prepared

    def forward(self, step: Step) -> Tensor:
        """Compute the loss over the batch's matching pairs."""
        groups = self._batch_groups(step)
        rows = np.flatnonzero(groups != NOT_POSITIVE)
        is_negative = groups[rows, None] != groups[None, rows]  # [positives, positives]
        if not is_negative.any():
            return 0 * step.outputs.sum()  # no loss, but still a graph for the backward pass

        negatives = self.negatives
        if negatives is None:
            negatives = "all" if step.layout.is_siamese else CROSS_ENCODER_NEGATIVES
        if negatives != "all":
            is_negative = sample_negatives(is_negative, negatives)

        # Score each first text against its own partner, on the diagonal, and against its negatives.
        firsts, seconds = np.nonzero(is_negative | np.eye(len(rows), dtype=bool))
        pair_scores = step.encoder.score_pairs(
            step.batch, step.vectors, rows[firsts].tolist(), rows[seconds].tolist()
        )
        scores = pair_scores.new_full(is_negative.shape, -torch.inf)
        scores[on_device_of(scores, firsts), on_device_of(scores, seconds)] = pair_scores
        return softmax_loss(step, scores, rows.tolist(), range(len(rows)), self.scale)

    def _batch_groups(self, step: Step) -> np.ndarray:
        batch = step.batch
        if batch.dataset:
            return self.groups[batch.dataset][list(batch.examples)]

        # With a user's own loader, only the batch can show which texts are duplicates.
        match_label = step.task.label_kind.match_label
        positive_rows = [row for row, label in enumerate(batch.labels) if label == match_label]
        pairs = [[ids.tobytes() for ids in row] for row in batch.rows]
        return duplicate_groups(pairs, positive_rows)


def duplicate_groups(pairs: Sequence[Sequence[Hashable]], positive_rows: list[int]) -> np.ndarray:
    """Number the matching pairs so that those linked by a chain of shared texts get the same number.

    Args:
        pairs: A key for each of the two texts of every row.
        positive_rows: The indices of the rows whose texts match.

    Returns:
        A number for each row, which is `NOT_POSITIVE` for a row that does not match.
    """
    nodes: dict[Hashable, int] = {}
    ends = [nodes.setdefault(text, len(nodes)) for row in positive_rows for text in pairs[row]]
    firsts, seconds = np.array(ends, dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(firsts)), (firsts, seconds)), shape=(len(nodes), len(nodes)))
    _, component_of_node = connected_components(graph, directed=False)

    groups = np.full(len(pairs), NOT_POSITIVE)
    groups[positive_rows] = component_of_node[firsts]
    return groups


def _positive_rows(dataset: Dataset) -> list[int]:
    match_label = dataset.task.classes[1]
    rows = [row for row, label in enumerate(dataset.train.labels or []) if label == match_label]
    if not rows:
        raise SlothError(
            f"MNRL needs matching pairs, and no train row of {dataset.name} has the label {match_label}."
        )
    return rows


def _check_head_will_learn(encoder: Encoder, task: str) -> None:
    if encoder.layouts[task].is_siamese and not isinstance(encoder.head(task), CosineHead):
        raise SlothError(
            "On positive pairs alone, MNRL trains a siamese model's cosine but never its classifier. "
            "Add head.pair=cosine."
        )
