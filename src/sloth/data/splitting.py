"""Holding out a dev set that is balanced like the whole, and that the model has not already seen."""

import math
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sloth.console import log
from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, Examples, TaskSpec, classes_in, plain
from sloth.data.trained_on import TrainedOn, can_stand_for
from sloth.errors import SlothError, dataset_key
from sloth.tables import count_of

Groups = list[list[int]]  # rows that stay together

MAX_SCORE_BANDS = 10
DEV_FRACTION = 0.1
MOST_QUERIES = 2000  # enough for an interval of a point or so
# Large groups can skew a draw. Skews are in standard errors: the first needs no other draw, and past the
# second the groups are broken up.
DRAWS, EVEN, SKEWED = 20, 0.5, 2.0


def with_dev(
    dataset: Dataset,
    dev_fraction: float,
    seed: int,
    inherited: TrainedOn | None = None,
    evens_out: bool = True,
) -> Dataset:
    """No row that an earlier model trained on is held out. There is no dev set if too few others are left."""
    if dataset.dev is not None:
        return dataset
    split = partial(split_examples, dataset.train, dataset.task, dev_fraction, seed, evens_out)
    train, dev = split()
    # The usual rows where they will do, so that the run can be compared with the earlier one.
    if inherited and any(inherited.has(dev.texts, dataset.task)):
        unseen, wanted, is_enough = inherited.unseen(dataset.train, dataset.task), len(dev), False
        earlier = f"An earlier model trained on {len(dataset.train) - len(unseen):,} of these rows"
        with suppress(SlothError):
            train, dev = split(set(unseen))
            is_enough = can_stand_for(len(dev), wanted)
        if not is_enough:
            log.info(f"{earlier}, so this run is not scored. For a score, give {dataset_key('dev', 'FILE')}.")
            return dataset
        log.info(f"{earlier}, so dev is drawn from the other {len(unseen):,}.")
    size = f"{len(set(dev.groups)):,} queries" if dev.groups else f"{len(dev):,} rows"
    log.info(f"With no dev set given, {size} are held out as one.")
    seen = {key for row in train.texts for text in row if (key := plain(text))}
    if not dataset.task.ranks and (shared := sum(not seen.isdisjoint(map(plain, row)) for row in dev.texts)):
        log.info(
            f"Texts repeat too much to keep apart: {shared:,} of {len(dev):,} dev rows share one with "
            f"train, so dev scores may flatter the model. "
            f"For a clean test, give {dataset_key('dev', 'FILE')}."
        )
    return replace(dataset, train=train, dev=dev)


def split_examples(
    examples: Examples,
    task: TaskSpec,
    dev_fraction: float,
    seed: int,
    evens_out: bool = True,
    among: Set[int] | None = None,
) -> tuple[Examples, Examples]:
    """Train and dev, each in the file's order. Of the rows `among`, dev leaves half to learn from."""
    if not 0 < dev_fraction < 1:
        raise SlothError(f"dataset.dev_fraction is a share between 0 and 1, such as 0.1, not {dev_fraction}.")
    if task.ranks:
        return split_by_query(examples, dev_fraction, seed, among)
    strata = _strata(examples, task, dev_fraction)
    sizes = Counter(strata)
    quota = {stratum: min(size - 1, max(1, round(size * dev_fraction))) for stratum, size in sizes.items()}
    if among is not None:
        every_other = [row for rows in group_by(strata) for row in rows if row in among][1::2]
        offered = Counter(strata[row] for row in every_other)
        quota = {stratum: min(count, offered[stratum]) for stratum, count in quota.items()}
    texts = [tuple(sorted(map(plain, row))) for row in examples.texts]

    def skew(dev: set[int]) -> float:
        """How far its worst stratum is from its share. Infinite if it is too small or of one stratum."""
        counts, total = Counter(strata[row] for row in dev), sum(quota.values())
        if 2 * len(dev) < max(total, 1) or len(counts) < min(2, len(sizes)):
            return math.inf
        shares = {stratum: count * len(dev) / total for stratum, count in quota.items()}
        return evens_out * max(
            abs(counts[each] - share) / max(share**0.5, 1) for each, share in shares.items()
        )

    # Loosen what holds rows together only as far as it takes to fill the dev set evenly.
    for groups in [group_by(examples.groups)] if examples.groups else _groupings(texts):
        groups = [group for group in groups if among is None or among >= set(group)]
        shuffle, draws = random.Random(seed).shuffle, []
        for _ in range(DRAWS if evens_out else 1):
            shuffle(groups)
            draws.append(_draw(groups, strata, quota))
            if skew(draws[-1]) <= EVEN:
                break
        if skew(dev := min(draws, key=skew)) <= SKEWED:
            break
    if len(dev) < 2:
        raise SlothError(
            f"{count_of(len(examples), 'labelled row')} with so few of each label cannot be split into "
            f"train and dev. Add rows, or give a dev file with {dataset_key('dev', 'FILE')}."
        )
    train = [row for row in range(len(examples)) if row not in dev]
    return examples.take(train), examples.take(sorted(dev))


def split_by_query(
    examples: Examples, dev_fraction: float, seed: int, among: Set[int] | None = None
) -> tuple[Examples, Examples]:
    queries = [plain(query) for query, _ in examples.texts]
    answered = sorted({query for query, grade in zip(queries, grades_of(examples), strict=True) if grade > 0})
    if len(answered) < 4:
        raise SlothError(
            f"Only {len(answered)} different queries have a relevant document, too few to split into train "
            f"and dev. Add rows, or give a dev file with {dataset_key('dev', 'FILE')}."
        )
    count = min(max(round(dev_fraction * len(answered)), 2), MOST_QUERIES, len(answered) - 2)
    if among is not None:
        answered = sorted({queries[row] for row in among}.intersection(answered))
        if (count := min(count, len(answered) // 2)) < 2:
            raise SlothError("Too few of the queries can be held out.")
    held = set(random.Random(seed).sample(answered, count))
    train, dev = ([row for row, query in enumerate(queries) if (query in held) == side] for side in (0, 1))
    return examples.take(train), examples.take(dev)


def _strata(examples: Examples, task: TaskSpec, dev_fraction: float) -> Sequence[Hashable]:
    """Each row's rarest class, or for scores which of some equally full bands it is in."""
    if examples.labels is None:
        return [None] * len(examples)
    if task.classes:
        return rarest_classes(examples)
    scores: list[Any] = examples.labels
    ranked = sorted(scores)
    bands = max(2, min(MAX_SCORE_BANDS, int(len(scores) * dev_fraction)))
    edges = [min(ranked[len(ranked) * band // bands - 1], _below_top(ranked)) for band in range(1, bands)]
    return [bisect_left(edges, score) for score in scores]


def rarest_classes(examples: Examples) -> list[Hashable]:
    classes = [classes_in(label) for label in examples.labels or []]
    counts = Counter(each for own in classes for each in own)
    return [min(own, key=counts.__getitem__, default=None) for own in classes]


def _below_top(ranked: list[float]) -> float:
    """No edge may be higher, or scores that are mostly the highest one would all fall in one band."""
    return ranked[max(0, bisect_left(ranked, ranked[-1]) - 1)]


def _groupings(texts: Sequence[tuple[str, ...]]) -> Iterator[Groups]:
    """Rows linked by any chain of shared texts; then only rows that are the same; then each row alone."""
    yield group_by(_components(texts))
    yield group_by(texts)
    yield group_by(range(len(texts)))


def group_by(keys: Iterable[Hashable]) -> Groups:
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return list(groups.values())


def _components(texts: Sequence[tuple[str, ...]]) -> list[int]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_row: dict[str, int] = {}
    # An empty text links its row only to itself.
    links = [
        (row, first_row.setdefault(text, row) if text else row)
        for row, own in enumerate(texts)
        for text in own
    ]
    graph = coo_array(([True] * len(links), tuple(zip(*links, strict=True))), shape=(len(texts), len(texts)))
    return connected_components(graph, directed=False)[1].tolist()


def _draw(groups: Groups, strata: Sequence[Hashable], quota: dict[Hashable, int]) -> set[int]:
    """Take each group that brings dev no further from its quotas and leaves train some of every stratum."""
    wanted, left = dict(quota), Counter(strata)
    dev: set[int] = set()
    for group in groups:
        counts = Counter(strata[row] for row in group).items()
        gain = sum(wanted[stratum] ** 2 - (wanted[stratum] - count) ** 2 for stratum, count in counts)
        if gain >= 0 and all(count < left[stratum] for stratum, count in counts):
            dev.update(group)
            for stratum, count in counts:
                wanted[stratum] -= count
                left[stratum] -= count
    return dev
