"""Holding out a dev set that is balanced like all the rows, and that the model has not already seen."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

from sloth.data.examples import Examples, plain
from sloth.data.tables import count_of
from sloth.errors import SlothError, dataset_key
from sloth.runtime.labels import Label, classes_in

Groups = list[list[int]]  # rows that stay together

# Large groups can skew a draw. Skews are in standard errors: the first needs no other draw, and past the
# second the groups are broken up.
DRAWS, EVEN, SKEWED = 20, 0.5, 2.0


def split_evenly(
    examples: Examples,
    strata: Sequence[Hashable],
    dev_fraction: float,
    seed: int,
    evens_out: bool,
    among: Set[int] | None,
) -> tuple[Examples, Examples]:
    """Dev gets its share of each stratum, and as far as that allows, no text that train has."""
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
    for groups in [group_by(examples.queries)] if examples.queries else _groupings(texts):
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


def rarest_classes(labels: Sequence[Label]) -> list[Hashable]:
    classes = list(map(classes_in, labels))
    counts = Counter(each for own in classes for each in own)
    return [min(own, key=counts.__getitem__, default=None) for own in classes]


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
