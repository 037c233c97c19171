"""Which documents answer a query. A score means something only beside the query's other scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.collection import NEGATIVE, grades_of, groups_of
from sloth.data.examples import Examples, Label, TaskSpec
from sloth.data.scores import QUERY_METRICS, Calibration
from sloth.data.splitting import group_by
from sloth.errors import SlothError
from sloth.tasks.regression import Regression
from sloth.tasks.task import TOP_SCORE


class Ranking(Regression):
    """It is trained by `losses/mnrl.py`, which sees the whole batch, and scored by query."""

    metric_names = QUERY_METRICS
    start_bias = 0.0
    cosine_scale = 1.0

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(replace(spec, low=0.0, high=TOP_SCORE, activation="identity"))

    def read_label(self, label: Any) -> Label:
        if label is None:
            return 1
        if not (isinstance(label, int | float) and label >= NEGATIVE and label % 1 == 0):
            raise SlothError(
                f"The label {label!r} is no grade: 0 for irrelevant, or a whole number above it."
            )
        return int(label)

    def draws(self, examples: Examples) -> Sequence[tuple[int, Sequence[int]]]:
        grades, found = grades_of(examples), []
        for rows in group_by(groups_of(examples)):
            negatives = [row for row in rows if grades[row] <= 0]
            found += [(row, negatives) for row in rows if grades[row] > 0]
        return found

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of each row alone."""
        return F.binary_cross_entropy_with_logits(outputs[:, 0], (targets > 0).float())

    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """One minus the correlation, since a reranker's logits and a cosine share no scale."""
        ours, theirs = (each[:, 0] - each.mean() for each in (outputs, estimates))
        return 1 - torch.cosine_similarity(ours, theirs, dim=0)

    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        return "a score that is higher the better the second text answers the first"
