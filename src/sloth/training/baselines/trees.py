"""Fitting boosted trees on a row's categories and numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sloth.data.columns.fields import MAX_CATEGORIES
from sloth.models.tasks import Task
from sloth.runtime.baselines import Arrays, Trees
from sloth.runtime.baselines.trees import MAX_DEPTH, NODE_ARRAYS, NUMBER, category_hash
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.learner import Learner, constant_outputs, rows_by_output, targets_by_output

NO_CATEGORY = -2  # stands for the categories of a column that is always empty. No cell has this hash
BLANKED_SHARE = 0.25  # of the cells in a second copy of the rows, so that the trees learn to expect gaps
ROUNDS = 80
MAX_TARGETS = 2_000_000  # rows times outputs. Of a larger training set, evenly spaced rows are taken


class TreeLearner(Learner):
    """Fits gradient-boosted trees for each output, for a task that has categories or numbers."""

    def suits(self, task: Task) -> bool:
        return super().suits(task) and bool(task.spec.table_fields)

    def fit(
        self, task: Task, rows: Sequence[Texts], labels: Sequence[Label], weights: np.ndarray | None = None
    ) -> Trees:
        stride = len(rows) * task.size // MAX_TARGETS + 1
        rows = rows[::stride]
        labels = labels[::stride]

        trees = Trees(task.spec, _choose_features(task.spec, rows))
        features = trees.features(rows)
        is_blanked = np.random.default_rng(0).random((len(rows), len(task.spec.table_fields))) < BLANKED_SHARE
        with_gaps = np.where(is_blanked[:, trees.arrays["fields"]], np.nan, features)
        targets = np.tile(targets_by_output(task, labels), 2)
        if weights is not None:
            weights = np.concatenate([weights[::stride]] * 2)
        trees.arrays |= grow_trees(task, np.concatenate([features, with_gaps]), targets, weights)
        return trees


def _choose_features(spec: TaskSpec, rows: Sequence[Texts]) -> Arrays:
    """Choose one feature for a number column, and one for each common category of any other column."""
    schema = spec.schema
    columns = [column for column in schema.columns if column.role == "feature"]
    features = []
    for index, column in enumerate(columns):
        if column.type == "number":
            features.append((index, NUMBER))
            continue
        counts = Counter(category_hash(str(value)) for value in schema.values(rows, column.name) if value)
        commonest = [category for category, _ in counts.most_common(MAX_CATEGORIES)]
        features += [(index, category) for category in commonest or [NO_CATEGORY]]
    fields, categories = np.array(features, dtype=np.int64).T.copy()
    return {"fields": fields, "categories": categories}


def grow_trees(task: Task, features: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> Arrays:
    """Fit scikit-learn's trees and copy out their nodes, since it has no way to store them but pickle.

    Args:
        task: The task.
        features: [rows, features], with NaN for a missing value.
        targets: The result of `targets_by_output`.
        weights: The result of `label_weights`.

    Returns:
        The nodes and the bias, as `Trees` stores them.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    model_class = HistGradientBoostingClassifier if task.has_classes else HistGradientBoostingRegressor
    model = model_class(
        max_iter=ROUNDS, max_depth=MAX_DEPTH, learning_rate=0.06, l2_regularization=3, early_stopping=False
    )
    features = np.where(np.isnan(features).all(0), 0, features)  # it refuses a column with no value

    bias = constant_outputs(task, targets, weights)
    nodes_by_tree = []
    output_by_tree = []
    for output, (rows, target, sample_weight) in enumerate(rows_by_output(task, targets, weights)):
        if target.min() == target.max():
            continue
        model.fit(features[rows], target, sample_weight=sample_weight)
        bias[output] = model._baseline_prediction.item()
        for (tree,) in model._predictors:
            nodes_by_tree.append(tree.nodes)
            output_by_tree.append(output)

    arrays = {
        "roots": np.cumsum([0, *map(len, nodes_by_tree)])[:-1],
        "outputs": np.array(output_by_tree, dtype=np.int64),
        "bias": bias,
    }
    for name in NODE_ARRAYS:
        arrays[name] = np.concatenate([nodes[name] for nodes in nodes_by_tree] or [np.zeros(0, int)])
    return arrays
