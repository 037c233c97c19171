"""Finding a table's label column, or its several label columns with a 0/1 flag for each class."""

import re
from collections.abc import Sequence

from sloth.data.columns.reviews import names_annotator, names_bookkeeping
from sloth.data.columns.roles import Column, find_column, require_column, separator_hint
from sloth.data.columns.split_column import SPLIT_OF_WORD
from sloth.data.labels.several import is_named_list
from sloth.data.tables import Cell, Row, Table, cell_text, names
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

LABEL_NAMES = ("label", "labels")
GOLD_LABEL_NAME = "goldlabel"  # as in SNLI and MNLI, beside each annotator's own label
# A flag column stands for one class, and is set in the rows that have that class.
SET_FLAG = re.compile(r"1([.,]0+)?(e[-+]?0+)?|true|yes|x", re.IGNORECASE)
UNSET_FLAG = re.compile(r"0([.,]0+)?(e[-+]?0+)?|false|no|", re.IGNORECASE)
MAX_FLAG_SPELLINGS = 12  # in one column
MIN_ONE_HOT_SHARE = 0.8  # with fewer rows flagged, "none of them" is a class, and the flags are separate


def find_label_columns(table: Table, name: str) -> list[int] | None:
    """Find the label column of a given name.

    Args:
        table: The table to look in.
        name: The name of one column, or of several with commas between them.

    Returns:
        The positions of the columns, or None if any is missing.
    """
    position = find_column(table, name)
    if position is not None:
        return [position]
    matches = [find_column(table, part) for part in name.split(",")]
    if None in matches:
        return None
    return [position for position in matches if position is not None]


def require_label_columns(table: Table, name: str) -> list[int]:
    """Find the label columns that the user has named.

    Args:
        table: The table to look in.
        name: The name or number of one column, or of several with commas between them.

    Returns:
        The positions of the columns, each once.

    Raises:
        SlothError: If a column is missing.
    """
    name = str(name)
    positions = find_label_columns(table, name)
    if positions is None:
        positions = [require_column(table, part) for part in name.split(",")]
    return list(dict.fromkeys(positions))


def are_one_label(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Whether some label columns make one task: a single column, or a 0/1 column for each class."""
    return len(positions) < 2 or all(_is_flag_column(table, rows, position) for position in positions)


def check_are_one_label(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> None:
    """Check that label columns make one task.

    Args:
        table: The table.
        rows: Its rows.
        positions: The label columns.

    Raises:
        SlothError: If there are several, and one of them is no 0/1 flag.
    """
    if len(positions) < 2:
        return
    for position in positions:
        if not _is_flag_column(table, rows, position):
            raise SlothError(
                f"The column {table.columns[position]} of {table.name} does not hold 0 and 1, as each of "
                f"several label columns must. Name one column with {setting('label', 'NAME')}. "
                f"If they hold the votes for one label, pass {setting('votes', 'soft')}."
            )


def infer_label_columns(table: Table, rows: Sequence[Row], columns: list[Column]) -> list[int] | None:
    """Infer the label column: the one that is named like a label, or else the only one that could be.

    Args:
        table: The table.
        rows: Its rows.
        columns: Those of its columns that have no other role.

    Returns:
        The position of the label column, or of a flag column for each class. None if there is no label.

    Raises:
        SlothError: If several columns are equally likely.
    """
    if {"guess", "label"} <= set(table.columns):  # a sheet of `sloth suggest`, which may still be empty
        return [column.position for column in columns if column.name == "label"] or None

    possible = [
        column for column in _possible_labels(table, columns) if not _marks_splits(table, rows, column)
    ]
    stated = (
        [column for column in columns if column.name in table.labels]
        or [column for column in possible if names.name_key(column.name) in LABEL_NAMES]
        or [column for column in possible if names.name_key(column.name) == GOLD_LABEL_NAME]
    )
    named = [column for column in possible if names.names_label(column.name)]
    varying = [column for column in possible if column.distinct > 1]
    repeating = [column for column in varying if column.is_numeric or column.repeats]

    flags = []
    if not stated:
        flags = _flag_columns(table, rows, possible)
    flag_positions = [column.position for column in flags]
    are_one_hot = len(flags) > 1 and _is_one_hot(rows, flag_positions)
    # Two flags, or one named like a label among others, may as well be a label and a note about it.
    are_multi_hot = (
        len(flags) > 2 and len(named) != 1 and any(len(_set_flags(row, flag_positions)) > 1 for row in rows)
    )
    if (are_one_hot or are_multi_hot) and all(column in flags for column in named or repeating):
        table.note(f"read {', '.join(column.name for column in flags)} as one column for each class")
        return flag_positions

    # One flag of several says little by its name: `entailment` beside `neutral`, or `sentiment_good`.
    if are_one_hot and any(column in flags for column in named):
        named = []
    candidates = stated or named or repeating or _unlikely_labels(columns, possible)
    candidates = [column for column in candidates if not column.is_nested] or candidates
    if any(map(names_annotator, table.columns)):
        candidates = [column for column in candidates if not names_bookkeeping(column.name)] or candidates
    if len(candidates) > 1:
        flag_names = [column.name for column in flags if column in candidates]
        raise SlothError(
            f"{table.name} has several columns that could be the label: "
            f"{', '.join(column.name for column in candidates)}. Choose one with {setting('label', 'NAME')}. "
            + _several_columns_hint(flag_names, are_one_hot)
        )
    return [column.position for column in candidates] or None


def _possible_labels(table: Table, columns: list[Column]) -> list[Column]:
    """List the columns that could be the label: those that have values and are not ids.

    Of several with the same name, the first stands for all.
    """
    namesakes = set()
    for column in columns:
        namesakes |= set(table.namesakes(column.position)) - {column.position}
    possible = [
        column
        for column in columns
        if column.filled and not column.is_id and column.position not in namesakes
    ]
    if {"question", "context"} <= set(table.columns):  # in SQuAD's rows, these two describe the context
        return [column for column in possible if column.name.partition(".")[0] not in ("title", "answers")]
    return possible


def _marks_splits(table: Table, rows: Sequence[Row], column: Column) -> bool:
    """Whether a column only says which rows are for training and testing, and is not called the label."""
    own_name = column.name.rpartition(".")[2]
    if table.is_literal or names.names_label(own_name) or not 1 < column.distinct <= 3:
        return False
    splits = {SPLIT_OF_WORD.get(cell_text(row[column.position]).casefold() or "train") for row in rows}
    return None not in splits and "train" in splits


def _unlikely_labels(columns: list[Column], possible: list[Column]) -> list[Column]:
    """List the last-resort candidates for the label column, if none is named like one or repeats values."""
    short = [column for column in possible if column.words <= 3]
    varying = [column for column in short if column.distinct > 1]
    if varying:
        return varying
    if short and len(possible) == 1:
        return short
    # Spans count as empty. Choosing their column lets its reader say what is wrong with it.
    return [
        column
        for column in columns
        if column.is_list and not column.filled and names.name_key(column.name) in LABEL_NAMES
    ]


def _several_columns_hint(flag_names: list[str], are_one_hot: bool) -> str:
    if len(flag_names) < 2:
        return (
            "To train a task for each, list several. If they hold the votes for one label, list them and "
            f"pass {setting('votes', 'soft')}."
        )
    label_setting = setting("label", ",".join(flag_names))
    if are_one_hot:
        return f"For one column for each class, pass {label_setting}."
    return f"For a multi-label task, pass {label_setting} and {setting('kind', 'multilabel')}."


def label_cells(table: Table, rows: Sequence[Row], positions: list[int]) -> list[Cell]:
    """Read the raw label of each row.

    Args:
        table: The table.
        rows: Its rows.
        positions: The label column, or a flag column for each class.

    Returns:
        For each row its label or a list of labels. It is None where an annotator turned the label down.

    Raises:
        SlothError: If several columns have the label's name and contradict each other.
    """
    namesakes = table.namesakes(positions[0])
    if len(positions) > 1:
        cells = _labels_from_flags(table, rows, positions)
    elif len(namesakes) > 1:
        cells = _labels_from_namesakes(table, rows, namesakes)
    else:
        cells = [row[positions[0]] for row in rows]
    if table.answers is None:
        return cells

    declined = {"ignore", "reject"}
    if positions == [table.answers]:  # the answer is itself the label, so "reject" is a class
        declined = {"ignore"}
    table.note(f"took no label from rows whose answer is {' or '.join(sorted(declined))}")
    return [None if row[table.answers] in declined else cell for row, cell in zip(rows, cells, strict=True)]


def _labels_from_namesakes(table: Table, rows: Sequence[Row], positions: list[int]) -> list[Cell]:
    """Gather each row's labels from several columns of one name, which is how Jira exports them."""
    name = table.columns[positions[0]]
    row_labels = []
    for row in rows:
        texts = [cell_text(row[position]) for position in positions]
        row_labels.append([text for text in texts if text])

    # Columns that are always filled together, or that hold numbers, are several raters' opinions.
    are_filled_together = all(len(labels) == len(positions) for labels in row_labels if labels)
    are_numbers = all(looks_numeric(text) for labels in row_labels for text in labels)
    disagree = any(len(set(labels)) > 1 for labels in row_labels)
    if (are_filled_together or are_numbers) and disagree and not is_named_list(name):
        raise SlothError(
            f"{table.name} has {len(positions)} columns named {name}, and they disagree. Rename all but the "
            "one to learn; or if they are several labels of a row, name each of them labels."
        )
    table.note(f"read the {len(positions)} columns named {name} as one")
    return [labels if len(labels) > 1 else "".join(labels) for labels in row_labels]


def _labels_from_flags(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> list[Cell]:
    """Read each row's classes from one 0/1 column for each class.

    A class is named after its column.
    """
    class_names = dict(zip(positions, class_names_of(table, positions), strict=True))
    values = {cell_text(row[position]) for row in rows for position in positions}
    unknown = _unknown_flags(table, values)
    if unknown:
        table.doubt(
            f"took no label from rows that have {' or '.join(sorted(unknown)):.80} in a class's column"
        )
    writes_zeros = any(value and not SET_FLAG.fullmatch(value) for value in values - unknown)

    cells: list[Cell] = []
    for row in rows:
        row_values = {cell_text(row[position]) for position in positions}
        is_not_labelled_yet = row_values == {""} and writes_zeros
        if is_not_labelled_yet or row_values & unknown:
            cells.append(None)
        else:
            cells.append([class_names[position] for position in _set_flags(row, positions)])
    return cells


def class_names_of(table: Table, positions: Sequence[int]) -> list[str]:
    """Name each column's class after the column, without a prefix that all share, like `label_`."""
    column_names = [table.columns[position] for position in positions]
    prefix = _shared_prefix(column_names)
    return [name.removeprefix(prefix) for name in column_names]


def _shared_prefix(column_names: Sequence[str]) -> str:
    """Find the longest start of all the names that ends in a separator, and leaves some of each name."""
    first = column_names[0]
    longest = ""
    for separator in re.finditer(r"[_.:= ]", first):
        prefix = first[: separator.end()]
        if all(name.startswith(prefix) and name != prefix for name in column_names):
            longest = prefix
    return longest


def no_label_error(table: Table) -> SlothError:
    """Build the error for a table whose label column is empty or missing."""
    for position, name in enumerate(table.columns):
        if names.names_label(name) and not any(cell_text(row[position]) for row in table.rows()):
            return SlothError(
                f"The label column {name} of {table.name} is empty in every row. "
                f"Fill it in, or name another with {setting('label', 'NAME')}."
            )
    return SlothError(
        f"{table.name} seems to have no label column. Its columns are: {', '.join(table.columns)}. "
        f"Add one, or name it with {setting('label', 'NAME')}.{separator_hint(table)}"
    )


def _flag_columns(table: Table, rows: Sequence[Row], columns: list[Column]) -> list[Column]:
    few_valued = [column for column in columns if column.distinct <= MAX_FLAG_SPELLINGS]
    if len(few_valued) < 2:
        return []
    return [column for column in few_valued if _is_flag_column(table, rows, column.position)]


def _missing_flags(table: Table) -> set[str]:
    """Return the cells that the user has named as missing, also as a column of floats spells them."""
    if table.is_literal:
        return set()
    named = {cell_text(value) for value in table.missing} - {""}
    return named | {f"{value}.0" for value in named}


def _unknown_flags(table: Table, values: set[str]) -> set[str]:
    """Pick those values of flag columns that say neither that a class applies nor that it does not."""
    unknown = values & _missing_flags(table)
    unset = {value for value in values if value and UNSET_FLAG.fullmatch(value)}
    if unset and not table.is_literal:  # without any zeros, -1 is how the file writes "no"
        unknown |= {value for value in values - unset if value and not SET_FLAG.fullmatch(value)}
    return unknown


def _is_flag_column(table: Table, rows: Sequence[Row], position: int) -> bool:
    values = {cell_text(row[position]) for row in rows} - _missing_flags(table)
    unset = {value for value in values if UNSET_FLAG.fullmatch(value)}
    return bool(unset) and values != {""} and all(SET_FLAG.fullmatch(value) for value in values - unset)


def _is_one_hot(rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Whether no row has several of these flags set, and nearly all have one."""
    row_flags = [_set_flags(row, positions) for row in rows]
    if any(len(flags) > 1 for flags in row_flags):
        return False
    classes = [flags[0] for flags in row_flags if flags]
    return len(classes) >= MIN_ONE_HOT_SHARE * len(rows) and len(set(classes)) > 1


def _set_flags(row: Row, positions: Sequence[int]) -> list[int]:
    return [position for position in positions if SET_FLAG.fullmatch(cell_text(row[position]))]
