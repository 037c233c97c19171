"""Reading a run's file of predictions into arrays."""

import csv
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sloth.data.labels.kinds import KINDS, LabelKind
from sloth.data.metrics import Scorer
from sloth.data.scores import QUERY_METRICS, RANKING_METRICS, Scores, are_right, main_metric
from sloth.files import damage_explained
from sloth.reports import intervals
from sloth.runtime.cells import spell, unescape_cell
from sloth.runtime.labels import LabelSet
from sloth.runtime.rows import Texts, Value

ALL_ROWS = slice(None)


class Queries(NamedTuple):
    """What a ranking task's predictions say about each query.

    Attributes:
        values: Each metric's value for each query.
        ranks: The rank of the first relevant document, or 0 if none was found.
        relevant: A relevant document.
        first: The document that was ranked first.
    """

    values: dict[str, np.ndarray]
    ranks: np.ndarray
    relevant: list[str]
    first: list[str]


@dataclass(frozen=True)
class Predictions:
    """A model's answers on one set of rows, sorted by id so that two runs on the same rows line up.

    In a ranking task a row is a query, its label is 1, and its prediction is its score in the main metric.
    An attribute is None where the file has no such column.

    Attributes:
        ids: The id of each row.
        texts: The text or texts of each row.
        classes: The names of the classes, which is empty if the task predicts scores.
        metric: The task's main metric.
        labels: Indices into `classes`, [rows, classes] booleans, or scores on the user's scale.
        predicted: The model's answers, in the same form.
        swapped: Its answers with each pair's two texts swapped.
        confidence: Its confidence in each answer.
        probabilities: Its probabilities, with shape [rows, classes].
        seen: Whether a text of the row is also in train.
        truncated: Whether the row was cut to `max_length`.
        because: For some of the worst mistakes, the words that decided the answer.
        likeliest: For some of the worst mistakes, the likeliest classes.
        queries: The details of a ranking task.
        group_ids: The group of each row. The rows of one group are resampled together.
        is_binary: Whether F1 and its like are those of the second class, rather than means over the classes.
        fields: Each row's values in the other columns that the model read. An empty cell is None.
    """

    ids: list[str]
    texts: list[Texts]
    classes: list[str]
    metric: str
    labels: np.ndarray
    predicted: np.ndarray
    swapped: np.ndarray | None
    confidence: np.ndarray | None
    probabilities: np.ndarray | None
    seen: np.ndarray | None
    truncated: np.ndarray | None
    because: np.ndarray | None
    likeliest: np.ndarray | None
    queries: Queries | None
    group_ids: list[str | None] | None = None
    is_binary: bool = False
    fields: list[dict[str, Value | None]] | None = None

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.ids)

    @property
    def has_sets(self) -> bool:
        """Whether the task is multi-label, so that an answer is a set of classes."""
        return self.labels.ndim == 2

    @property
    def is_right(self) -> np.ndarray:
        """Whether each row's answer equals its label."""
        return are_right(self.labels, self.predicted)

    def to_label(self, answer: Any) -> str | float:
        """Turn one entry of `labels` or `predicted` into what the user's file would hold."""
        if self.has_sets:
            return str(LabelSet(compress(self.classes, answer)))
        if self.classes:
            return self.classes[answer]
        return float(answer)

    def answers_for(self, metric: str) -> np.ndarray | None:
        """Return the array that a metric is computed from, or None if the file does not hold it."""
        if self.queries:
            return self.queries.values.get(metric)
        if metric in RANKING_METRICS:
            return self.probabilities
        return self.predicted

    def scorer(self, metric: str, rows: np.ndarray | slice = ALL_ROWS) -> Scorer | None:
        """Build the function that computes a metric under any weights of the rows, as the bootstrap needs.

        Args:
            metric: A metric that can be resampled.
            rows: A mask of the rows to score. By default, all are scored.

        Returns:
            The function, or None if the file lacks what the metric is computed from.
        """
        answers = self.answers_for(metric)
        if answers is None:
            return None
        return intervals.scorer(
            metric, self.labels[rows], answers[rows], len(self.classes), is_binary=self.is_binary
        )

    def interval(self, rows: np.ndarray | slice = ALL_ROWS) -> tuple[float, float] | None:
        """Compute the 95% interval of the main metric.

        Args:
            rows: A mask of the rows to score. By default, all are scored.

        Returns:
            Its ends, or None if the score is undefined or cannot be resampled.
        """
        answers = self.answers_for(self.metric)
        if answers is None:
            return None
        group_ids = None
        if self.group_ids:
            group_ids = np.array(self.group_ids, dtype=object)[rows].tolist()
        return intervals.score_interval(
            self.metric,
            self.labels[rows],
            answers[rows],
            len(self.classes),
            group_ids,
            is_binary=self.is_binary,
        )


def read_predictions(path: Path, task: Mapping[str, Any], scores: Scores) -> Predictions:
    """Read a file in a run's `predictions` folder.

    Args:
        path: The file.
        task: The description of its task, from metrics.json.
        scores: The scores on its rows, from metrics.json.

    Raises:
        SlothError: If the file is damaged, or has another number of rows than was scored.
    """
    csv.field_size_limit(2**31 - 1)  # a text may be a whole book
    hint = "Restore it from a copy, or write it again with sloth evaluate -o"
    with damage_explained(path, LookupError, csv.Error, cure=hint):
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *rows = csv.reader(file)
        rows.sort(key=itemgetter(header.index("id")))
        columns = {name: [unescape_cell(row[index]) for row in rows] for index, name in enumerate(header)}
        if len(rows) != scores["rows"]:
            raise ValueError(f"it has {len(rows)} rows, and metrics.json says {scores['rows']}")
        return _parse(columns, task, main_metric(scores))


def _parse(columns: dict[str, list[str]], task: Mapping[str, Any], metric: str) -> Predictions:
    classes = [spell(label) for label in task.get("classes") or ()]
    # The file cannot say whether it has sets, as a set of one label is written just as a lone class is.
    label_kind = KINDS.get(task.get("kind", ""), LabelKind)

    def answers(name: str) -> np.ndarray:
        return _parse_answers(columns[name], classes, label_kind.has_sets)

    def is_filled(name: str) -> bool:
        return any(columns.get(name, ()))

    def optional(name: str, parse: Callable[[str], Any]) -> np.ndarray | None:
        if not is_filled(name):
            return None
        return np.array([parse(cell) for cell in columns[name]])

    queries = None
    if metric in QUERY_METRICS:
        queries = _parse_queries(columns)
        labels = np.ones(len(queries.ranks))
        predicted = queries.values[metric]
    else:
        labels = answers("label")
        predicted = answers("prediction")

    text_columns = [cells for name, cells in columns.items() if re.fullmatch(r"text\d+", name)]
    return Predictions(
        ids=columns["id"],
        texts=list(zip(*text_columns, strict=True)),
        classes=classes,
        is_binary=label_kind.is_binary,
        metric=metric,
        labels=labels,
        predicted=predicted,
        swapped=answers("swapped_prediction") if is_filled("swapped_prediction") else None,
        confidence=optional("confidence", float),
        probabilities=optional("probabilities", json.loads),
        seen=optional("seen", lambda cell: cell == "true"),
        truncated=optional("truncated", lambda cell: cell == "true"),
        because=optional("because", str),
        likeliest=optional("likeliest", str),
        queries=queries,
        group_ids=[cell or None for cell in columns.get("group", ())] or None,
        fields=[json.loads(cell) for cell in columns.get("fields", ())] or None,
    )


def _parse_answers(cells: list[str], classes: list[str], has_sets: bool) -> np.ndarray:
    if not classes:
        return np.array([float(cell) for cell in cells])
    class_indices = {name: index for index, name in enumerate(classes)}
    if not has_sets:
        return np.array([class_indices[cell] for cell in cells])
    multi_hot = np.zeros((len(cells), len(classes)), dtype=bool)
    for row, cell in enumerate(cells):
        multi_hot[row, [class_indices[name] for name in LabelSet.names_in(cell)]] = True
    return multi_hot


def _parse_queries(columns: dict[str, list[str]]) -> Queries:
    values = {name: np.array(columns[name], dtype=float) for name in QUERY_METRICS}
    ranks = np.array([int(rank or 0) for rank in columns["rank"]])
    return Queries(values, ranks, relevant=columns["label"], first=columns["prediction"])
