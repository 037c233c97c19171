"""Boosted trees on a row's categories and numbers."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from sloth.data.columns.fields import MAX_CATEGORIES
from sloth.data.tables.names import folded
from sloth.models.tasks import Task
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.schema import category_key
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.baseline import Arrays, Baseline, constant, target_columns

NUMBER = -1  # in place of a category's hash
NO_CATEGORY = -2  # of a column that is empty in every row. No cell has this hash
BLANKED = 0.25  # the share of cells that are emptied in a copy of the rows, so that the trees expect gaps
ROUNDS, DEPTH = 80, 4
MOST_WORK = 2_000_000  # rows times outputs. Of more rows, an even spread is taken
NODES = ("feature_idx", "num_threshold", "missing_go_to_left", "left", "right", "is_leaf", "value")
ROWS_AT_ONCE = 256


class Trees(Baseline):
    @classmethod
    def suits(cls, task: Task) -> bool:
        return super().suits(task) and bool(task.spec.table_fields)

    @classmethod
    def fit(cls, task: Task, rows: Sequence[Texts], labels: Sequence[Label]) -> Self:
        stride = len(rows) * task.size // MOST_WORK + 1
        rows, labels = rows[::stride], labels[::stride]
        fitted = cls(task, _choose_features(task.spec, rows))
        features, fields = fitted._features(rows), fitted.arrays["fields"]
        is_blank = np.random.default_rng(0).random((len(rows), len(task.spec.table_fields))) < BLANKED
        features = np.concatenate([features, np.where(is_blank[:, fields], np.nan, features)])
        fitted.arrays |= _grow(task, features, np.tile(target_columns(task, labels), 2))
        return fitted

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        parts = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
        return np.concatenate([self.walk(self._features(part)) for part in parts])

    def walk(self, features: np.ndarray) -> np.ndarray:
        """Every row down every tree, a level at a time."""
        feature, threshold, gaps_go_left, left, right, is_leaf, value = (self.arrays[key] for key in NODES)
        roots = self.arrays["roots"]
        nodes = np.tile(roots, (len(features), 1))
        for _ in range(DEPTH):
            cells = np.take_along_axis(features, feature[nodes], 1)
            goes_left = np.where(np.isnan(cells), gaps_go_left[nodes], cells <= threshold[nodes])
            nodes = np.where(is_leaf[nodes], nodes, roots + np.where(goes_left, left[nodes], right[nodes]))
        outputs = np.tile(self.arrays["bias"], (len(features), 1))
        np.add.at(outputs.T, self.arrays["outputs"], value[nodes].T)
        return outputs

    def _features(self, rows: Sequence[Texts]) -> np.ndarray:
        """Give each number, and a 0 or 1 for each known category. An empty or unknown value gives NaN."""
        spec = self.task.spec
        schema = spec.schema
        features = np.full((len(rows), len(self.arrays["fields"])), np.nan)
        for index, name in enumerate(spec.table_fields):
            is_own = self.arrays["fields"] == index
            known = self.arrays["categories"][is_own]
            values = schema.values(rows, name)
            if NUMBER in known:
                numbers = [math.nan if value == "" else value for value in values]
                features[:, is_own] = np.array(numbers)[:, None]
            else:
                hashes = {value: _known_hash(str(value), known) for value in set(values)}
                matches = np.array([hashes[value] for value in values])[:, None] == known
                features[:, is_own] = np.where(matches.any(1, keepdims=True), matches, np.nan)
        return features


def _choose_features(spec: TaskSpec, rows: Sequence[Texts]) -> Arrays:
    """Choose one feature for a number column, and one for each common category of any other."""
    schema = spec.schema
    features = []
    for index, column in enumerate(column for column in schema.columns if column.role == "feature"):
        if column.type == "number":
            features.append((index, NUMBER))
            continue
        counts = Counter(_hash(str(value)) for value in schema.values(rows, column.name) if value)
        commonest = [category for category, _ in counts.most_common(MAX_CATEGORIES)]
        features += [(index, category) for category in commonest or [NO_CATEGORY]]
    fields, categories = np.array(features, dtype=np.int64).T.copy()
    return {"fields": fields, "categories": categories}


def _hash(category: str) -> int:
    return zlib.crc32(category_key(category).encode())


def _known_hash(category: str, known: np.ndarray) -> int:
    """Hash a category as the trees know it.

    Those of format 3 told spellings apart by everything but case, and may have learnt the code 3 as `3.0`.
    """
    for spelling in (folded(category), category_key(category), f"{category}.0"):
        hashed = zlib.crc32(spelling.encode())
        if hashed in known:
            return hashed
    return _hash(category)


def _grow(task: Task, features: np.ndarray, columns: np.ndarray) -> Arrays:
    """The nodes of all trees, end to end. scikit-learn has no way to store them but pickle."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if task.has_classes else HistGradientBoostingRegressor
    model = kind(
        max_iter=ROUNDS, max_depth=DEPTH, learning_rate=0.06, l2_regularization=3, early_stopping=False
    )
    features = np.where(np.isnan(features).all(0), 0, features)  # it refuses a column with no value
    bias, trees, outputs = np.array([constant(task, column) for column in columns]), [], []
    for place, column in enumerate(columns):
        if column.min() < column.max():
            model.fit(features, column)
            bias[place] = model._baseline_prediction.item()
            trees += [tree.nodes for (tree,) in model._predictors]
            outputs += [place] * len(model._predictors)
    nodes = {key: np.concatenate([tree[key] for tree in trees] or [np.zeros(0, int)]) for key in NODES}
    roots = np.cumsum([0, *map(len, trees)])[:-1]
    return nodes | {"roots": roots, "outputs": np.array(outputs, dtype=np.int64), "bias": bias}
