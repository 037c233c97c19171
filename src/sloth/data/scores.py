"""A task's scores and calibration as they are stored, and summing up the scores of several tasks."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

Scores = dict[str, Any]  # metric name to value, and beside them:
DETAILS: tuple[str, ...] = ("metric", "rows", "folds", "intervals", "constant_score", "per_class", "coverage")
DETAILS += ("documents", "by_query", "gain", "bm25_weight", "robustness", "trained_rows")
DETAILS += ("unknown", "against")
DETAILS += ("added",)  # the user's own metrics, each with "min" or "max", or None if it does not say
ERRORS = ("mse", "loss")
CORRELATIONS = ("pearson", "spearman")
RANKING_METRICS = ("average_precision",)  # they need probabilities, not choices
# Means over queries.
QUERY_METRICS = ("ndcg@10", "mrr", "mrr@10", "map", "recall@1", "recall@10", "recall@100")
METRIC_ALIASES = {"ndcg": "ndcg@10"}


def figures(scores: Scores) -> dict[str, float | None]:
    return {name: value for name, value in scores.items() if name not in DETAILS}


def distinct_figures(scores: Scores) -> dict[str, float | None]:
    """For a reader: the main metric first, and macro F1 under one name only."""
    main, found = main_metric(scores), figures(scores)
    if {"f1", "macro_f1"} <= found.keys() and found["f1"] == found["macro_f1"]:
        del found["macro_f1" if main == "f1" else "f1"]
    return {main: found.get(main)} | found


def main_metric(scores: Scores) -> str:
    """Runs that had no choice of metric do not name it."""
    return scores.get("metric") or ("pearson" if "pearson" in scores else "accuracy")


def are_right(labels: Any, answers: Any) -> Any:
    """For each row of two arrays or tensors. Of several labels, all must be."""
    return (labels == answers).reshape(len(labels), -1).all(1)


def from_0_to_1(metric: str, score: Any) -> Any:
    return (score + 1) / 2 if metric in CORRELATIONS else score


def is_error(scores: Scores, metric: str) -> bool:
    """Whether lower is better."""
    return scores.get("added", {}).get(metric, "min" if metric in ERRORS else "max") == "min"


def normalized_score(scores: Scores) -> float:
    """The main score, such that higher is better and 0 is the worst."""
    metric = main_metric(scores)
    if is_error(scores, metric):
        return 0.0 if scores.get(metric) is None else 1 / (1 + max(scores[metric], 0))
    return from_0_to_1(metric, scores.get(metric) or 0.0)


def overall(by_task: Mapping[str, Scores]) -> float:
    """The mean of the main scores. With the default metrics, it is the papers' leaderboard score."""
    return fmean(map(normalized_score, by_task.values()))
