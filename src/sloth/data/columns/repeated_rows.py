"""Merging the rows of one text, where each row is one annotator's vote."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from sloth.data.examples import Examples
from sloth.data.soft_label import SoftLabel
from sloth.data.splits.grouping import Groups, group_by
from sloth.runtime.labels import Label
from sloth.runtime.rows import cells_of

# Without a column that names the annotator, rows are votes only if the whole file looks designed for that.
MIN_TEXTS = 10
MIN_REPEATED_SHARE = 0.8
MIN_DISPUTED_SHARE = 0.05
MAX_USUAL_VOTES = 10  # texts that repeat more often are templates, and how often each occurs matters
MAX_CHANCE_SHARE = 0.2  # of the repeated texts may be different items that happen to have the same words


def rows_by_input(examples: Examples) -> Groups:
    """Group the indices of the rows that a model cannot tell apart. A row without text stays alone."""
    return group_by(
        (texts, *cells_of(texts).items()) if any(texts) else row for row, texts in enumerate(examples.texts)
    )


def look_like_votes(examples: Examples, groups: Groups) -> bool:
    """Return whether nearly every text has a few rows, and their labels sometimes differ."""
    labels = examples.labels or []
    disputed = [rows for rows in groups if len({labels[row] for row in rows}) > 1]
    return are_mostly_repeated(groups) and len(disputed) >= MIN_DISPUTED_SHARE * len(groups)


def are_mostly_repeated(groups: Groups) -> bool:
    """Return whether nearly every text has a few rows, as when each was given to several annotators."""
    if len(groups) < MIN_TEXTS or median(map(len, groups)) > MAX_USUAL_VOTES:
        return False
    return sum(len(rows) > 1 for rows in groups) >= MIN_REPEATED_SHARE * len(groups)


def varies_within_texts(cells: Sequence[str], groups: Groups) -> bool:
    """Return whether a column's cells differ between the rows of a text, for a good share of the texts."""
    repeated = [rows for rows in groups if len(rows) > 1]
    varying = [rows for rows in repeated if len({cells[row] for row in rows}) > 1]
    return len(varying) > MAX_CHANCE_SHARE * len(repeated)


def merge_votes(examples: Examples, groups: Groups) -> Examples:
    """Merge each group of rows into its first one, with their labels as its soft label.

    Args:
        examples: Rows with one class each. A row's weight says how much its vote counts.
        groups: The result of `rows_by_input`.

    Returns:
        A row for each group, whose weight is the mean of theirs.
    """
    labels = examples.labels or []
    weights = examples.weights or [1.0] * len(examples)
    soft_labels = []
    for rows in groups:
        amounts: dict[Label, float] = defaultdict(float)
        for row in rows:
            amounts[labels[row]] += weights[row]
        votes = dict(Counter(labels[row] for row in rows))
        soft_labels.append(replace(SoftLabel.of(amounts), votes=votes))

    merged = examples.take([rows[0] for rows in groups])
    if examples.weights:
        merged = replace(merged, weights=[fmean(weights[row] for row in rows) for rows in groups])
    leading = [label.most_likely(texts) for label, texts in zip(soft_labels, merged.texts, strict=True)]
    return replace(merged, labels=leading, soft_labels=soft_labels)
