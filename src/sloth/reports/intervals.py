"""The bootstrap over examples.

A resample is a row of weights that says how often each example was drawn. `sloth.data.metrics` scores a whole
block of them at once. The examples of one group, such as a customer, are not independent, and so they are
drawn together.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from sloth.data import metrics
from sloth.data.labels.kinds import KINDS
from sloth.data.metrics import Scorer
from sloth.data.scores import AT_HALF, CORRELATIONS, QUERY_METRICS, RANKING_METRICS
from sloth.errors import SlothError

CLASS_METRICS = ("accuracy", "precision", "recall", "f1", "macro_f1", "micro_f1")
COUNTED_METRICS = (*CLASS_METRICS, "matthews")  # computed from counts of classes
BUILT_IN_METRICS = (*CLASS_METRICS, *CORRELATIONS, *RANKING_METRICS, *QUERY_METRICS)
RESAMPLES = 1000
WEIGHTS_AT_ONCE = 250_000  # keeps memory flat, and each block in the processor's cache

GroupIds = Sequence[str | None] | None  # the group of each example. One with None is a group of its own


def score_interval(
    metric: str,
    labels: ArrayLike,
    predictions: ArrayLike,
    classes: int | None = None,
    group_ids: GroupIds = None,
    *,
    is_binary: bool | None = None,
) -> tuple[float, float] | None:
    """Compute a seeded 95% percentile interval for a score.

    Args:
        metric: The name of the metric.
        labels: Class indices, [rows, classes] booleans, or scores.
        predictions: The same; but probabilities for average precision, and each query's value for nDCG
            and its like.
        classes: The number of classes, if the last ones may be absent.
        group_ids: The group of each example.
        is_binary: Whether the task is a binary one. See `scorer`.

    Returns:
        Its ends, or None for a score that is undefined or cannot be resampled.
    """
    answers = {metric: np.asarray(predictions)}
    return _intervals(np.asarray(labels), answers, classes, group_ids, is_binary).get(metric)


def _intervals(
    labels: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    classes: int | None,
    group_ids: GroupIds,
    is_binary: bool | None,
) -> dict[str, tuple[float, float] | None]:
    """Compute the intervals of several metrics from one set of resamples."""
    scorers = {}
    for name, answers in predictions.items():
        metric = name.removesuffix(AT_HALF)
        lacks_classes = metric in COUNTED_METRICS and (np.any(labels % 1) or np.any(answers % 1))
        if len(labels) > 1 and can_resample(metric) and not lacks_classes:
            scorers[name] = scorer(metric, labels, answers, classes, is_binary=is_binary)
    if not scorers:
        return {}

    groups = _number_groups(group_ids, len(labels))
    draws = resampled(list(scorers.values()), len(labels), group_ids=group_ids)
    if is_binary is None:
        is_binary = labels.ndim == 1 and (classes or 2) == 2
    intervals = {}
    for (name, score), scores in zip(scorers.items(), draws.T, strict=True):
        metric = name.removesuffix(AT_HALF)
        observed = float(score(np.ones((1, len(labels))))[0])
        counted_groups = groups
        if is_binary and metric in ("precision", "recall", "f1"):
            counted_groups = groups[labels == 1]
        intervals[name] = _percentiles(metric, scores, observed, trials=len(np.unique(counted_groups)))
    return intervals


def _percentiles(metric: str, scores: np.ndarray, observed: float, trials: int) -> tuple[float, float] | None:
    if np.isnan(scores).all():
        return None
    low, high = map(float, np.nanpercentile(scores, [2.5, 97.5]))
    if high - low > 1e-9:  # resamples lose classes of a row or two, so a macro mean may lie above them all
        return min(low, observed), max(high, observed)
    if metric in CORRELATIONS or metric not in BUILT_IN_METRICS:  # the exact interval is that of a share
        return None
    # Every resample agrees, as when a few rows are all right. That shows too few rows, not an exact score.
    return _exact_interval(low, max(trials, 1))


def _exact_interval(share: float, trials: int) -> tuple[float, float]:
    """Compute Clopper and Pearson's interval for a share of independent trials."""
    right = share * trials
    wrong = (1 - share) * trials
    low = betaincinv(right, wrong + 1, 0.025) if right > 1e-9 else 0.0
    high = betaincinv(right + 1, wrong, 0.975) if wrong > 1e-9 else 1.0
    return float(low), float(high)


def score_intervals(
    answers: Mapping[str, np.ndarray],
    labels: np.ndarray,
    classes: int,
    group_ids: GroupIds,
    *,
    is_binary: bool,
) -> dict[str, list[float]]:
    """Compute the 95% intervals of several metrics, from one set of resamples.

    Args:
        answers: For each metric, the model's answers in the form that `scorer` takes.
        labels: Class indices, [rows, classes] booleans, or scores.
        classes: The number of classes.
        group_ids: The group of each row.
        is_binary: Whether the task is a binary one.

    Returns:
        The ends of each interval. A metric that is undefined or cannot be resampled has none.
    """
    intervals = _intervals(labels, answers, classes, group_ids, is_binary)
    return {name: list(ends) for name, ends in intervals.items() if ends}


def mean_interval(values: np.ndarray, group_ids: GroupIds = None) -> list[float] | None:
    """Compute the interval of a metric that each query has a value of, from 0 to 1."""
    ends = score_interval(QUERY_METRICS[0], values, values, group_ids=group_ids)
    return list(ends) if ends else None


def gain_interval(gains: np.ndarray, group_ids: GroupIds = None) -> list[float] | None:
    """Compute the interval of the mean of each query's gain, from -1 to 1."""
    ends = mean_interval((gains + 1) / 2, group_ids)
    return ends and [2 * end - 1 for end in ends]


def resampled(
    scorers: Sequence[Scorer], examples: int, seed: int = 0, group_ids: GroupIds = None
) -> np.ndarray:
    """Score bootstrap resamples. Every scorer sees the same ones, which pairs them.

    Args:
        scorers: Functions from the examples' weights to scores.
        examples: The number of examples.
        seed: The seed of the resamples.
        group_ids: The group of each example. Whole groups are drawn.

    Returns:
        Scores of shape [RESAMPLES, scorers].
    """
    generator = np.random.default_rng(seed)
    groups = _number_groups(group_ids, examples)
    count = int(groups.max()) + 1
    block = max(1, WEIGHTS_AT_ONCE // examples)
    scores = []
    for start in range(0, RESAMPLES, block):
        size = min(block, RESAMPLES - start)
        drawn = generator.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
        weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        if count < examples:
            weights = weights[:, groups]
            weights *= examples / weights.sum(axis=1, keepdims=True)  # scorers rely on this sum
        scores.append(np.column_stack([score(weights) for score in scorers]))
    return np.concatenate(scores)


def _number_groups(group_ids: GroupIds, examples: int) -> np.ndarray:
    if group_ids is None:
        return np.arange(examples)
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(group_ids)])


def changes_from_first(
    scorers: Sequence[Scorer], examples: int, group_ids: GroupIds = None
) -> tuple[list[float], list[list[float]]]:
    """Compare scores on the same examples with the first of them.

    Args:
        scorers: Functions from the examples' weights to scores.
        examples: The number of examples.
        group_ids: The group of each example.

    Returns:
        Each score, and for each but the first the 95% interval of its difference from that one.
    """
    scores = [float(np.nan_to_num(score(np.ones((1, examples))))[0]) for score in scorers]
    draws = np.nan_to_num(resampled(scorers, examples, group_ids=group_ids))
    return scores, np.percentile(draws[:, 1:] - draws[:, :1], [2.5, 97.5], axis=0).T.tolist()


def can_resample(metric: str) -> bool:
    """Return whether a metric can be computed on bootstrap resamples, and so gets an interval."""
    return metric in BUILT_IN_METRICS or _own_metric(metric) is not None


def _own_metric(name: str) -> Callable[..., float] | None:
    """Find a metric that a kind of task defines. It is slower, as it scores one resample at a time."""
    return next((kind.own_metrics[name] for kind in KINDS.values() if name in kind.own_metrics), None)


def scorer(
    metric: str,
    labels: np.ndarray,
    predictions: np.ndarray,
    classes: int | None = None,
    *,
    is_binary: bool | None = None,
) -> Scorer:
    """Build the function that computes a metric under any weights of the rows.

    Args:
        metric: A built-in metric, or one that a kind of task brings.
        labels: The right answers: class indices, [rows, classes] booleans, or scores.
        predictions: The model's answers in the same form. Average precision takes probabilities instead, and
            a ranking's metric takes each query's value.
        classes: The number of classes. Pass it if the last ones may be absent from these rows.
        is_binary: Whether precision, recall, F1 and average precision are those of class 1, as a binary
            task's are, rather than means over the classes. By default, indices of two classes are binary.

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
    if metric in RANKING_METRICS:
        if is_binary is None:
            is_binary = labels.ndim == 1 and predictions.shape[1] == 2
        return metrics.average_precision_scorer(labels.astype(int), predictions, is_binary)
    if metric in COUNTED_METRICS:
        classes = classes or max(2, int(labels.max()) + 1, int(predictions.max()) + 1)
        if is_binary is None:
            is_binary = labels.ndim == 1 and classes == 2
        return metrics.class_scorer(metric, labels.astype(int), predictions.astype(int), classes, is_binary)

    own_metric = _own_metric(metric)
    if own_metric is None:
        raise SlothError(f"The metric {metric} cannot be resampled. Choose another with metric=NAME.")
    return lambda weights: np.array(
        [own_metric(labels, predictions, sample_weight=row) for row in weights], float
    )
