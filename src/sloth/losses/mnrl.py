"""Multiple negatives ranking loss (Henderson et al., 2017)."""

from collections.abc import Sequence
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
from sloth.losses.ranking import CROSS_NEGATIVES, Key, at_most, beside, preferring
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder
from sloth.models.heads import CosineHead
from sloth.models.tasks import Task

NOT_POSITIVE = -1


class MultipleNegativesRanking(Term):
    """Each positive pair's first text must prefer its own partner to those of the batch's other positives."""

    @validate_call
    def __init__(
        self,
        *,
        negatives: PositiveInt | Literal["all"] | None = None,
        scale: PositiveFloat | None = None,
        positives_only: bool = False,
    ) -> None:
        super().__init__()
        self.negatives, self.scale, self.positives_only = negatives, scale, positives_only
        self.groups: dict[str, np.ndarray] = {}

    def applies_to(self, task: Task) -> bool:
        return task.label_kind.match_label is not None

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        prepared = []
        for dataset in datasets:
            spec = dataset.task
            if self.applies_to(encoder.tasks[spec.name]):
                if self.positives_only:
                    _check_head_will_learn(encoder, spec.name)
                    dataset = replace(dataset, train=dataset.train.take(_positives(dataset)))
                texts = [tuple(map(plain, row)) for row in dataset.train.texts]
                self.groups[dataset.name] = duplicate_groups(texts, _positives(dataset))
            prepared.append(dataset)
        if all(task.has_queries for task in encoder.tasks.values()):
            raise SlothError(
                "A ranking is trained by MNRL already. Leave aux=mnrl out, and see the ranking keys."
            )
        if not any(map(self.applies_to, encoder.tasks.values())):
            raise SlothError(
                "MNRL ranks matching pairs above others, so it needs a task with pairs and two classes, "
                f"such as dataset=quora. This run has only {', '.join(encoder.tasks)}."
            )
        return prepared

    def forward(self, step: Step) -> Tensor:
        groups = self._groups_of(step)
        rows = np.flatnonzero(groups != NOT_POSITIVE)
        is_negative = groups[rows, None] != groups[None, rows]
        if not is_negative.any():
            return 0 * step.outputs.sum()  # no loss, but still a graph to run backward through
        negatives = self.negatives or ("all" if step.layout.is_siamese else CROSS_NEGATIVES)
        if negatives != "all":
            is_negative = at_most(is_negative, negatives)

        anchors, candidates = np.nonzero(is_negative | np.eye(len(rows), dtype=bool))
        scores = step.encoder.score_pairs(
            step.batch, step.vectors, rows[anchors].tolist(), rows[candidates].tolist()
        )
        grid = scores.new_full(is_negative.shape, -torch.inf)
        grid[beside(grid, anchors), beside(grid, candidates)] = scores
        return preferring(step, grid, range(len(rows)), self.scale)

    def _groups_of(self, step: Step) -> np.ndarray:
        batch = step.batch
        if batch.dataset:
            return self.groups[batch.dataset][list(batch.examples)]
        # A user's own loader: only the batch can show which texts are duplicates.
        positives = [
            row for row, label in enumerate(batch.labels) if label == step.task.label_kind.match_label
        ]
        return duplicate_groups([[text.tobytes() for text in row] for row in batch.rows], positives)


def duplicate_groups(pairs: Sequence[Sequence[Key]], positives: list[int]) -> np.ndarray:
    """A number for each positive pair, the same for pairs that a chain of known duplicates connects."""
    nodes: dict[Key, int] = {}
    ends = [nodes.setdefault(text, len(nodes)) for row in positives for text in pairs[row]]
    first, second = np.array(ends, dtype=np.int64).reshape(-1, 2).T
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(nodes), len(nodes)))
    groups = np.full(len(pairs), NOT_POSITIVE)
    groups[positives] = connected_components(links, directed=False)[1][first]
    return groups


def _positives(dataset: Dataset) -> list[int]:
    match = dataset.task.classes[1]
    rows = [row for row, label in enumerate(dataset.train.labels or []) if label == match]
    if not rows:
        raise SlothError(
            f"MNRL needs matching pairs, and no train row of {dataset.name} has the label {match}."
        )
    return rows


def _check_head_will_learn(encoder: Encoder, task: str) -> None:
    if encoder.layouts[task].is_siamese and not isinstance(encoder.head(task), CosineHead):
        raise SlothError(
            "On positive pairs alone, MNRL trains a siamese model's cosine but never its classifier. "
            "Add head.pair=cosine."
        )
