"""A task's scores as `metrics.json` stores them, and summing up the scores of several tasks."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

Scores = dict[str, Any]  # each metric's value by its name, and the keys in DETAILS

# The keys of a task's scores that are not metrics.
DETAILS = (
    "metric",  # the name of the main one
    "task",  # for a set of `dataset.eval`, the task that answered it
    "rows",
    "folds",
    "intervals",
    "constant_score",
    "per_class",
    "coverage",
    "documents",
    "by_query",
    "gain",
    "bm25_weight",
    "robustness",
    "trained_rows",
    "unknown",
    "agreement",  # of the annotators, where the rows have votes
    "against",
    "added",  # the user's own metrics, each with "min" or "max", or None if it does not say
)
ERRORS = ("mse", "loss")  # lower is better
CORRELATIONS = ("pearson", "spearman", "matthews")  # they run from -1 to 1
AT_HALF = "_at_0.5"  # ends the name of a score at the usual threshold, where the task tunes its own
RANKING_METRICS = ("average_precision",)  # they are computed from probabilities, not from answers
QUERY_METRICS = (
    "ndcg@10",
    "mrr",
    "mrr@10",
    "map",
    "recall@1",
    "recall@10",
    "recall@100",
)  # means over queries
METRIC_ALIASES = {"ndcg": "ndcg@10"}


def figures(scores: Scores) -> dict[str, float | None]:
    """Return only the metrics' values of a task's scores, without the row counts and other details."""
    return {name: value for name, value in scores.items() if name not in DETAILS}


def distinct_figures(scores: Scores) -> dict[str, float | None]:
    """Return the metrics' values for display: the main one first, and macro F1 under one name only."""
    main = main_metric(scores)
    values = figures(scores)
    if "f1" in values and "macro_f1" in values and values["f1"] == values["macro_f1"]:
        duplicate = "macro_f1" if main == "f1" else "f1"
        del values[duplicate]
    return {main: values.get(main)} | values


def main_metric(scores: Scores) -> str:
    """Return the name of the metric that picked the best model."""
    if scores.get("metric"):
        return scores["metric"]
    # Early releases had no choice of metric, and their runs do not name it.
    if "pearson" in scores:
        return "pearson"
    return "accuracy"


def are_right(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return whether each row's answer equals its label. In a multi-label row, every class must be right."""
    return (y_true == y_pred).reshape(len(y_true), -1).all(1)


def from_0_to_1(metric: str, score: Any) -> Any:
    """Map a correlation, or an array of them, onto 0 to 1. Any other metric's score is returned as it is."""
    if metric in CORRELATIONS:
        return (score + 1) / 2
    return score


def is_error(scores: Scores, metric: str) -> bool:
    """Return whether a metric is better when it is lower. `scores` says so for the user's own metrics."""
    directions = scores.get("added", {})
    if metric in directions:
        return directions[metric] == "min"
    return metric in ERRORS


def normalized_score(scores: Scores) -> float:
    """Map a task's main score onto a scale on which higher is better and 0 is the worst."""
    metric = main_metric(scores)
    score = scores.get(metric)
    if not is_error(scores, metric):
        return from_0_to_1(metric, score or 0.0)
    if score is None:
        return 0.0
    return 1 / (1 + max(score, 0))


def overall(by_task: Mapping[str, Scores]) -> float:
    """Average the tasks' normalized scores. With default metrics, it is the papers' leaderboard score."""
    return fmean(map(normalized_score, by_task.values()))
