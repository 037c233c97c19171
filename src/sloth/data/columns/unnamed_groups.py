"""Recognising a column of customers by its values alone: it has many of them, each in a few rows.

A category with that many values can look the same. In doubt it is taken for groups too, because a model that
learns the label of each customer gets a dev score that new customers will not see.
"""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from sloth.data.columns.screening import category_codes, parse_numbers
from sloth.data.tables import Row, Table, cell_text, names
from sloth.runtime.cells import is_sequence

MAX_NAME_WORDS = 4  # on average. Longer cells are texts
MIN_SHARE_OF_REPEATS = 0.1
MIN_SHARE_OF_REPEATED_PHRASES = 0.5  # short texts repeat now and then, so names of several words need more
MIN_SHARE_OF_NAMES = 0.8
MIN_Z_SCORE = 3.5
MIN_SHARE_OF_RANDOM_GAP = 0.5

# A column is a category if it only hints at the label, and a typical row shares its value with many others.
CATEGORY_SHARE_OF_RANDOM_GAP = 0.75  # that is left between the labels of rows with the same value
CATEGORY_ROWS = 25

AMOUNT_WORDS = {"age", "amount", "count", "price", "quantity", "total", "year", "days", "length", "size"}
# A name begins with a letter or an @, as amounts, lists and most dates do not.
NAME = re.compile(r"@?[^\W\d]")
DATE_IN_WORDS = re.compile(r"([^\W\d]+[.,]? ){1,2}\d\d?\w{0,2},? \d\d.*|[^\W\d]+[ -](19|20)\d\d")


def has_values_of_groups(
    table: Table, rows: Sequence[Row], position: int, group_ids: Sequence[str | None], label: Sequence[int]
) -> bool:
    """Decide whether a column whose name says nothing holds the names or numbers of groups.

    Args:
        table: The table.
        rows: Its rows.
        position: The column.
        group_ids: Its value in each row, or None where it has none.
        label: The positions of the label columns.

    Returns:
        Whether it has more values than rows for each value, they are names or arbitrary numbers, and they
        do not behave as a category's do.
    """
    if not table.has_header or _describes_text(table, position):
        return False
    if any(isinstance(row[position], dict) or is_sequence(row[position]) for row in rows):
        return False
    sizes = Counter(filter(None, group_ids))
    share_of_repeats = 1 - len(sizes) / sizes.total()
    if len(sizes) < sizes.total() / len(sizes) or share_of_repeats < MIN_SHARE_OF_REPEATS:
        return False

    grouped_rows = [row for row, group_id in zip(rows, group_ids, strict=True) if group_id]
    values = list(filter(None, group_ids))
    label_columns = [[cell_text(row[column]) for row in grouped_rows] for column in label]
    typical_size = fmean(sizes[value] for value in values)
    if typical_size >= CATEGORY_ROWS and label_columns:
        codes = category_codes(values)
        if all(_only_hint_at(codes, labels) for labels in label_columns):
            return False

    if all(value.isdecimal() for value in sizes):
        if AMOUNT_WORDS.intersection(names.words(table.columns[position])):
            return False
        numbers = np.array(values, dtype=float)
        return any(_are_arbitrary_numbers(numbers, labels) for labels in label_columns)

    mean_words = fmean(len(value.split()) for value in sizes)
    if mean_words > MAX_NAME_WORDS or (mean_words > 1 and share_of_repeats < MIN_SHARE_OF_REPEATED_PHRASES):
        return False
    like_names = [value for value in sizes if NAME.match(value) and not DATE_IN_WORDS.fullmatch(value)]
    return len(like_names) >= MIN_SHARE_OF_NAMES * len(sizes)


def _describes_text(table: Table, position: int) -> bool:
    """Return whether a column is named as a text or a title, or is one side's, as `left_brand` is."""
    name = table.columns[position]
    if names.names_text(name) or names.names_title(name):
        return True
    return any(names.precedes(name, other) or names.precedes(other, name) for other in table.columns)


def _only_hint_at(codes: np.ndarray, labels: Sequence[str]) -> bool:
    """Test whether the labels of rows with the same code differ nearly as much as those of any two rows."""
    within, _, random_gap = _label_gaps(codes, labels)
    return bool(within.mean() >= CATEGORY_SHARE_OF_RANDOM_GAP * random_gap)


def _are_arbitrary_numbers(numbers: np.ndarray, labels: Sequence[str]) -> bool:
    """Test whether numbers are ids: equal ones have like labels, and neighbouring ones do not.

    With an amount, such as an age, rows with neighbouring numbers are about as alike as those with the same.
    """
    within, between, random_gap = _label_gaps(numbers, labels)
    if between.mean() < MIN_SHARE_OF_RANDOM_GAP * random_gap:
        return False
    standard_error = np.concatenate([within, between]).std() * np.sqrt(1 / len(within) + 1 / len(between))
    return bool(between.mean() - within.mean() > MIN_Z_SCORE * standard_error)


def _label_gaps(numbers: np.ndarray, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray, float]:
    """Sort rows by their numbers, and measure how far each row's label is from that of the next.

    Returns:
        The gaps between rows with the same number, those between the others, and the mean gap by chance.
    """
    from scipy.stats import rankdata

    scores = parse_numbers(labels)
    if scores is None:
        targets = category_codes(labels)
    else:
        targets = rankdata(np.nan_to_num(scores))

    def label_gaps(order: np.ndarray) -> np.ndarray:
        gaps = np.abs(np.diff(targets[order]))
        if scores is None:
            return np.sign(gaps)  # classes are only the same or different
        return gaps

    shuffled = np.random.default_rng(0).permutation(len(numbers))  # the file may be sorted by label
    by_number = shuffled[np.argsort(numbers[shuffled], kind="stable")]
    gaps = label_gaps(by_number)
    is_same_number = np.diff(numbers[by_number]) == 0
    return gaps[is_same_number], gaps[~is_same_number], label_gaps(shuffled).mean()
