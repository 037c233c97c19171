"""Drawing the dev set of a ranking, which is made of whole queries."""

import random
from collections.abc import Set

from sloth.data.collection import grades_of
from sloth.data.examples import plain
from sloth.data.splits.grouping import Groups, RowLinks
from sloth.data.splits.options import SplitOptions
from sloth.errors import SlothError, dataset_key

MIN_QUERIES = 2  # on each side
MAX_DEV_QUERIES = 2000  # enough for an interval of a point or so


def draw_queries(links: RowLinks, options: SplitOptions, among: Set[int] | None = None) -> set[int]:
    """Draw queries that have a relevant document, along with the queries that are linked to them.

    Args:
        links: The rows of a ranking, and which of them belong together.
        options: The size of dev, and the seed.
        among: The only rows that may be drawn. Half of their queries are left to learn from.

    Returns:
        The indices of the dev rows.

    Raises:
        SlothError: If there are too few queries or groups to split.
    """
    examples = links.examples
    answered = {
        row: plain(examples.texts[row][0]) for row, grade in enumerate(grades_of(examples)) if grade > 0
    }
    total = len(set(answered.values()))
    give_dev = f"give a dev file with {dataset_key('dev', 'FILE')}"
    if total < 2 * MIN_QUERIES:
        raise SlothError(
            f"Only {total} different queries have a relevant document, too few to split into "
            f"train and dev. Add rows, or {give_dev}."
        )
    wanted = min(max(round(options.dev_fraction * total), MIN_QUERIES), MAX_DEV_QUERIES, total - MIN_QUERIES)
    if among is not None:
        wanted = min(wanted, len({query for row, query in answered.items() if row in among}) // 2)
        if wanted < MIN_QUERIES:
            raise SlothError("Too few of the queries can be held out.")

    for groups in links.groupings():
        if among is not None:
            groups = [group for group in groups if among >= set(group)]
        dev = _draw(groups, answered, wanted, options.seed)
        drawn = len({answered[row] for row in dev if row in answered})
        if max(MIN_QUERIES, wanted / 2) <= drawn <= total - MIN_QUERIES:
            return dev
    raise SlothError(
        f"The queries are in too few groups to hold some out. Set {dataset_key('group', 'none')}, "
        f"or {give_dev}."
    )


def _draw(groups: Groups, answered: dict[int, str], wanted: int, seed: int) -> set[int]:
    """Take random groups of rows until they hold the wanted number of queries."""
    candidates = []
    for group in groups:
        queries = sorted({answered[row] for row in group if row in answered})
        if queries:
            candidates.append((queries, group))
    candidates.sort()
    # A group of most of the queries would leave too little to train on.
    total = sum(len(queries) for queries, _ in candidates)
    candidates = [(queries, group) for queries, group in candidates if 2 * len(queries) <= total]

    dev: set[int] = set()
    drawn = 0
    for queries, group in random.Random(seed).sample(candidates, min(wanted, len(candidates))):
        dev.update(group)
        drawn += len(queries)
        if drawn >= wanted:
            break
    return dev
