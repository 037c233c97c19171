"""Recognising a crowdsourcing export, which says who labelled each row and whether that work was approved."""

from collections import Counter
from collections.abc import Sequence

from sloth.data.tables import ReadOptions, Row, Table, cell_text, count_of, names
from sloth.data.tables.filtering import find_filtered_column
from sloth.errors import SlothError, where_setting

ANNOTATOR_WORDS = {"worker", "annotator", "rater", "labeler", "labeller", "contributor"}
STATUS_WORDS = {"status", "state", "review", "verdict"}
REJECTED = {"rejected", "discarded", "declined"}
NOT_REJECTED = {"approved", "accepted", "submitted", "pending", "completed", ""}
# The words in the names of columns that describe the work, and not the text.
BOOKKEEPING_WORDS = {
    *ANNOTATOR_WORDS,
    *STATUS_WORDS,
    *names.ID_WORDS,
    *("hit", "hitid", "assignment", "assignments", "time", "seconds", "duration", "approval", "reward"),
}
WORK_WORDS = {"item", "task", "unit", "work", "lead", "spent", "in", "ms"}  # which alone may mean anything


def find_review_column(table: Table, rows: Sequence[Row]) -> int | None:
    """Find the column that says whether each annotator's work was approved.

    Args:
        table: The table. It has no such column unless another names the annotator.
        rows: Its rows.

    Returns:
        The column's position, or None.
    """
    if table.is_literal or all(ANNOTATOR_WORDS.isdisjoint(names.words(name)) for name in table.columns):
        return None
    for position, name in enumerate(table.columns):
        if STATUS_WORDS.isdisjoint(names.words(name)):
            continue
        values = {cell_text(row[position]).casefold() for row in rows}
        if any(values) and values <= REJECTED | NOT_REJECTED:
            return position
    return None


def names_annotator(name: str) -> bool:
    """Return whether a column's name, such as WorkerId, says that it holds who labelled each row."""
    other_words = set(names.words(name)) - names.ID_WORDS - {"name", "email"}
    return len(other_words) == 1 and other_words <= ANNOTATOR_WORDS


def names_bookkeeping(name: str) -> bool:
    """Return whether a column's whole name, such as item or WorkTimeInSeconds, is about the annotating."""
    return names_annotator(name) or set(names.words(name)) <= BOOKKEEPING_WORDS | WORK_WORDS


def is_bookkeeping(table: Table, rows: Sequence[Row], name: str) -> bool:
    """Return whether the column `name` describes the labelling of a row, as the time that it took does."""
    if names_annotator(name) and not table.is_literal:
        return True
    return not BOOKKEEPING_WORDS.isdisjoint(names.words(name)) and find_review_column(table, rows) is not None


def check_no_rejected_work(
    table: Table, rows: Sequence[Row], label: Sequence[int], options: ReadOptions
) -> None:
    """Check that no label comes from rejected work, unless the user has selected such rows.

    Args:
        table: The table.
        rows: Its rows.
        label: The positions of the label columns.
        options: The options that the table was read with.

    Raises:
        SlothError: If some rows are marked as rejected.
    """
    position = find_review_column(table, rows)
    selected = [find_filtered_column(table, name) for name in options.where or ()]
    if position is None or position in (*label, *selected):
        return
    counts = Counter(cell_text(row[position]) for row in rows)
    rejected = [value for value in counts if value.casefold() in REJECTED]
    if not rejected:
        return

    name = table.columns[position]
    others = [value for value in counts if value not in rejected]
    rejected_rows = count_of(sum(counts[value] for value in rejected), "row")
    hint = f"To use every row, pass {where_setting(name, list(counts))}."
    if others:
        hint = f"To leave them out, pass {where_setting(name, others)}. {hint}"
    raise SlothError(
        f"{table.name} has {rejected_rows} whose {name} is {' or '.join(rejected)}, "
        f"so their labels are probably wrong. {hint}"
    )
