"""Where a model goes wrong: its worst mistakes, its scores on slices of dev, and swapped pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sloth.data.examples import plain
from sloth.reports.runs.predictions import Predictions

MIN_SLICE_ROWS = 5  # a slice's score means nothing with fewer
MIN_ROWS_FOR_QUARTILES = 100
LARGE_SHIFT = 0.1  # a score that moves by this share of its scale counts as a different answer


@dataclass(frozen=True)
class Slice:
    """The main score on some of the dev rows.

    Attributes:
        by: The property that the rows were sliced by, such as their length.
        name: This slice's value or range of that property.
        rows: Its number of rows.
        score: Its score.
        interval: The score's 95% interval.
    """

    by: str
    name: str
    rows: int
    score: float
    interval: tuple[float, float]


def worst_first(predictions: Predictions) -> np.ndarray:
    """Return the indices of the wrong rows, the most confident first or, for scores, the furthest off."""
    if not predictions.classes:
        severity = np.abs(predictions.predicted - predictions.labels)
        is_wrong = severity != 0
    else:
        is_wrong = ~predictions.is_right
        severity = np.ones(len(predictions))
        if predictions.confidence is not None:
            severity = predictions.confidence
    order = np.argsort(-severity, kind="stable")
    return order[is_wrong[order]]


def flip_rate(predictions: Predictions, scale: float) -> float | None:
    """Compute the share of pairs whose answer changes when their two texts are swapped.

    Args:
        predictions: A task's predictions.
        scale: The range of the task's scores. A score must move by a tenth of it to count as changed.

    Returns:
        The share, or None if the swapped pairs were not predicted.
    """
    if predictions.swapped is None:
        return None
    shifts = np.abs(predictions.swapped.astype(float) - predictions.predicted)
    largest_shifts = shifts.reshape(len(predictions), -1).max(1)  # a multi-label row has one for each class
    tolerance = 0 if predictions.classes else LARGE_SHIFT * scale
    return float(np.mean(largest_shifts > tolerance))


def slices(predictions: Predictions) -> Iterator[Slice]:
    """Score the rows by length, word overlap, whether train had their text, and whether they were cut."""
    for by, masks in _ways_to_slice(predictions).items():
        filled_masks = {name: mask for name, mask in masks.items() if mask.any()}
        if len(filled_masks) < 2:
            continue  # one slice would be the whole dev set again
        for name, mask in filled_masks.items():
            rows = int(np.count_nonzero(mask))
            if rows < MIN_SLICE_ROWS:
                continue
            interval = predictions.interval(mask)
            if interval is None:
                continue
            scorer = predictions.scorer(predictions.metric, mask)
            assert scorer is not None  # the interval was computed with one
            (score,) = scorer(np.ones((1, rows)))
            yield Slice(by, name, rows, float(score), interval)


def _ways_to_slice(predictions: Predictions) -> dict[str, dict[str, np.ndarray]]:
    # Length is in characters, because many scripts do not mark where words end.
    lengths = np.array([sum(map(len, texts)) for texts in predictions.texts])
    ways = {"length in characters": _quantile_masks(lengths)}
    if len(predictions.texts[0]) == 2:
        overlaps = np.array([_word_overlap(*pair) for pair in predictions.texts])
        ways["word overlap, %"] = _quantile_masks(overlaps)
    if predictions.seen is not None:
        ways["text seen in train"] = {"seen": predictions.seen, "unseen": ~predictions.seen}
    if predictions.truncated is not None:
        ways["cut to max_length"] = {"cut": predictions.truncated, "whole": ~predictions.truncated}
    return ways


def _quantile_masks(values: np.ndarray) -> dict[str, np.ndarray]:
    """Split rows into quarters by a value, or into halves if they are few, and name each by its range."""
    quantiles = [0.5]
    if len(values) >= MIN_ROWS_FOR_QUARTILES:
        quantiles = [0.25, 0.5, 0.75]
    parts = np.searchsorted(np.quantile(values, quantiles), values)
    masks = [parts == part for part in np.unique(parts)]
    return {f"{values[mask].min()}–{values[mask].max()}": mask for mask in masks}


def _word_overlap(first: str, second: str) -> int:
    """Return the percentage of a pair's distinct words that are in both texts."""
    first_words = set(plain(first).split())
    second_words = set(plain(second).split())
    return round(100 * len(first_words & second_words) / max(1, len(first_words | second_words)))
