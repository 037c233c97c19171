"""The metrics, in NumPy, for scoring a model and for resampling its scores alike.

Most are built as a `Scorer`: a function of a weight for each row. A bootstrap resample is a row of weights
that says how often each example was drawn, and the plain score is that of weights which are all 1. A score is
a few weighted sums, so a whole block of resamples costs one matrix product.

`y_true` and `y_pred` are [rows] class indices, [rows, classes] booleans for a multi-label task, or [rows]
scores.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sloth.data.scores import are_right

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Scorer = Callable[[np.ndarray], np.ndarray]  # weights [resamples, rows] -> scores [resamples]


def unweighted(scorer: Scorer, rows: int) -> float:
    """Evaluate a metric that takes row weights, with a weight of 1 for each row."""
    return float(scorer(np.ones((1, rows)))[0])


class ClassCounts(NamedTuple):
    """How often each class is predicted rightly, is the label, and is predicted. Each is [..., classes]."""

    true_positives: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray

    def per_class(self, metric: str) -> np.ndarray:
        """Compute each class's `precision`, `recall` or `f1`. It is 0 where it would be undefined."""
        if metric == "precision":
            total = self.predicted
        elif metric == "recall":
            total = self.actual
        else:
            total = (self.actual + self.predicted) / 2
        return np.divide(self.true_positives, total, out=np.zeros_like(total), where=total > 0)

    def score(self, metric: str, is_binary: bool) -> np.ndarray:
        """Compute one metric over all classes, such as macro F1 or Matthews' correlation.

        Args:
            metric: `precision`, `recall`, `f1`, `macro_f1`, `micro_f1` or `matthews`.
            is_binary: Whether the first three are those of class 1, rather than means over the classes.

        Returns:
            The score, in the shape of the counts without their last axis.
        """
        if metric == "matthews":
            return self._matthews()
        occurrences = self.actual + self.predicted
        if metric == "micro_f1":
            return 2 * self.true_positives.sum(-1) / occurrences.sum(-1).clip(1e-12)
        scores = self.per_class(metric)
        if is_binary and metric != "macro_f1":
            return scores[..., 1]
        # A class that is neither a label nor a prediction is left out of the mean.
        return scores.sum(-1) / (occurrences > 0).sum(-1).clip(1)

    def _matthews(self) -> np.ndarray:
        """Compute Matthews' correlation for any number of classes. It is 0 where either side is constant."""
        rows = self.actual.sum(-1)
        covariance = rows * self.true_positives.sum(-1) - (self.actual * self.predicted).sum(-1)

        def variance(counts: np.ndarray) -> np.ndarray:
            # In this form a constant side gives exactly 0, even under fractional weights.
            return (counts * (counts.sum(-1, keepdims=True) - counts)).sum(-1)

        spread = np.sqrt(variance(self.actual) * variance(self.predicted))
        return (covariance / np.where(spread > 0, spread, np.inf)).clip(-1, 1)


def class_counter(
    y_true: np.ndarray, y_pred: np.ndarray, classes: int
) -> Callable[[np.ndarray], ClassCounts]:
    """Build the function that gives the `ClassCounts` of these answers under any weights of the rows."""
    is_actual = _indicators(y_true, classes)
    is_predicted = _indicators(y_pred, classes)
    is_hit = is_actual * is_predicted
    return lambda weights: ClassCounts(weights @ is_hit, weights @ is_actual, weights @ is_predicted)


def class_scorer(
    metric: str, y_true: np.ndarray, y_pred: np.ndarray, classes: int, is_binary: bool
) -> Scorer:
    """Build the scorer of a precision, a recall, an F1 or Matthews' correlation.

    Args:
        metric: A name that `ClassCounts.score` takes.
        y_true: The right answers.
        y_pred: The model's answers.
        classes: The number of classes.
        is_binary: Whether precision, recall and F1 are those of class 1, rather than means over the classes.

    Returns:
        The scorer.
    """
    count = class_counter(y_true, y_pred, classes)
    return lambda weights: count(weights).score(metric, is_binary)


def accuracy_scorer(y_true: np.ndarray, y_pred: np.ndarray) -> Scorer:
    """Build the scorer of the share of rows that are wholly right."""
    is_right = are_right(y_true, y_pred).astype(float)
    return lambda weights: weights @ is_right / len(y_true)


def average_precision_scorer(y_true: np.ndarray, probabilities: np.ndarray, is_binary: bool) -> Scorer:
    """Build a function from row weights to the average precision, averaged over the classes.

    Args:
        y_true: The right answers.
        probabilities: The model's probabilities, [rows, classes].
        is_binary: Whether only class 1 counts.

    Returns:
        The scorer. Its mean is over the classes that have both positive and negative rows, and is NaN if
        there is none.
    """
    class_scorers = [
        binary_average_precision_scorer(has_class(y_true, index), probabilities[:, index])
        for index in ranked_classes(probabilities.shape[1], is_binary)
    ]

    def score(weights: np.ndarray) -> np.ndarray:
        by_class = np.array([scorer(weights) for scorer in class_scorers])
        defined = np.count_nonzero(~np.isnan(by_class), axis=0)
        return np.nansum(by_class, axis=0) / np.where(defined, defined, np.nan)

    return score


def binary_average_precision_scorer(is_positive: np.ndarray, scores: np.ndarray) -> Scorer:
    """Build the function that computes one class's average precision under any weights of the rows.

    The result is NaN unless there are both positive and negative rows.
    """
    # Precision counts only where a positive is reached, so the rows between two positives share a bin.
    steps = np.unique(-scores[is_positive])
    row_bins = _one_hot(steps.searchsorted(-scores), len(steps) + 1)
    positive_bins = row_bins * is_positive[:, None]

    def score(weights: np.ndarray) -> np.ndarray:
        reached = (weights @ row_bins).cumsum(axis=1)  # [resamples, bins]
        positives = weights @ positive_bins
        precisions = positives.cumsum(axis=1) / reached.clip(1e-12)
        total = positives.sum(axis=1)
        is_defined = (total > 0) & (total < reached[:, -1])
        return (positives * precisions).sum(axis=1) / np.where(is_defined, total, np.nan)

    return score


def auroc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """Compute the area under the ROC curve: how often a positive row outscores a negative one.

    Args:
        is_positive: Whether each row is positive. There must be rows of both sides.
        scores: Each row's score. A tie counts as a half.

    Returns:
        The area, from 0 to 1.
    """
    positives = np.sort(scores[is_positive])  # which are the few, of one class among many
    negatives = scores[~is_positive]
    beaten = (positives.searchsorted(negatives, "left") + positives.searchsorted(negatives, "right")) / 2
    return float(1 - beaten.mean() / len(positives))


def ranked_classes(classes: int, is_binary: bool) -> Sequence[int]:
    """List the classes that average precision and AUROC are means over: all, or a binary task's second."""
    if is_binary:
        return [1]
    return range(classes)


def has_class(y_true: np.ndarray, index: int) -> np.ndarray:
    """Return whether each row has the class with this index."""
    if y_true.ndim == 1:
        return y_true == index
    return y_true[:, index].astype(bool)


def pearson_scorer(x: np.ndarray, y: np.ndarray) -> Scorer:
    """Build the scorer of Pearson's correlation, which is NaN where a side is constant."""
    # Without centring, the sums of squares would lose their digits.
    x = x - np.median(x)
    y = y - np.median(y)
    moments = np.column_stack([x, y, x * x, y * y, x * y]) / len(x)
    return lambda weights: _correlation(*(weights @ moments).T)


def spearman_scorer(x: np.ndarray, y: np.ndarray) -> Scorer:
    """Build the scorer of Spearman's correlation, which is NaN where a side is constant."""
    rank_x = _centred_ranker(x)
    rank_y = _centred_ranker(y)

    def score(weights: np.ndarray) -> np.ndarray:
        def weighted_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.einsum("re,re,re->r", weights, a, b)

        a = rank_x(weights)
        b = rank_y(weights)
        mean = np.zeros(len(weights))
        return _correlation(mean, mean, weighted_sum(a, a), weighted_sum(b, b), weighted_sum(a, b))

    return score


def quadratic_kappa(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    """Compute Cohen's kappa with quadratic weights.

    Unlike scikit-learn's by default, it counts a step for a class that these rows lack too.

    Args:
        y_true: The index of each row's class.
        y_pred: The index of each row's predicted class.
        sample_weight: How much each row counts.

    Returns:
        The kappa, or NaN if labels and predictions are all of one class.
    """

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=sample_weight))

    error_by_chance = mean(y_true**2) + mean(y_pred**2) - 2 * mean(y_true) * mean(y_pred)
    if error_by_chance <= 0:
        return math.nan
    return 1 - mean((y_true - y_pred) ** 2) / error_by_chance


def _centred_ranker(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Build the function that computes each row's rank minus the mean rank, under any row weights.

    Tied rows share their mean rank.
    """
    distinct, positions = np.unique(values, return_inverse=True)
    membership = _one_hot(positions, len(distinct))

    def ranks(weights: np.ndarray) -> np.ndarray:
        ties = weights @ membership
        return (ties.cumsum(axis=1) - ties / 2)[:, positions] - len(values) / 2

    return ranks


def _correlation(x: np.ndarray, y: np.ndarray, xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Compute a correlation from the means of x, y and their products. NaN where a side is constant."""
    variance_x = xx - x * x
    variance_y = yy - y * y
    is_defined = (variance_x > 1e-12 * xx) & (variance_y > 1e-12 * yy)
    return ((xy - x * y) / np.sqrt(np.where(is_defined, variance_x * variance_y, np.nan))).clip(-1, 1)


def _indicators(answers: np.ndarray, classes: int) -> "csr_array":
    from scipy.sparse import csr_array  # slow to import, and reading labels does without it

    if answers.ndim == 1:
        return _one_hot(answers, classes)
    return csr_array(answers).astype(float)


def _one_hot(indices: np.ndarray, size: int) -> "csr_array":
    from scipy.sparse import csr_array

    rows = len(indices)
    return csr_array((np.ones(rows), indices, np.arange(rows + 1)), shape=(rows, size))
