"""The bootstrap over examples.

A resample is a row of weights that says how often each example was drawn. `sloth.data.metrics` scores a whole
block of them at once.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from sloth.data import metrics
from sloth.data.labels.kinds import KINDS
from sloth.data.metrics import Scorer
from sloth.data.scores import CORRELATIONS, QUERY_METRICS, RANKING_METRICS
from sloth.errors import SlothError

CLASS_METRICS = ("accuracy", "precision", "recall", "f1", "macro_f1", "micro_f1")
BUILT_IN_METRICS = (*CLASS_METRICS, *CORRELATIONS, *RANKING_METRICS, *QUERY_METRICS)
RESAMPLES = 1000
WEIGHTS_AT_ONCE = 250_000  # keeps memory flat, and each block in the processor's cache


def score_interval(
    metric: str, labels: ArrayLike, predictions: ArrayLike, classes: int | None = None
) -> tuple[float, float] | None:
    """A seeded 95% percentile interval, or None for a score that is undefined or has no interval here.

    Classes are given as indices, or as [rows, classes] marks. Precision, recall and F1 are those of class 1
    when the indices are of two classes, else macro means. Pass the number of `classes` if the last ones may
    be absent. For predictions, average precision takes probabilities, and nDCG and its like each query's.
    """
    return _intervals(np.asarray(labels), {metric: np.asarray(predictions)}, classes).get(metric)


def _intervals(
    labels: np.ndarray, predictions: dict[str, np.ndarray], classes: int | None
) -> dict[str, tuple[float, float] | None]:
    """For several metrics, from one set of resamples."""
    scorers = {
        metric: scorer(metric, labels, own, classes)
        for metric, own in predictions.items()
        if len(labels) > 1
        and can_resample(metric)
        and not (metric in CLASS_METRICS and (np.any(labels % 1) or np.any(own % 1)))
    }
    scores = resampled(list(scorers.values()), len(labels)).T if scorers else ()
    return {
        metric: _percentiles(metric, own, score(np.ones((1, len(labels))))[0], labels, classes)
        for (metric, score), own in zip(scorers.items(), scores, strict=True)
    }


def _percentiles(
    metric: str, scores: np.ndarray, observed: float, labels: np.ndarray, classes: int | None
) -> tuple[float, float] | None:
    if np.isnan(scores).all():
        return None
    low, high = map(float, np.nanpercentile(scores, [2.5, 97.5]))
    if high - low > 1e-9:  # resamples lose classes of a row or two, so a macro mean may lie above them all
        return min(low, float(observed)), max(high, float(observed))
    if metric in CORRELATIONS or metric not in BUILT_IN_METRICS:  # the exact interval is that of a share
        return None
    # Every resample agrees, as when a few rows are all right. That shows too few rows, not an exact score.
    is_of_one_class = metric in ("precision", "recall", "f1") and labels.ndim == 1 and (classes or 2) == 2
    rows = int(np.count_nonzero(labels == 1)) if is_of_one_class else len(labels)
    return _exact_interval(low, max(rows, 1))


def _exact_interval(share: float, rows: int) -> tuple[float, float]:
    """Clopper and Pearson's."""
    right, wrong = share * rows, (1 - share) * rows
    low = betaincinv(right, wrong + 1, 0.025) if right > 1e-9 else 0.0
    return float(low), float(betaincinv(right + 1, wrong, 0.975)) if wrong > 1e-9 else 1.0


def score_intervals(
    names: Sequence[str], main: str, labels: np.ndarray, choices: np.ndarray, estimates: np.ndarray
) -> dict[str, list[float]]:
    """Ranking many classes is slow to resample, so it gets an interval only as the `main` metric."""
    classes = estimates.shape[1]
    answers = {
        name: estimates if name in RANKING_METRICS else choices
        for name in names
        if name not in RANKING_METRICS or name == main or classes == 2
    }
    return {name: list(ends) for name, ends in _intervals(labels, answers, classes).items() if ends}


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Of a metric that each query has a value of."""
    ends = score_interval(QUERY_METRICS[0], values, values)
    return list(ends) if ends else None


def gain_interval(gains: np.ndarray) -> list[float] | None:
    """Of the mean of each query's gain, from -1 to 1."""
    ends = mean_interval((gains + 1) / 2)
    return ends and [2 * end - 1 for end in ends]


def resampled(scorers: Sequence[Scorer], examples: int, seed: int = 0) -> np.ndarray:
    """Scores of shape (RESAMPLES, scorers). Every scorer sees the same resamples, which pairs them."""
    random = np.random.default_rng(seed)
    block = max(1, WEIGHTS_AT_ONCE // examples)
    scores = []
    for start in range(0, RESAMPLES, block):
        size = min(block, RESAMPLES - start)
        drawn = random.integers(examples, size=(size, examples)) + examples * np.arange(size)[:, None]
        weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        scores.append(np.column_stack([score(weights) for score in scorers]))
    return np.concatenate(scores)


def changes_from_first(scorers: Sequence[Scorer], examples: int) -> tuple[list[float], list[list[float]]]:
    """Each score, and for each but the first the 95% interval of its difference from that, paired by row."""
    scores = [float(np.nan_to_num(each(np.ones((1, examples))))[0]) for each in scorers]
    draws = np.nan_to_num(resampled(scorers, examples))
    return scores, np.percentile(draws[:, 1:] - draws[:, :1], [2.5, 97.5], axis=0).T.tolist()


def can_resample(metric: str) -> bool:
    return metric in BUILT_IN_METRICS or _own_metric(metric) is not None


def _own_metric(name: str) -> Callable[..., float] | None:
    """One that a kind of task brings. It scores one resample at a time, and so is slower than those here."""
    return next((kind.own_metrics[name] for kind in KINDS.values() if name in kind.own_metrics), None)


def scorer(metric: str, labels: np.ndarray, predictions: np.ndarray, classes: int | None = None) -> Scorer:
    """Build the function that computes a metric under any weights of the rows.

    Args:
        metric: A built-in metric, or one that a kind of task brings.
        labels: The right answers: class indices, [rows, classes] booleans, or scores.
        predictions: The model's answers in the same form. Average precision takes probabilities instead, and
            a ranking's metric takes each query's value.
        classes: The number of classes. Pass it if the last ones may be absent from these rows.

    Returns:
        A function from [resamples, rows] weights to a score for each resample.

    Raises:
        SlothError: If the metric cannot be resampled.
    """
    if metric == "accuracy":
        return metrics.accuracy_scorer(labels, predictions)
    if metric in QUERY_METRICS:
        return lambda weights: weights @ predictions / len(predictions)
    if metric == "pearson":
        return metrics.pearson_scorer(labels.astype(float), predictions.astype(float))
    if metric == "spearman":
        return metrics.spearman_scorer(labels, predictions)
    if metric == "average_precision":
        return metrics.average_precision_scorer(labels.astype(int), predictions)
    if metric in CLASS_METRICS:
        return metrics.class_scorer(metric, labels.astype(int), predictions.astype(int), classes)

    own_metric = _own_metric(metric)
    if own_metric is None:
        raise SlothError(f"The metric {metric} cannot be resampled. Choose another with metric=NAME.")
    return lambda weights: np.array(
        [own_metric(labels, predictions, sample_weight=row) for row in weights], float
    )
