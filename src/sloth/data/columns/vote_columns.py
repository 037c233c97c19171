"""Finding and reading several label columns that together are one soft label.

There is either a column for each class, with its votes or its probability, or a column for each annotator.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sloth.data.columns.label_choice import class_names_of
from sloth.data.columns.reviews import ANNOTATOR_WORDS
from sloth.data.columns.roles import SAMPLE_ROWS, Column
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import read_numbers
from sloth.data.labels.tallies import Tallies
from sloth.data.labels.votes import VOTE_WORDS, are_probabilities, as_amounts, tallies_of_amounts
from sloth.data.tables import Cell, Row, Table, cell_text, names

SOFT_LABEL_WORDS = {*names.LABEL_WORDS, *VOTE_WORDS, "probs", "probabilities", "distribution", "counts"}
MIN_ROWS = 8  # in fewer, numbers may add up by chance


def infer_vote_columns(table: Table, rows: Sequence[Row], columns: Sequence[Column]) -> list[int]:
    """Find the soft label of a table whose label the user has not named.

    Args:
        table: The table.
        rows: Its rows.
        columns: Those of its columns that have no other role.

    Returns:
        The position of a column of dicts from class to number, or those of a column for each class. The list
        is empty if there is neither, or if another column is named like the label.
    """
    sample = rows[:SAMPLE_ROWS]
    own_columns = [column for column in columns if not column.is_nested]
    named = [column.position for column in own_columns if names.names_label(column.name)]
    for column in own_columns:
        is_named = not SOFT_LABEL_WORDS.isdisjoint(names.words(column.name))
        is_only_choice = is_named and set(named) <= {column.position}
        if is_only_choice and as_amounts([row[column.position] for row in sample]):
            return [column.position]

    numeric = [column.position for column in own_columns if column.is_numeric and not column.is_id]
    if table.labels or not set(named) <= set(numeric) or len(numeric) < 2:
        return []
    if any(column.repeats and column.distinct > 1 and not column.is_numeric for column in own_columns):
        return []  # that column may as well be the label
    matrix = _as_matrix(sample, numeric)
    if matrix is None:
        return []
    totals = [index for index in range(len(numeric)) if np.allclose(2 * matrix[:, index], matrix.sum(1))]
    positions = [position for index, position in enumerate(numeric) if index not in totals[:1]]
    # Numbers that add up are common, so a column that is named like a label must be one of several.
    if len(named) != 1 and set(named) <= set(positions) and _add_up(table, sample, positions):
        return positions
    return []


def are_vote_columns(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Return whether several label columns are one soft label, going by their names or their sums."""
    if len(positions) < 2:
        return False
    sample = rows[:SAMPLE_ROWS]
    if not _are_annotators(table, positions):
        return _add_up(table, sample, positions)
    matrix = _as_matrix(sample, positions)
    return matrix is None or bool(np.isin(matrix, (0, 1)).all())  # other numbers may be scores


def may_count_votes(rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Return whether some columns hold only numbers of at least 0, and so might be votes for each class."""
    return _as_matrix(rows[:SAMPLE_ROWS], positions) is not None


def read_vote_columns(
    table: Table, rows: Sequence[Row], positions: Sequence[int], decimal: str | None
) -> Tallies:
    """Read a column for each class, or for each annotator, as one tally for each row.

    Args:
        table: The table.
        rows: Its rows.
        positions: The label columns.
        decimal: The decimal mark, if the user has named it.

    Returns:
        Each row's votes or probabilities. An empty cell is no vote.

    Raises:
        SlothError: If a class's column holds something other than votes or probabilities.
    """
    name = ",".join(table.columns[position] for position in positions)
    columns = [
        LabelColumn.read(table, table.columns[position], [row[position] for row in rows], decimal)
        for position in positions
    ]
    if _are_annotators(table, positions) or not any(column.numeric for column in columns):
        table.doubt(f"read {name} as one annotator's vote each")
        row_votes = zip(*(column.texts for column in columns), strict=True)
        return Tallies([dict(Counter(filter(None, votes))) for votes in row_votes], are_votes=True)

    amounts: list[dict[Cell, float]] = [{} for _ in rows]
    for class_name, column in zip(class_names_of(table, positions), columns, strict=True):
        numbers = read_numbers(column)
        for row, text in enumerate(column.texts):
            if text in numbers:
                amounts[row][class_name] = float(numbers[text])
            elif text:
                raise column.refuse(
                    text, "is no count of votes or probability. Correct it, or leave it empty."
                )
    return tallies_of_amounts(table, name, amounts)


def _are_annotators(table: Table, positions: Sequence[int]) -> bool:
    """Whether the columns' names differ only in who annotated, as rater_1 and rater_2 do."""
    name_words = [names.words(table.columns[position]) for position in positions]
    if any(ANNOTATOR_WORDS.isdisjoint(words) for words in name_words):
        return False
    # In annotator_topic and annotator_tone, what differs is the task.
    shared = set(name_words[0]).intersection(*name_words[1:])
    return all(word.isdigit() or len(word) == 1 for words in name_words for word in set(words) - shared)


def _add_up(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Whether columns add up to 1, to one number of annotators, or to another column, in every row."""
    matrix = _as_matrix(rows, positions)
    if matrix is None or len(positions) < 2 or np.isin(matrix, (0, 1)).all():  # a flag for each class
        return False
    is_labelled = matrix.any(1)
    sums = matrix.sum(1)
    if is_labelled.sum() < MIN_ROWS:
        return False
    if not np.array_equal(matrix, matrix.round()):
        return are_probabilities(matrix.tolist())
    if np.ptp(sums[is_labelled]) == 0:
        return True
    for position in set(range(len(table.columns))).difference(positions):
        totals = _as_matrix(rows, [position])
        # A total of several marks has few zeros, whereas annotators usually leave some class without a vote.
        if totals is not None and np.array_equal(totals[:, 0], sums):
            return bool((matrix == 0).any(1).mean() > 0.5)
    return False


def _as_matrix(rows: Sequence[Row], positions: Sequence[int]) -> np.ndarray | None:
    """Read columns as [rows, columns], with 0 for an empty cell. None if any is text or is negative."""
    try:
        numbers = [
            [float(cell_text(row[index]).replace(",", ".") or 0) for index in positions] for row in rows
        ]
    except ValueError:
        return None
    matrix = np.array(numbers)
    if not (np.isfinite(matrix).all() and matrix.min() >= 0):
        return None
    return matrix
