"""Fitting boosted trees on a row's categories and numbers, in bounded time and memory."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sloth.models.tasks import Task
from sloth.runtime.baselines import Arrays, Trees
from sloth.runtime.baselines.trees import MAX_DEPTH, NUMBER, category_hash
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.boosting import Forest
from sloth.training.baselines.learner import Learner, constant_outputs, rows_by_output, targets_by_output
from sloth.training.baselines.target_encoding import TargetEncoder

NO_CATEGORY = -2  # stands for the categories of a column that is always empty. No cell has this hash
BLANKED_SHARE = 0.25  # of the cells in a second copy of the rows, so that the trees learn to expect gaps
FEW_VALUES = 16  # a column's commonest categories get a feature each. One with more is also target-encoded

ROUNDS = 100
MIN_ROUNDS = 10
LEARNING_RATE = 0.08
MAX_LEARNING_RATE = 0.3
MANY_ROWS = 8000  # from here on, the trees are deeper and take larger steps

# The bounds on the cost.
MAX_CATEGORY_FEATURES = 400  # in all. With many columns, each gets fewer than `FEW_VALUES`
MAX_CELLS = 8_000_000  # rows times features, or times outputs. Of more, evenly spaced rows are taken
MAX_FITTED_CELLS = 30_000_000  # rows times features times outputs. Of more, each output takes a sample
MIN_FITTED_ROWS = 300  # for each output
MAX_TREES = 3000  # with many outputs, each gets fewer rounds


class TreeLearner(Learner):
    """Fits gradient-boosted trees for each output, for a task that has categories or numbers."""

    def suits(self, task: Task) -> bool:
        return super().suits(task) and bool(task.spec.table_fields)

    def fit(
        self, task: Task, rows: Sequence[Texts], labels: Sequence[Label], weights: np.ndarray | None = None
    ) -> Trees:
        trees = Trees(task.spec, _choose_features(task.spec, rows))
        encoded_fields = trees.arrays.pop("encoded_fields")
        field_of_feature = np.concatenate([trees.arrays["fields"], encoded_fields])

        stride = len(rows) * max(len(field_of_feature), task.size) // MAX_CELLS + 1
        rows = rows[::stride]
        targets = targets_by_output(task, labels[::stride])
        if weights is not None:
            weights = weights[::stride]

        plain = trees.plain_features(rows)
        keys = np.empty((len(rows), len(encoded_fields)), dtype=np.int64)
        for column, field in enumerate(encoded_fields):
            keys[:, column] = trees.encoding_keys(rows, field)
        encoder = TargetEncoder(keys, task.size)

        random = np.random.default_rng(0)
        is_blanked = random.random((len(rows), len(task.spec.table_fields))) < BLANKED_SHARE
        most_rows = max(MAX_FITTED_CELLS // (len(field_of_feature) * task.size), MIN_FITTED_ROWS)
        recipe = _recipe(min(len(rows), most_rows), task.size)
        forest = Forest(task, constant_outputs(task, targets, weights), recipe)

        for output, fitted in enumerate(rows_by_output(task, targets, weights)):
            sampled, offset = _sample(task, fitted.targets, most_rows, random)
            indices = np.arange(len(rows))[fitted.rows][sampled]
            encoded, encoded_again = encoder.encode(output, fitted)
            whole = np.hstack([plain[indices], encoded[indices]])
            with_gaps = np.hstack([plain[indices], encoded_again[indices]])
            with_gaps[is_blanked[indices][:, field_of_feature]] = np.nan

            twice = np.tile(sampled, 2)
            sample_weights = None if fitted.weights is None else fitted.weights[twice]
            encoded_indices = plain.shape[1] + task.size * np.arange(len(encoded_fields)) + output
            feature_indices = np.concatenate([np.arange(plain.shape[1]), encoded_indices])
            features = np.concatenate([whole, with_gaps])
            forest.grow(output, features, fitted.targets[twice], sample_weights, offset, feature_indices)

        trees.arrays |= forest.arrays()
        if len(encoded_fields):
            trees.arrays["encoded_fields"] = encoded_fields
            trees.arrays["encoded_keys"] = encoder.keys
            trees.arrays["encodings"] = encoder.encodings
        return trees


def _choose_features(spec: TaskSpec, rows: Sequence[Texts]) -> Arrays:
    """Choose a feature for each number column and each common category, and the columns to encode."""
    schema = spec.schema
    columns = [column for column in schema.columns if column.role == "feature"]
    category_columns = [column for column in columns if column.type != "number"]
    most_categories = min(MAX_CATEGORY_FEATURES // max(len(category_columns), 1) + 1, FEW_VALUES)

    features = []
    encoded_fields = []
    for index, column in enumerate(columns):
        counts = Counter(schema.values(rows, column.name))
        del counts[""]
        repeats = 2 * len(counts) <= counts.total()
        if column.type == "number":
            features.append((index, NUMBER))
            may_be_codes = repeats and all(float(value).is_integer() for value in counts)
            if may_be_codes and len(counts) > FEW_VALUES:
                encoded_fields.append(index)
            continue

        hash_counts: Counter[int] = Counter()
        for value, count in counts.items():
            hash_counts[category_hash(str(value))] += count
        commonest = [category for category, _ in hash_counts.most_common(most_categories)]
        features += [(index, category) for category in commonest or [NO_CATEGORY]]
        if len(hash_counts) > most_categories:
            encoded_fields.append(index)

    fields, categories = np.array(features, dtype=np.int64).T.copy()
    return {"fields": fields, "categories": categories, "encoded_fields": np.array(encoded_fields, np.int64)}


def _recipe(row_count: int, output_count: int) -> dict[str, Any]:
    """Choose scikit-learn's arguments. Few rows get shallow trees and small steps, which overfit less."""
    rounds = min(max(MAX_TREES // output_count, MIN_ROUNDS), ROUNDS)
    learning_rate = LEARNING_RATE * ROUNDS / rounds
    depth = 4
    if row_count >= MANY_ROWS:
        learning_rate *= math.sqrt(row_count / MANY_ROWS)
        depth = MAX_DEPTH
    return {
        "max_iter": rounds,
        "max_depth": depth,
        "learning_rate": min(learning_rate, MAX_LEARNING_RATE),
        "l2_regularization": 10,
        "max_features": 0.3,
    }


def _sample(
    task: Task, targets: np.ndarray, most_rows: int, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Sample the rows for one output. Where its class is rare, only rows without the class are dropped.

    Returns:
        The indices of the rows, and what to add to the log-odds so that they are those of all rows.
    """
    if len(targets) <= most_rows:
        return np.arange(len(targets)), 0.0
    shuffled = random.permutation(len(targets))
    if not task.has_classes or targets.min() == targets.max():
        return shuffled[:most_rows], 0.0

    positives = shuffled[targets[shuffled]]
    negatives = shuffled[~targets[shuffled]]
    kept_positives = positives[: max(most_rows // 2, most_rows - len(negatives))]
    kept_negatives = negatives[: most_rows - len(kept_positives)]
    offset = math.log(len(positives) / len(negatives)) - math.log(len(kept_positives) / len(kept_negatives))
    return np.concatenate([kept_positives, kept_negatives]), offset
