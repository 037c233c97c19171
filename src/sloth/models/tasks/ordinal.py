"""One of several ordered classes, such as one to five stars. Each is one step from the next."""

import math
from typing import ClassVar

import numpy as np

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import read_numbers
from sloth.data.tables import cell_text
from sloth.errors import setting
from sloth.models.tasks.classification import Classification
from sloth.models.tasks.late import Tensor, torch
from sloth.runtime.task_spec import TaskSpec

ORDER_WEIGHT = 4.0  # of the ranked probability score, beside cross-entropy


def quadratic_kappa(truth: np.ndarray, choices: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    """Unlike scikit-learn's by default, it counts a step for a class that these rows lack too."""

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=sample_weight))

    by_chance = mean(truth**2) + mean(choices**2) - 2 * mean(truth) * mean(choices)
    return 1 - mean((truth - choices) ** 2) / by_chance if by_chance > 0 else math.nan


class Ordinal(Classification):
    """A logit for each class, under a loss that grows with a mistake's distance."""

    metric_names = ("quadratic_kappa", *Classification.metric_names)
    own_metrics: ClassVar = {"quadratic_kappa": quadratic_kappa}

    @classmethod
    def pose(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        """Words are refused, since the alphabet's order is seldom theirs."""
        numbers = read_numbers(column)
        for text in column.counts:
            if text not in numbers:
                raise column.refuse(
                    text,
                    "is not a number, so its place in the order is unknown. Write the labels as numbers, "
                    f"such as 1, 2 and 3, or pass {setting('kind', 'multiclass')}. "
                    f"If it means no label, pass {setting('missing', [text])}.",
                )
        return super().pose(spec, column)

    def summary(self) -> str:
        return f"{self.spec.kind} (in the order {self.listed(cell_text)})"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Adds the ranked probability score: the squared error of P(class <= k), summed over k."""
        is_at_most = targets[:, None] <= torch.arange(self.size, device=targets.device)
        errors = (self.as_drawn(outputs).softmax(-1).cumsum(-1) - is_at_most.float()).square().sum(-1)
        if (weights := self.weights_on(outputs.device)) is not None:
            errors = errors * weights[targets]
        return super().loss(outputs, targets) + ORDER_WEIGHT * errors.mean()
