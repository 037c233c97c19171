"""Growing scikit-learn's boosted trees for one output at a time, and storing them as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sloth.models.tasks import Task
from sloth.runtime.baselines import Arrays
from sloth.runtime.baselines.trees import NODE_ARRAYS


class Forest:
    """Collects the trees of a task's outputs. It copies their nodes, since scikit-learn can only pickle them.

    Args:
        task: The task.
        bias: The value of each output that gets no trees, as `constant_outputs` gives it.
        recipe: Arguments for scikit-learn's histogram gradient boosting.
    """

    def __init__(self, task: Task, bias: np.ndarray, recipe: Mapping[str, Any]) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        model_class = HistGradientBoostingClassifier if task.has_classes else HistGradientBoostingRegressor
        self._model = model_class(early_stopping=False, random_state=0, **recipe)
        self._bias = bias
        self._nodes_by_tree: list[np.ndarray] = []
        self._output_by_tree: list[int] = []

    def grow(
        self,
        output: int,
        features: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        offset: float = 0.0,
        feature_indices: np.ndarray | None = None,
    ) -> None:
        """Fit the trees of one output, unless its targets are all the same.

        Args:
            output: The output's index.
            features: [rows, features], with NaN for a missing value.
            targets: Whether each row has the output's class, or its score.
            weights: Each row's weight, or None if they count equally.
            offset: What to add to the trees' outputs.
            feature_indices: Each feature's index in `Trees.features`, if that has further ones.
        """
        if targets.min() == targets.max():
            return
        features = np.where(np.isnan(features).all(0), 0, features)  # it refuses a column with no value
        self._model.fit(features, targets, sample_weight=weights)
        self._bias[output] = self._model._baseline_prediction.item() + offset
        for (tree,) in self._model._predictors:
            nodes = tree.nodes.copy()
            if feature_indices is not None:
                nodes["feature_idx"] = feature_indices[nodes["feature_idx"]]
            self._nodes_by_tree.append(nodes)
            self._output_by_tree.append(output)

    def arrays(self) -> Arrays:
        """Return the nodes and the bias, as `Trees` stores them."""
        trees = self._nodes_by_tree
        arrays = {
            "roots": np.cumsum([0, *map(len, trees)])[:-1],
            "outputs": np.array(self._output_by_tree, dtype=np.int64),
            "bias": self._bias,
        }
        for name in NODE_ARRAYS:
            arrays[name] = np.concatenate([nodes[name] for nodes in trees] or [np.zeros(0, int)])
        return arrays
