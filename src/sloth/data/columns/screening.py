"""Testing on held-out rows whether a table's further columns help to predict its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sloth.data.columns.roles import Column
from sloth.data.tables import Row, cell_text
from sloth.data.tables.names import folded
from sloth.runtime.cells import as_number
from sloth.runtime.labels import Class, Label, classes_in

MIN_ROWS = 40  # with fewer labelled rows, a useful column cannot be told from luck
MAX_SAMPLE_ROWS = 2000
MAX_TEXT_CHARS = 2000
MIN_NUMERIC_SHARE = 0.8
MIN_Z_SCORE = 2.5  # standard errors by which predictions must correlate with the labels
FLOAT32_LIMIT = 1e30  # scikit-learn's trees work in float32


@dataclass(frozen=True)
class LabelledSample:
    """A random sample of a table's labelled rows, on which its columns are tested.

    Attributes:
        rows: The sampled rows.
        labels: The label of each row.
        classes: The task's classes. Empty if the labels are scores.
    """

    rows: Sequence[Row]
    labels: Sequence[Label]
    classes: Sequence[Class]

    @classmethod
    def draw(
        cls, rows: Sequence[Row], labels: Sequence[Label | None], classes: Sequence[Class]
    ) -> Self | None:
        """Draw a sample, which is the same on every run.

        Args:
            rows: All rows of the table.
            labels: The label of each row, or None where it has none.
            classes: The task's classes. Empty if the labels are scores.

        Returns:
            The sample, or None if too few rows have a label.
        """
        labelled = [(row, label) for row, label in zip(rows, labels, strict=True) if label is not None]
        if len(labelled) < MIN_ROWS:
            return None
        indices = np.random.default_rng(0).permutation(len(labelled))[:MAX_SAMPLE_ROWS]
        sampled_rows, sampled_labels = zip(*(labelled[index] for index in indices), strict=True)
        return cls(sampled_rows, sampled_labels, classes)

    @cached_property
    def targets(self) -> np.ndarray:
        """The labels as a matrix: a column of 0 and 1 for each class, or one column of scores."""
        if not self.classes:
            return np.array(self.labels, dtype=float)[:, None]
        class_indices = {name: index for index, name in enumerate(self.classes)}
        targets = np.zeros((len(self.labels), len(self.classes)))
        for row, label in enumerate(self.labels):
            targets[row, [class_indices[name] for name in classes_in(label)]] = 1
        return targets

    def cells(self, column: Column) -> list[str]:
        """Return the text of a column's cell in each sampled row."""
        return [cell_text(row[column.position]) for row in self.rows]

    def features_help(self, columns: Sequence[Sequence[str]]) -> bool:
        """Test whether columns of categories and numbers together predict the labels better than chance.

        Args:
            columns: For each column, its cell in each sampled row.

        Returns:
            Whether a random forest's out-of-bag predictions correlate with the labels.
        """
        predictions, _ = out_of_bag_predictions(columns, self.targets, min_leaf_rows=5)
        return self._correlates_with_labels(predictions)

    def text_helps(self, cells: Sequence[str]) -> bool:
        """Test whether a column of texts predicts the labels better than chance.

        Args:
            cells: The column's cell in each sampled row.

        Returns:
            Whether ridge regression on character n-grams, fitted on each half of the rows, gives
            predictions for the other half that correlate with the labels.
        """
        return self._correlates_with_labels(self._predict_from_text(cells))

    def variance_explained_by_text(self, cells: Sequence[str]) -> float:
        """Measure how well a column of texts predicts the labels of held-out rows.

        Args:
            cells: The column's cell in each sampled row.

        Returns:
            The squared correlation of the predictions with the labels, from 0 to 1. Unlike R², it does
            not suffer from ridge regression's shrinking of the predictions.
        """
        predictions = self._predict_from_text(cells)
        centred_targets = self.targets - self.targets.mean(0)
        covariance = (predictions * centred_targets).sum()
        if covariance <= 0:
            return 0.0
        return float(covariance**2 / ((predictions**2).sum() * (centred_targets**2).sum()))

    def _predict_from_text(self, cells: Sequence[str]) -> np.ndarray:
        """Predict the centred targets of each half of the rows from the n-grams of the other half."""
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.kernel_ridge import KernelRidge

        predictions = np.zeros_like(self.targets)
        if not any(cells):
            return predictions
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True)
        features = vectorizer.fit_transform(cell[:MAX_TEXT_CHARS] for cell in cells)

        is_even = np.arange(len(cells)) % 2 == 0
        for is_train in (is_even, ~is_even):
            targets = self.targets[is_train]
            model = KernelRidge().fit(features[is_train], targets - targets.mean(0))
            held_out = model.predict(features[~is_train])
            predictions[~is_train] = held_out - held_out.mean(0)
        return predictions

    def _correlates_with_labels(self, predictions: np.ndarray) -> bool:
        centred_predictions = predictions - predictions.mean(0)
        centred_targets = self.targets - self.targets.mean(0)
        products = (centred_predictions * centred_targets).sum(1)
        return bool(products.sum() > MIN_Z_SCORE * np.linalg.norm(products))


def parse_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """Read a column as numbers, if that is what nearly all of its filled cells hold.

    Args:
        cells: The column's cells.

    Returns:
        The numbers, with NaN for any other cell. None if this is no column of numbers.
    """
    numbers = np.array([as_number(cell) for cell in cells], dtype=float)
    filled_count = len([cell for cell in cells if cell])
    if np.isfinite(numbers).sum() < MIN_NUMERIC_SHARE * filled_count:
        return None
    return numbers.clip(-FLOAT32_LIMIT, FLOAT32_LIMIT)


def category_codes(cells: Sequence[str]) -> np.ndarray:
    """Number a column's distinct cells from 0, ignoring case, and return the number of each cell."""
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(folded(cell), len(codes)) for cell in cells], dtype=int)


def out_of_bag_predictions(
    columns: Sequence[Sequence[str]], targets: np.ndarray, min_leaf_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each row's targets with those trees of a random forest that were not fitted on the row.

    Args:
        columns: For each column of categories or numbers, its cells.
        targets: The values to predict, [rows, outputs].
        min_leaf_rows: The fewest rows in a leaf of a tree.

    Returns:
        The predictions, [rows, outputs], and the importance of each column. The importances sum to 1.
    """
    from sklearn.ensemble import RandomForestRegressor

    features = []
    for cells in columns:
        numbers = parse_numbers(cells)
        if numbers is None:
            features.append(category_codes(cells))
        else:
            features.append(numbers)
    forest = RandomForestRegressor(32, min_samples_leaf=min_leaf_rows, oob_score=True, random_state=0)
    forest.fit(np.column_stack(features), targets.squeeze())
    return forest.oob_prediction_.reshape(targets.shape), forest.feature_importances_
