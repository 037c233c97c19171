"""Holding out the latest rows, so that a model is scored on what came after its training data."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence, Set

from sloth.data.examples import Examples
from sloth.data.splits.grouping import Groups, RowLinks
from sloth.data.splits.options import SplitOptions
from sloth.errors import SlothError, dataset_key
from sloth.runtime.labels import classes_in

MIN_ROWS_OF_NEW_GROUPS = 20


def latest_rows(
    links: RowLinks, has_classes: bool, options: SplitOptions, among: Set[int] | None = None
) -> set[int]:
    """Choose the dev rows of a data set that has times.

    Args:
        links: The rows, and which of them belong together.
        has_classes: Whether the labels are classes.
        options: The size of dev.
        among: The only rows that may be held out.

    Returns:
        The indices of the latest rows, without those that are linked to an earlier one.

    Raises:
        SlothError: If the times do not differ enough, or if none of the latest rows is of a new group.
    """
    (dev,) = latest_periods(links, has_classes, [options.dev_fraction], options)
    if among is not None:
        dev &= among
    if len(dev) < 2:
        raise SlothError(
            "Too few rows are later than the others, and of a class that those have, to make a dev set. "
            f"Leave {dataset_key('time', 'COLUMN')} out, "
            f"or give a dev file with {dataset_key('dev', 'FILE')}."
        )
    return dev


def latest_periods(
    links: RowLinks, has_classes: bool, shares: Sequence[float], options: SplitOptions
) -> list[set[int]]:
    """Divide the latest rows into periods of time, each to score a model trained on the rows before it.

    Args:
        links: The rows, and which of them belong together.
        has_classes: Whether the labels are classes.
        shares: For each period, the share of the rows that lie after its start, in rising order.
        options: Whether groups must be kept apart.

    Returns:
        The rows to score in each period, the latest period first.

    Raises:
        SlothError: If groups must be kept apart, and too few of the latest rows are of a new one.
    """
    examples = links.examples
    times = examples.times or []
    ranked = sorted(times)
    starts = [_start_of_latest(ranked, share) for share in shares]
    periods = []
    for start, end in zip(starts, [math.inf, *starts], strict=False):
        trained = set(rows_before(examples, start, has_classes))
        periods.append({row for row, time in enumerate(times) if start <= time < end and row not in trained})
    wanted = sum(map(len, periods))

    for groups in _groupings(links, options):
        first_times = {}
        for group in groups:
            first_times.update(dict.fromkeys(group, min(times[row] for row in group)))
        unlinked = [
            {row for row in period if first_times[row] >= start}
            for start, period in zip(starts, periods, strict=True)
        ]
        if 2 * sum(map(len, unlinked)) >= wanted:
            return unlinked
    if sum(map(len, unlinked)) >= MIN_ROWS_OF_NEW_GROUPS:
        return unlinked
    if not (examples.group_ids and options.requires_groups):
        raise SlothError(
            "Nearly all of the latest queries were asked earlier too. "
            f"Leave {dataset_key('time', 'COLUMN')} out."
        )
    raise SlothError(
        "Nearly all of the latest rows belong to groups that have earlier rows too, so dev cannot be "
        f"both later than train and of other groups. Set {dataset_key('group', 'none')}, or leave "
        f"{dataset_key('time', 'COLUMN')} out."
    )


def rows_before(examples: Examples, start: float, has_classes: bool) -> list[int]:
    """Return the rows to train on for a period: the earlier ones, and those of a class that is new in it."""
    is_earlier = [time < start for time in examples.times or []]
    if not (has_classes and examples.labels):
        return [row for row, earlier in enumerate(is_earlier) if earlier]
    rows = list(zip(is_earlier, map(classes_in, examples.labels), strict=True))
    known = {name for earlier, classes in rows if earlier for name in classes}
    return [row for row, (earlier, classes) in enumerate(rows) if earlier or not known.issuperset(classes)]


def _groupings(links: RowLinks, options: SplitOptions) -> Iterator[Groups]:
    yield from links.groupings()
    if links.examples.group_ids and not options.requires_groups:
        yield from links.groupings(keeps_groups=False)


def _start_of_latest(ranked: list[float], share: float) -> float:
    """Return the cut-off time that leaves about `share` of the rows at or after it.

    Rows with the same time stay together.
    """
    target = min(max(len(ranked) - max(round(share * len(ranked)), 2), 0), len(ranked) - 1)
    edges = (bisect_left(ranked, ranked[target]), bisect_right(ranked, ranked[target]))
    inner_edges = [edge for edge in edges if 0 < edge < len(ranked)]
    if not inner_edges:
        return math.inf
    return ranked[min(inner_edges, key=lambda edge: abs(edge - target))]
