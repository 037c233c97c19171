"""The bootstrap over examples.

A resample is a row of weights that says how often each example was drawn. A score is then a few
weighted sums, so a whole block of resamples costs one matrix product.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import betaincinv

from sloth.data.scores import CORRELATIONS, QUERY_METRICS, RANKING_METRICS, are_right
from sloth.errors import SlothError
from sloth.models.tasks import KINDS

CLASS_METRICS = ("accuracy", "precision", "recall", "f1", "macro_f1", "micro_f1")
BUILT_IN_METRICS = (*CLASS_METRICS, *CORRELATIONS, *RANKING_METRICS, *QUERY_METRICS)
RESAMPLES = 1000
WEIGHTS_AT_ONCE = 250_000  # keeps memory flat, and each block in the processor's cache

Scorer = Callable[[np.ndarray], np.ndarray]  # weights (resamples, examples) -> scores (resamples,)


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
    metrics: Sequence[str], main: str, labels: np.ndarray, choices: np.ndarray, estimates: np.ndarray
) -> dict[str, list[float]]:
    """Ranking many classes is slow to resample, so it gets an interval only as the `main` metric."""
    classes = estimates.shape[1]
    answers = {
        name: estimates if name in RANKING_METRICS else choices
        for name in metrics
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
    if metric == "accuracy":
        correct = are_right(labels, predictions) / len(labels)
        return lambda weights: (weights @ correct).clip(0, 1)
    if metric in QUERY_METRICS:
        return lambda weights: weights @ predictions / len(predictions)
    if metric == "pearson":
        return _pearson(labels.astype(float), predictions.astype(float))
    if metric == "spearman":
        return _spearman(labels, predictions)
    if metric == "average_precision":
        return _average_precision(labels.astype(int), predictions)
    if metric in CLASS_METRICS:
        return _by_class(metric, labels.astype(int), predictions.astype(int), classes)
    if own := _own_metric(metric):
        return lambda weights: np.array(
            [own(labels, predictions, sample_weight=row) for row in weights], float
        )
    raise SlothError(f"The metric {metric} cannot be resampled. Choose another with metric=NAME.")


def _pearson(x: np.ndarray, y: np.ndarray) -> Scorer:
    x, y = x - np.median(x), y - np.median(y)  # centred, or the sums of squares would lose their digits
    moments = np.column_stack([x, y, x * x, y * y, x * y]) / len(x)
    return lambda weights: _correlation(*(weights @ moments).T)


def _spearman(x: np.ndarray, y: np.ndarray) -> Scorer:
    def ranker(values: np.ndarray) -> Scorer:
        distinct, position = np.unique(values, return_inverse=True)
        members = _one_hot(position, len(distinct))

        def ranks(weights: np.ndarray) -> np.ndarray:
            ties = weights @ members
            return (ties.cumsum(axis=1) - ties / 2)[:, position] - len(values) / 2

        return ranks

    rank_x, rank_y = ranker(x), ranker(y)

    def score(weights: np.ndarray) -> np.ndarray:
        a, b = rank_x(weights), rank_y(weights)  # their weighted means are zero
        squares = (np.einsum("re,re,re->r", weights, u, v) for u, v in [(a, a), (b, b), (a, b)])
        return _correlation(*np.zeros((2, len(weights))), *squares)

    return score


def _correlation(x: np.ndarray, y: np.ndarray, xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """From the means of x, y and their products. NaN where a side is constant, up to rounding."""
    variance_x, variance_y = xx - x * x, yy - y * y
    defined = (variance_x > 1e-12 * xx) & (variance_y > 1e-12 * yy)
    return ((xy - x * y) / np.sqrt(np.where(defined, variance_x * variance_y, np.nan))).clip(-1, 1)


def _by_class(metric: str, labels: np.ndarray, predictions: np.ndarray, classes: int | None) -> Scorer:
    classes = classes or max(2, labels.max() + 1, predictions.max() + 1)
    is_label, is_prediction = _marks(labels, classes), _marks(predictions, classes)
    is_hit = is_label * is_prediction

    def score(weights: np.ndarray) -> np.ndarray:
        hits, actual, predicted = weights @ is_hit, weights @ is_label, weights @ is_prediction
        if metric == "micro_f1":
            return 2 * hits.sum(axis=1) / (actual + predicted).sum(axis=1).clip(1)
        total = {"precision": predicted, "recall": actual}.get(metric, (actual + predicted) / 2)
        scores = np.divide(hits, total, out=np.zeros_like(hits), where=total > 0)
        if labels.ndim == 1 and classes == 2 and metric != "macro_f1":
            return scores[:, 1]
        # A class that is neither a label nor a prediction is left out of the mean.
        return scores.sum(axis=1) / (actual + predicted > 0).sum(axis=1).clip(1)

    return score


def _average_precision(labels: np.ndarray, probabilities: np.ndarray) -> Scorer:
    marks = _marks(labels, classes := probabilities.shape[1]).toarray() > 0
    rankings = []
    for place in [1] if labels.ndim == 1 and classes == 2 else range(classes):
        own, truth = -probabilities[:, place], marks[:, place]
        steps = np.unique(own[truth])  # precision counts only where a positive is reached
        members = _one_hot(steps.searchsorted(own), len(steps) + 1)
        rankings.append((members, members * truth[:, None]))

    def score(weights: np.ndarray) -> np.ndarray:
        total, counted = np.zeros((2, len(weights)))
        for members, positives in rankings:
            reached, found = (weights @ members).cumsum(axis=1), weights @ positives
            count = found.sum(axis=1)
            is_defined = (count > 0) & (count < reached[:, -1])
            total += is_defined * (found * found.cumsum(axis=1) / reached.clip(1)).sum(axis=1) / count.clip(1)
            counted += is_defined
        return total / np.where(counted, counted, np.nan)

    return score


def _marks(answers: np.ndarray, classes: int) -> sparse.csr_array:
    return _one_hot(answers, classes) if answers.ndim == 1 else sparse.csr_array(answers.astype(float))


def _one_hot(indices: np.ndarray, size: int) -> sparse.csr_array:
    rows = np.arange(len(indices))
    return sparse.csr_array((np.ones(len(indices)), (rows, indices)), shape=(len(indices), size))
