"""The folds of a cross-validation, which stands in for a dev set where there are few rows."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from math import ceil

from sloth.data.examples import Dataset, Examples, plain
from sloth.data.splits.by_time import latest_periods, rows_before
from sloth.data.splits.grouping import Groups, RowLinks, group_by
from sloth.data.splits.light_rows import rows_worth_scoring
from sloth.data.splits.options import SplitOptions
from sloth.data.splits.strata import rarest_classes

FOLDS = 5
ENOUGH_ROWS = 150
SCORED_SHARE_OF_TIME = 0.5  # so that every fold has at least half of the rows to train on


def folds_to_run(asked: int | None, rows: int) -> int:
    """Return the number of folds that was asked for, or else the fewest that score enough of the rows."""
    if asked is not None:
        return asked
    return min(ceil(ENOUGH_ROWS * FOLDS / rows), FOLDS)


def make_folds(
    dataset: Dataset, count: int, options: SplitOptions, among: Sequence[int] | None = None
) -> Groups:
    """Choose the rows that each fold holds out.

    Each class is spread evenly, and linked rows stay together. Rows that are all that a class has are in no
    fold. If the rows have times, the folds are periods at their end, the latest first.

    Args:
        dataset: The data set, whose train rows are dealt.
        count: The number of folds.
        options: The seed, and how rows are linked.
        among: The only rows that may be held out.

    Returns:
        The indices of each fold's rows. There are fewer folds if there are too few groups.
    """
    examples = dataset.train
    has_classes = bool(dataset.task.classes)
    eligible = range(len(examples)) if among is None else among
    worth_scoring = rows_worth_scoring(examples, has_classes)
    if worth_scoring is not None:
        eligible = sorted(worth_scoring.intersection(eligible))
    if not options.links_rows:
        folds = _deal_exact_copies(examples.take(eligible), count, options.seed)
        return [sorted(eligible[index] for index in fold) for fold in folds if fold]

    strata: Sequence[Hashable] = [None] * len(examples)
    if has_classes and examples.labels:
        strata = rarest_classes(examples.labels)
    links = RowLinks(examples, strata)
    if examples.times:
        shares = [SCORED_SHARE_OF_TIME * (fold + 1) / count for fold in range(count)]
        periods = latest_periods(links, has_classes, shares, options)
        folds = [list(period.intersection(eligible)) for period in periods]
    else:
        folds = _deal_linked_rows(links, strata, set(eligible), count, options.seed)
    return [sorted(fold) for fold in folds if fold]


def rows_to_train_on(dataset: Dataset, fold: Sequence[int]) -> Examples:
    """Return the train rows that a model may learn from if it is to be scored on those in `fold`."""
    examples = dataset.train
    if not examples.times:
        return examples.without(fold)
    start = min(examples.times[row] for row in fold)
    return examples.take(rows_before(examples, start, bool(dataset.task.classes)))


def _deal_linked_rows(
    links: RowLinks, strata: Sequence[Hashable], eligible: set[int], count: int, seed: int
) -> Groups:
    """Divide rows into even folds, keeping related rows, such as near-duplicates, together if possible."""
    for groups in links.groupings():
        groups = [group for group in groups if eligible.issuperset(group)]
        folds = _deal(groups, strata, count, seed)
        sizes = [len(fold) for fold in folds]
        is_even = 4 * count * min(sizes) >= sum(sizes)
        if is_even and 2 * sum(sizes) >= len(eligible):
            break
    return folds


def _deal(groups: Groups, strata: Sequence[Hashable], count: int, seed: int) -> Groups:
    """Give each group to the fold with the fewest rows of its class, so long as train keeps every class."""
    by_stratum = defaultdict(list)
    for group in random.Random(seed).sample(groups, len(groups)):
        by_stratum[strata[group[0]]].append(group)

    totals = Counter(strata)
    folds: Groups = [[] for _ in range(count)]
    held = [Counter[Hashable]() for _ in range(count)]
    for stratum, own_groups in by_stratum.items():
        for group in sorted(own_groups, key=len, reverse=True):
            counts = Counter(strata[row] for row in group)
            loads = [
                (held[fold][stratum], len(folds[fold]), fold)
                for fold in range(count)
                if all(held[fold][name] + rows < totals[name] for name, rows in counts.items())
            ]
            if loads:
                *_, fold = min(loads)
                folds[fold] += group
                held[fold].update(counts)
    return folds


def _deal_exact_copies(examples: Examples, count: int, seed: int) -> Groups:
    """Divide rows into folds as earlier releases did, keeping only exact copies together."""
    copies = group_by(
        tuple(map(plain, texts)) if any(texts) else row for row, texts in enumerate(examples.texts)
    )
    classes = rarest_classes(examples.labels or [])
    by_class = defaultdict(list)
    for rows in random.Random(seed).sample(copies, len(copies)):
        by_class[classes[rows[0]]].append(rows)
    in_turn = [rows for groups in by_class.values() if len(groups) > 1 for rows in groups]
    return [[row for rows in in_turn[fold::count] for row in rows] for fold in range(count)]
