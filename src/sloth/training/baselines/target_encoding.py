"""Turning a column with many values into one number for the trees: how high a value's targets are."""

import numpy as np

from sloth.runtime.baselines.trees import EMPTY
from sloth.training.baselines.learner import OutputRows

PRIOR_ROWS = 20  # each value is taken to have so many further rows with an average target
MIN_ROWS = 2  # a value with fewer says too little to be stored
MAX_ENCODINGS = 2_000_000  # values times outputs. The commonest values are kept


class TargetEncoder:
    """Encodes values by their mean target, as CatBoost's ordered statistics do (Prokhorenkova et al., 2018).

    A training row must not see its own target. So the rows are shuffled, and each is encoded by those before
    it. Folds, which scikit-learn's `TargetEncoder` uses, do worse on small tables: a common value then has
    one encoding in each fold, from which the trees work out that fold's targets.

    Args:
        keys: [rows, fields] the training rows' `Trees.encoding_keys`.
        output_count: How many outputs the task has.

    Attributes:
        keys: The sorted keys of the values that are stored.
        encodings: [keys, outputs] their encodings by all rows. `encode` fills in one output at a time.
    """

    def __init__(self, keys: np.ndarray, output_count: int) -> None:
        distinct, counts = np.unique(keys, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: MAX_ENCODINGS // output_count]
        is_stored = (counts[commonest] >= MIN_ROWS) & (distinct[commonest] != EMPTY)
        self.keys = np.sort(distinct[commonest[is_stored]])
        self.encodings = np.zeros((len(self.keys), output_count), dtype=np.float32)
        self._blank = np.where(keys == EMPTY, np.nan, 0.0)

        # The cells with a stored value are grouped by that value, and shuffled within each group.
        rows, fields = np.nonzero(np.isin(keys, self.keys))
        groups = self.keys.searchsorted(keys[rows, fields])
        row_ranks = np.random.default_rng(0).permutation(len(keys))
        order = np.lexsort((row_ranks[rows], groups))
        self._rows = rows[order]
        self._fields = fields[order]
        self._groups = groups[order]
        self._group_starts = self._groups.searchsorted(self._groups)

    def encode(self, output: int, fitted: OutputRows) -> tuple[np.ndarray, np.ndarray]:
        """Encode the training rows for one output, and record the encodings that new rows will get.

        Args:
            output: The output's index.
            fitted: Its targets and their weights.

        Returns:
            Two [rows, fields] encodings: by the rows before each row, and by those after it.
        """
        row_count = len(self._blank)
        rows = np.arange(row_count)[fitted.rows]
        weights = np.ones(len(rows)) if fitted.weights is None else fitted.weights
        residuals = fitted.targets - np.average(fitted.targets, weights=weights)
        *residuals_around, residual_totals = self._sums(np.bincount(rows, weights * residuals, row_count))
        *weights_around, weight_totals = self._sums(np.bincount(rows, weights, row_count))
        self.encodings[:, output] = residual_totals / (weight_totals + PRIOR_ROWS)

        encoded = (self._blank.copy(), self._blank.copy())
        for features, residual, weight in zip(encoded, residuals_around, weights_around, strict=True):
            features[self._rows, self._fields] = residual / (weight + PRIOR_ROWS)
        return encoded

    def _sums(self, by_row: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sum a number over the cells before each cell in its group, over those after it, and over groups."""
        values = by_row[self._rows]
        running = values.cumsum() - values
        before = running - running[self._group_starts]
        totals = np.bincount(self._groups, values, len(self.keys))
        after = totals[self._groups] - before - values
        # Without rounding, the error of subtracting a row's own target would give that target away.
        return before.round(6), after.round(6), totals
