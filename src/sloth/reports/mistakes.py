"""Where a model goes wrong: its worst mistakes, its scores on slices of dev, and swapped pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from sloth.data.examples import plain
from sloth.reports.intervals import score_interval, scorer
from sloth.reports.runs.predictions import Predictions

FEWEST_ROWS = 5  # a slice's score means nothing below this
LARGE_SHIFT = 0.1  # of the scale: when a score counts as a different answer


@dataclass(frozen=True)
class Slice:
    by: str
    name: str
    rows: int
    score: float
    interval: tuple[float, float]


def worst_first(predictions: Predictions) -> np.ndarray:
    """The rows that are wrong: the most confident first or, for scores, the furthest off."""
    if not predictions.classes:
        badness = np.abs(predictions.predicted - predictions.labels)
    else:
        confidence = 1.0 if predictions.confidence is None else predictions.confidence
        badness = ~predictions.is_right * np.maximum(confidence, 1e-9)
    return np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]


def flip_rate(predictions: Predictions, scale: float) -> float | None:
    """How often swapping a pair changes the class, or shifts the score by a tenth of its scale."""
    if predictions.swapped is None:
        return None
    shifts = np.abs(predictions.swapped.astype(float) - predictions.predicted).reshape(len(predictions), -1)
    return float(np.mean(shifts.max(1) > (0 if predictions.classes else LARGE_SHIFT * scale)))


def slices(predictions: Predictions) -> Iterator[Slice]:
    metric, classes = predictions.metric, len(predictions.classes)
    if (answers := predictions.answers_for(metric)) is None:
        return
    for by, masks in _ways_to_slice(predictions).items():
        if sum(mask.any() for mask in masks.values()) < 2:
            continue  # one slice would be the whole dev set again
        for name, mask in masks.items():
            labels, predicted = predictions.labels[mask], answers[mask]
            if len(labels) < FEWEST_ROWS:
                continue
            group_ids = predictions.group_ids and list(compress(predictions.group_ids, mask))
            interval = score_interval(metric, labels, predicted, classes, group_ids)
            if interval:
                (score,) = scorer(metric, labels, predicted, classes)(np.ones((1, len(labels))))
                yield Slice(by, name, len(labels), float(score), interval)


def _ways_to_slice(predictions: Predictions) -> dict[str, dict[str, np.ndarray]]:
    # Characters, because many scripts do not mark where words end.
    lengths = np.array([sum(map(len, texts)) for texts in predictions.texts])
    ways = {"length in characters": _quantiles(lengths)}
    if len(predictions.texts[0]) == 2:
        ways["word overlap, %"] = _quantiles(np.array([_overlap(*pair) for pair in predictions.texts]))
    if predictions.seen is not None:
        ways["text seen in train"] = {"seen": predictions.seen, "unseen": ~predictions.seen}
    if predictions.truncated is not None:
        ways["cut to max_length"] = {"cut": predictions.truncated, "whole": ~predictions.truncated}
    return ways


def _quantiles(values: np.ndarray) -> dict[str, np.ndarray]:
    """Quarters, or halves of a small dev set, each named by its range."""
    shares = [0.25, 0.5, 0.75] if len(values) >= 100 else [0.5]
    part = np.searchsorted(np.quantile(values, shares), values)
    masks = [part == index for index in np.unique(part)]
    return {f"{values[mask].min()}–{values[mask].max()}": mask for mask in masks}


def _overlap(first: str, second: str) -> int:
    """The percentage of the pair's distinct words that are in both texts."""
    ours, theirs = set(plain(first).split()), set(plain(second).split())
    return round(100 * len(ours & theirs) / max(1, len(ours | theirs)))
