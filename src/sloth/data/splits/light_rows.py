"""Keeping rows of a very low weight out of the rows that are held out.

Held-out rows count equally when they choose the epoch, the blend and the calibration. A low weight often
marks a doubtful label, and such labels would then decide as much as the trusted ones.
"""

import numpy as np

from sloth.data.examples import Examples, row_key
from sloth.data.splits.grouping import group_by

# A row is light if it has at most this share of the weight at this quantile of its class. Classes are taken
# apart, since weights that balance them say nothing about a label.
LIGHT_SHARE = 0.1
HEAVY_QUANTILE = 0.9


def rows_worth_scoring(examples: Examples, has_classes: bool) -> set[int] | None:
    """Find the rows that may be held out: all but the light ones that are tied to no heavier row.

    Args:
        examples: The train rows.
        has_classes: Whether their labels are classes, and not scores.

    Returns:
        The rows' indices, or None if any row will do.
    """
    if not examples.weights or examples.queries:
        return None
    weights = np.array(examples.weights)
    classes = [list(range(len(examples)))]
    if has_classes and examples.labels:
        classes = group_by(examples.labels)
    is_heavy = np.zeros(len(examples), dtype=bool)
    for rows in classes:
        is_heavy[rows] = weights[rows] > LIGHT_SHARE * np.quantile(weights[rows], HEAVY_QUANTILE)

    # Copies and groups are held out whole.
    linked = group_by(map(row_key, examples.texts))
    if examples.group_ids:
        groups = group_by(examples.group_ids)
        linked += [rows for rows in groups if examples.group_ids[rows[0]] is not None]
    for rows in linked:
        is_heavy[rows] = is_heavy[rows].any()

    if is_heavy.all():
        return None
    return set(np.flatnonzero(is_heavy).tolist())
