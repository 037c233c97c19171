"""Drawing a random dev set that has the same balance of labels as all the rows."""

import math
import random
from collections import Counter
from collections.abc import Hashable, Sequence, Set

from sloth.data.splits.grouping import Groups, RowLinks, group_by
from sloth.data.splits.options import SplitOptions
from sloth.data.tables import count_of
from sloth.errors import SlothError, dataset_key

# Large sets of linked rows can skew a draw. Skews are measured in standard errors.
MAX_DRAWS = 20
EVEN_ENOUGH = 0.5  # no further draw is needed
TOO_SKEWED = 2.0  # the rows are linked more loosely

Quotas = dict[Hashable, int]  # how many rows of each stratum dev should get


def draw_stratified(
    links: RowLinks, strata: Sequence[Hashable], options: SplitOptions, among: Set[int] | None = None
) -> set[int]:
    """Draw a stratified dev set, keeping related rows in the same split as far as possible.

    Args:
        links: The rows, and which of them belong together.
        strata: The stratum of each row.
        options: The size of dev, and the seed.
        among: The only rows that may be drawn. Half of them are left to learn from.

    Returns:
        The indices of the dev rows.

    Raises:
        SlothError: If there are too few rows or groups to split.
    """
    quotas = _quotas(strata, options.dev_fraction, among)
    attempts = []
    for groups in links.groupings():
        if among is not None:
            groups = [group for group in groups if among >= set(group)]
        dev = _best_draw(groups, strata, quotas, options)
        skew = _skew(dev, strata, quotas, options)
        attempts.append((skew, dev))
        if skew <= TOO_SKEWED:
            break
    else:
        if links.examples.group_ids:
            # The groups cause the skew, so parting near-duplicates would gain nothing.
            usable = [rows for skew, rows in attempts if skew < math.inf]
            dev = usable[0] if usable else _smallest_groups(groups, strata, sum(quotas.values()))

    if len(dev) >= 2:
        return dev
    give_dev = f"give a dev file with {dataset_key('dev', 'FILE')}"
    if links.examples.group_ids:
        raise SlothError(
            "No group can be held out, because train would be left without one of the labels. "
            f"Set {dataset_key('group', 'none')}, or {give_dev}."
        )
    raise SlothError(
        f"{count_of(len(strata), 'labelled row')} with so few of each label cannot be split into "
        f"train and dev. Add rows, or {give_dev}."
    )


def _quotas(strata: Sequence[Hashable], dev_fraction: float, among: Set[int] | None) -> Quotas:
    quotas = {}
    for stratum, size in Counter(strata).items():
        quotas[stratum] = min(size - 1, max(1, round(size * dev_fraction)))
    if among is None:
        return quotas
    eligible = [row for rows in group_by(strata) for row in rows if row in among]
    offered = Counter(strata[row] for row in eligible[1::2])
    return {stratum: min(quota, offered[stratum]) for stratum, quota in quotas.items()}


def _best_draw(groups: Groups, strata: Sequence[Hashable], quotas: Quotas, options: SplitOptions) -> set[int]:
    generator = random.Random(options.seed)
    draws = []
    for _ in range(MAX_DRAWS if options.balances_draws else 1):
        generator.shuffle(groups)
        dev = _draw(groups, strata, quotas)
        skew = _skew(dev, strata, quotas, options)
        draws.append((skew, dev))
        if skew <= EVEN_ENOUGH:
            break
    return min(draws, key=lambda draw: draw[0])[1]


def _draw(groups: Groups, strata: Sequence[Hashable], quotas: Quotas) -> set[int]:
    """Pick groups of rows for dev until each stratum has its quota, leaving train some of every stratum."""
    wanted = dict(quotas)
    unfilled = {stratum for stratum, quota in quotas.items() if quota > 0}
    left = Counter(strata)
    dev: set[int] = set()
    for group in groups:
        if all(strata[row] not in unfilled for row in group):
            continue
        counts = Counter(strata[row] for row in group).items()
        gain = sum(wanted[stratum] ** 2 - (wanted[stratum] - count) ** 2 for stratum, count in counts)
        if gain < 0 or any(count >= left[stratum] for stratum, count in counts):
            continue
        dev.update(group)
        for stratum, count in counts:
            wanted[stratum] -= count
            left[stratum] -= count
            if wanted[stratum] <= 0:
                unfilled.discard(stratum)
        if not unfilled:
            break
    return dev


def _skew(dev: set[int], strata: Sequence[Hashable], quotas: Quotas, options: SplitOptions) -> float:
    """Measure how far a dev set's worst stratum is from its quota. An unusable dev set gets infinity."""
    counts = Counter(strata[row] for row in dev)
    wanted = sum(quotas.values())
    if 2 * len(dev) < max(wanted, 1) or len(counts) < min(2, len(quotas)):
        return math.inf
    if not options.balances_draws:
        return 0.0
    shares = {stratum: quota * len(dev) / wanted for stratum, quota in quotas.items()}
    return max(abs(counts[stratum] - share) / max(share**0.5, 1) for stratum, share in shares.items())


def _smallest_groups(groups: Groups, strata: Sequence[Hashable], wanted: int) -> set[int]:
    """Make a dev set from the smallest groups of rows, for data in which every group is too large.

    It takes the fewest rows that cover two strata.
    """
    left = Counter(strata)
    dev: set[int] = set()
    dev_strata: set[Hashable] = set()
    for group in sorted(groups, key=len):
        counts = Counter(strata[row] for row in group)
        is_needed = len(dev) < wanted or (len(dev_strata) < 2 and not dev_strata.issuperset(counts))
        if is_needed and all(count < left[stratum] for stratum, count in counts.items()):
            dev.update(group)
            dev_strata.update(counts)
            left -= counts
    return dev
