"""Summing up the scores of several tasks."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

Scores = dict[str, Any]  # metric name to value


def main_metric(scores: Scores) -> str:
    return "pearson" if "pearson" in scores else "accuracy"


def overall(by_task: Mapping[str, Scores]) -> float:
    """The papers' leaderboard score: the mean of accuracies, and of correlations mapped onto 0 to 1."""
    return fmean(
        ((scores["pearson"] or 0.0) + 1) / 2 if main_metric(scores) == "pearson" else scores["accuracy"]
        for scores in by_task.values()
    )
