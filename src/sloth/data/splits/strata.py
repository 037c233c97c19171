"""Strata: the sets of rows with like labels, each of which dev gets its share of."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import cast

from sloth.data.examples import Dataset
from sloth.runtime.labels import Label, classes_in

MAX_BANDS = 10


def strata_of(dataset: Dataset, dev_fraction: float) -> Sequence[Hashable]:
    """Return the stratum of each train row: its rarest class, or its band of scores."""
    labels = dataset.train.labels
    if not labels or dataset.train.queries:
        return [None] * len(dataset.train)
    if dataset.task.classes:
        return rarest_classes(labels)
    return score_bands(cast(list[float], labels), dev_fraction)


def rarest_classes(labels: Sequence[Label]) -> list[Hashable]:
    """Return the class of each row or, where it has several, the one that the fewest rows have."""
    row_classes = [classes_in(label) for label in labels]
    counts = Counter(name for classes in row_classes for name in classes)
    return [min(classes, key=counts.__getitem__, default=None) for classes in row_classes]


def score_bands(scores: Sequence[float], dev_fraction: float) -> list[int]:
    """Return which of some equally full bands each score is in."""
    ranked = sorted(scores)
    bands = max(2, min(MAX_BANDS, int(len(scores) * dev_fraction)))
    # No edge may be higher, or scores that are mostly the highest one would all fall in one band.
    below_top = ranked[max(0, bisect_left(ranked, ranked[-1]) - 1)]
    edges = [min(ranked[len(ranked) * band // bands - 1], below_top) for band in range(1, bands)]
    return [bisect_left(edges, score) for score in scores]
