"""A task's dev predictions, as arrays."""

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
from sloth.data.scores import QUERY_METRICS, RANKING_METRICS, Scores, are_right, main_metric
from sloth.files import damage_explained
from sloth.runtime.cells import spell, unescape_cell
from sloth.runtime.labels import LabelSet
from sloth.runtime.rows import Texts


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
    because: np.ndarray | None  # for some of the worst errors
    likeliest: np.ndarray | None
    queries: Queries | None  # of a ranking. A row is then a query, and `predicted` its score, out of 1
    group_ids: list[str | None] | None = None  # rows of one group are resampled together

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
    csv.field_size_limit(2**31 - 1)  # a text may be a whole book
    cure = "Restore it from a copy, or write it again with sloth evaluate -o"
    with damage_explained(path, LookupError, csv.Error, cure=cure):
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *rows = csv.reader(file)
        rows.sort(key=itemgetter(header.index("id")))
        columns = {name: [unescape_cell(row[at]) for row in rows] for at, name in enumerate(header)}
        if len(rows) != scores["rows"]:
            raise ValueError(f"it has {len(rows)} rows, and metrics.json says {scores['rows']}")
        return _parse(columns, task, main_metric(scores))


def _parse(columns: dict[str, list[str]], task: Mapping[str, Any], metric: str) -> Predictions:
    classes = [spell(label) for label in task.get("classes") or ()]
    class_index = {name: index for index, name in enumerate(classes)}
    # The file cannot say, as a set of one label is written as a lone class is.
    has_sets = KINDS.get(task.get("kind", ""), LabelKind).has_sets

    def answers(cells: list[str]) -> np.ndarray:
        if not has_sets:
            return np.array([class_index[cell] if classes else float(cell) for cell in cells])
        marks = np.zeros((len(cells), len(classes)), dtype=bool)
        for row, cell in enumerate(cells):
            marks[row, [class_index[name] for name in LabelSet.names_in(cell)]] = True
        return marks

    def optional(name: str, parse: Callable[[str], Any]) -> np.ndarray | None:
        return np.array(list(map(parse, columns[name]))) if any(columns.get(name, ())) else None

    queries = None
    if metric in QUERY_METRICS:
        values = {name: np.array(columns[name], dtype=float) for name in QUERY_METRICS}
        ranks = np.array([int(rank or 0) for rank in columns["rank"]])
        queries = Queries(values, ranks, columns["label"], columns["prediction"])
    texts = [cells for name, cells in columns.items() if re.fullmatch(r"text\d+", name)]
    swapped = columns.get("swapped_prediction", [])
    return Predictions(
        ids=columns["id"],
        texts=list(zip(*texts, strict=True)),
        classes=classes,
        metric=metric,
        labels=np.ones(len(queries.ranks)) if queries else answers(columns["label"]),
        predicted=queries.values[metric] if queries else answers(columns["prediction"]),
        swapped=answers(swapped) if any(swapped) else None,
        confidence=optional("confidence", float),
        probabilities=optional("probabilities", json.loads),
        seen=optional("seen", lambda cell: cell == "true"),
        truncated=optional("truncated", lambda cell: cell == "true"),
        because=optional("because", str),
        likeliest=optional("likeliest", str),
        queries=queries,
        group_ids=[cell or None for cell in columns.get("group", ())] or None,
    )
