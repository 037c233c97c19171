"""Cutting splits down to fewer rows, for a quick run or a learning curve."""

import numpy as np

from sloth.data.collection import grades_of
from sloth.data.examples import Examples
from sloth.data.splits.grouping import group_by

MIN_QUERIES = 2


def sample_rows(examples: Examples, count: int | None) -> Examples:
    """Return a random subset that is the same whatever the run's seed.

    The first rows would not do, as files are often sorted by label or topic.

    Args:
        examples: The rows. Those of a ranking are taken as whole queries, and two at least.
        count: The most rows to keep, or None for all.
    """
    if count is None or count >= len(examples):
        return examples
    generator = np.random.default_rng(0)
    if not examples.queries:
        return examples.take(sorted(generator.permutation(len(examples))[:count].tolist()))

    grades = grades_of(examples)
    answered = [rows for rows in group_by(examples.queries) if any(grades[row] > 0 for row in rows)]
    kept: list[int] = []
    for taken, index in enumerate(generator.permutation(len(answered))):
        if taken >= MIN_QUERIES and len(kept) + len(answered[index]) > count:
            break
        kept += answered[index]
    return examples.take(sorted(kept))
