"""Several fitted baselines as one part of a blend, which is how an update keeps those of an earlier model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from ..rows import Texts, cells_of
from ..task_spec import TaskSpec
from .baseline import Arrays, Baseline, Majority, arrays_under
from .ngrams import Ngrams
from .similarities import SimilarityTrees
from .trees import Trees

EARLIER = "earlier"  # its name among the parts of a blend


class Combined(Baseline):
    """A weighted sum of baselines, whose classes may since have been reordered, merged or added to.

    One of its parts may be a `Combined` in turn, from the update before. Its arrays are:

    - `NAME/KEY`: the arrays of each part.
    - `NAME.weights`: [2, outputs] the part's weights in a row with categories or numbers, and in one without.
    - `field_count`: how many of the task's first `table_fields` count as such.
    - `class_indices` and `class_count`: the new index of each class of the sum, and the number of new
      classes. Both are absent where the classes stay as they are.
    - `bias`: [outputs] what is added last.
    """

    @classmethod
    def of(
        cls,
        task: TaskSpec,
        parts: Mapping[str, Baseline],
        weights: Mapping[str, np.ndarray],
        bias: np.ndarray,
        field_count: int = 0,
        class_indices: Sequence[int] = (),
    ) -> Self:
        """Combine fitted baselines.

        Args:
            task: The task that the combination answers.
            parts: The baselines, by their names in a blend.
            weights: Each one's weights, as [2, 1] or [2, outputs].
            bias: [outputs] what to add to the outputs.
            field_count: How many of the task's `table_fields` decide between the two rows of weights.
            class_indices: The task's index of each class of the parts. Empty if they have the task's own.

        Returns:
            A baseline that holds a copy of every part's arrays.
        """
        arrays: Arrays = {"bias": bias, "field_count": np.array([field_count])}
        if class_indices:
            arrays["class_indices"] = np.array(class_indices)
            arrays["class_count"] = np.array([len(task.classes)])
        for name, part in parts.items():
            arrays[f"{name}.weights"] = np.ascontiguousarray(weights[name])
            arrays |= {f"{name}/{key}": array for key, array in part.arrays.items()}
        return cls(task, arrays)

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        fields = self.task.table_fields[: self.arrays["field_count"][0]]
        weight_rows = np.array([cells_of(row).keys().isdisjoint(fields) for row in rows], dtype=int)

        total = np.zeros((len(rows), 1))
        for name, part in self._parts.items():
            total = total + self.arrays[f"{name}.weights"][weight_rows] * part.outputs(rows)
        if "class_indices" in self.arrays:
            total = self._in_new_classes(total)
        return total + self.arrays["bias"]

    @cached_property
    def _parts(self) -> dict[str, Baseline]:
        parts = {}
        for name, baseline_class in BASELINES.items():
            arrays = arrays_under(f"{name}/", self.arrays)
            if arrays:
                parts[name] = baseline_class(self.task, arrays)
        return parts

    def _in_new_classes(self, logits: np.ndarray) -> np.ndarray:
        """Move each class's logit to its new index. Merged classes add their odds, and a new one gets 0."""
        class_indices = self.arrays["class_indices"]
        if logits.shape[1] < len(class_indices):  # two classes share one logit
            logits = np.hstack([-logits, logits]) / 2

        moved = np.zeros((len(logits), self.arrays["class_count"][0]))
        for index in np.unique(class_indices):
            moved[:, index] = np.logaddexp.reduce(logits[:, class_indices == index], axis=1)
        if len(self.arrays["bias"]) < moved.shape[1]:
            return moved[:, 1:] - moved[:, :1]
        return moved


# Every kind of baseline, under the name that a blend stores for it.
BASELINES: dict[str, type[Baseline]] = {
    "majority": Majority,
    "ngrams": Ngrams,
    "trees": Trees,
    "similarities": SimilarityTrees,
    EARLIER: Combined,
}
