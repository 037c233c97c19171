"""A task's dev predictions, as arrays."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sloth.data.examples import LabelSet, Texts
from sloth.data.scores import QUERY_METRICS, RANKING_METRICS, Scores, are_right, main_metric
from sloth.errors import SlothError
from sloth.tables.cells import spell, unescape_cell


class Queries(NamedTuple):
    values: dict[str, np.ndarray]  # of each metric
    ranks: np.ndarray  # of the first relevant document; 0 if none was found
    relevant: list[str]
    first: list[str]


@dataclass(frozen=True)
class Predictions:
    """Rows in the order of their ids, so that two runs on one dev set line up."""

    ids: list[str]
    texts: list[Texts]
    classes: list[str]  # empty for scores
    metric: str
    labels: np.ndarray  # indices into `classes`, [rows, classes] of marks, or scores on the user's scale
    predicted: np.ndarray
    swapped: np.ndarray | None
    confidence: np.ndarray | None
    probabilities: np.ndarray | None
    seen: np.ndarray | None
    truncated: np.ndarray | None
    queries: Queries | None = None  # of a ranking. A row is then a query, and `predicted` its score, out of 1

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_sets(self) -> bool:
        return self.labels.ndim == 2

    @property
    def is_right(self) -> np.ndarray:
        return are_right(self.labels, self.predicted)

    def shown(self, answer: Any) -> str | float:
        if self.has_sets:
            return str(LabelSet(compress(self.classes, answer)))
        return self.classes[answer] if self.classes else float(answer)

    def answers_for(self, metric: str) -> np.ndarray | None:
        if self.queries:
            return self.queries.values.get(metric)
        return self.probabilities if metric in RANKING_METRICS else self.predicted


def read_predictions(path: Path, task: Mapping[str, Any], scores: Scores) -> Predictions:
    """`task` and `scores` are the task's entries in metrics.json."""
    expected_rows = scores["rows"]
    try:
        columns = _read_columns(path)
        if len(columns["id"]) != expected_rows:
            raise ValueError(f"it has {len(columns['id'])} rows, and metrics.json says {expected_rows}")
        return _parse(columns, task, main_metric(scores))
    except (OSError, ValueError, LookupError, csv.Error) as error:
        raise SlothError(
            f"{path} is damaged ({error}). Restore it from a copy, or write it again with sloth evaluate -o."
        ) from error


def _read_columns(path: Path) -> dict[str, Sequence[str]]:
    csv.field_size_limit(2**31 - 1)  # a text may be a whole book
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    id_column = header.index("id")
    rows.sort(key=lambda row: row[id_column])
    return {name: [row[index] for row in rows] for index, name in enumerate(header)}


def _parse(columns: dict[str, Sequence[str]], task: Mapping[str, Any], metric: str) -> Predictions:
    classes = [spell(label) for label in task.get("classes") or ()]
    class_index = {name: index for index, name in enumerate(classes)}

    queries = _queries(columns) if task.get("kind") == "ranking" else None

    def answers(name: str) -> np.ndarray:
        cells = map(unescape_cell, columns[name])
        if queries:
            return np.ones(len(queries.ranks)) if name == "label" else queries.values[metric]
        if task.get("kind") == "multilabel":
            marks = np.zeros((len(columns[name]), len(classes)), dtype=bool)
            for row, cell in enumerate(cells):
                marks[row, [class_index[part] for part in LabelSet.names_in(cell)]] = True
            return marks
        return np.array([class_index[cell] if classes else float(cell) for cell in cells])

    def has(name: str) -> bool:
        return any(columns.get(name, ()))

    text_columns = [map(unescape_cell, columns[name]) for name in ("text1", "text2") if name in columns]
    return Predictions(
        ids=list(map(unescape_cell, columns["id"])),
        texts=list(zip(*text_columns, strict=True)),
        classes=classes,
        metric=metric,
        labels=answers("label"),
        predicted=answers("prediction"),
        swapped=answers("swapped_prediction") if has("swapped_prediction") else None,
        confidence=np.array(columns["confidence"], dtype=float) if has("confidence") else None,
        probabilities=np.array(list(map(json.loads, columns["probabilities"])))
        if has("probabilities")
        else None,
        seen=np.array(columns["seen"]) == "true" if has("seen") else None,
        truncated=np.array(columns["truncated"]) == "true" if has("truncated") else None,
        queries=queries,
    )


def _queries(columns: dict[str, Sequence[str]]) -> Queries:
    return Queries(
        {name: np.array(columns[name], dtype=float) for name in QUERY_METRICS},
        np.array([int(rank or 0) for rank in columns["rank"]]),
        *(list(map(unescape_cell, columns[name])) for name in ("label", "prediction")),
    )
