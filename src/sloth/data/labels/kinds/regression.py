"""Labels that are numbers: scores on a scale, or grades of relevance."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sloth.data.collection import NEGATIVE, grades_of
from sloth.data.examples import Examples
from sloth.data.labels.classes import check_varies, nothing_to_learn
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.kinds.base import LabelKind
from sloth.data.labels.numbers import read_scores
from sloth.data.scores import QUERY_METRICS
from sloth.data.tables import count_of
from sloth.errors import SlothError
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

CONFLICT_GAP = 0.2  # two scores of one row conflict if they differ by more than this share of the scale


class RegressionLabels(LabelKind):
    """A score for each row. The scale runs from the lowest to the highest score in the train file."""

    metric_names: ClassVar[tuple[str, ...]] = ("pearson", "spearman")

    @classmethod
    def infer_spec(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        check_varies(column)
        scores = sorted(set(read_scores(column).values()))
        if len(scores) < 2:
            raise nothing_to_learn(column, scores)
        return replace(spec, low=scores[0], high=scores[-1])

    def read_column(self, column: LabelColumn) -> list[Label | None]:
        low = self.spec.low
        high = self.spec.high
        score_of_text = read_scores(column, (low, high))
        outside = sum(rows for text, rows in column.counts.items() if not low <= score_of_text[text] <= high)
        if self.spec.activation != "identity" and outside > column.counts.total() / 2:
            column.table.doubt(
                f"found {count_of(outside, 'score')} outside the model's scale of {low:g} to {high:g}"
            )
        return [score_of_text.get(text) for text in column.texts]

    def read_label(self, label: Any) -> Label:
        low = self.spec.low
        high = self.spec.high
        slack = 1e-6 * (high - low)  # for scores that were float32
        is_number = isinstance(label, int | float) and math.isfinite(label)
        if not (is_number and low - slack <= label <= high + slack):
            raise SlothError(
                f"The label {label!r} is not a score from {low:g} to {high:g}, "
                f"the low and high of {self.spec.name}."
            )
        return label

    def y_true(self, labels: Sequence[Label]) -> np.ndarray:
        return np.array(labels, dtype=np.float64)

    def conflict(self, labels: Sequence[Any]) -> bool:
        return max(labels) - min(labels) > CONFLICT_GAP * (self.spec.high - self.spec.low)

    def summary(self) -> str:
        return f"{self.spec.kind} ({self.spec.low:g} to {self.spec.high:g})"


class RankingLabels(RegressionLabels):
    """A grade for each pair of a query and a document. A grade above 0 means that the document is relevant.

    One row of a table may hold several such pairs: see `sloth.data.columns.ranking_tables`.
    """

    has_queries = True
    default_text_columns = ("query", "document")
    metric_names = QUERY_METRICS

    def __init__(self, spec: TaskSpec) -> None:
        # A relevance score has no ends, so the spec gets the scale that leaves a head's output unchanged.
        super().__init__(replace(spec, low=0.0, high=TOP_SCORE, activation="identity"))

    @classmethod
    def requirements(cls, spec: TaskSpec) -> dict[str, bool]:
        return {"a query and a document as its text_columns": spec.is_pair} | super().requirements(spec)

    def read_label(self, label: Any) -> Label:
        if label is None:  # a pair without a grade is a query with its answer
            return 1
        if not (isinstance(label, int | float) and label >= NEGATIVE and label % 1 == 0):
            raise SlothError(
                f"The label {label!r} is no grade: 0 for irrelevant, or a whole number above it."
            )
        return int(label)

    def read_labels(self, labels: Sequence[Any]) -> list[Label]:
        return [self.read_label(label) for label in labels]

    def conflict(self, labels: Sequence[Label]) -> bool:
        return len(set(labels)) > 1

    def summary(self) -> str:
        query, document = self.spec.text_columns
        return f"ranking (each {query} is a query, and each {document} a document)"

    @staticmethod
    def scored_unit(row: Texts) -> Texts:
        return row[:1]

    def can_score(self, examples: Examples) -> bool:
        return any(grade > 0 for grade in grades_of(examples))
