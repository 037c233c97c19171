"""Which column holds the label; or which several do, one for each class."""

import re
from collections.abc import Sequence

from sloth.data.columns.roles import Column, find_column, require_column, separator_hint
from sloth.data.labels.several import is_named_list
from sloth.data.tables import Cell, Row, Table, cell_text, names
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

LABEL_NAMES = ("label", "labels")
# Flags: a column for each class, with a 1 in the rows that have it.
SET = re.compile(r"1([.,]0+)?(e[-+]?0+)?|true|yes|x", re.IGNORECASE)
UNSET = re.compile(r"0([.,]0+)?(e[-+]?0+)?|false|no|", re.IGNORECASE)
MAX_SPELLINGS = 12  # of the two, in one column
LEAST_MARKED = 0.8  # with fewer rows marked, "none of them" is a class, and these are separate flags


def find_label_columns(table: Table, name: str) -> list[int] | None:
    """The column of that name; or with commas in it, the columns that it lists."""
    if (position := find_column(table, name)) is not None:
        return [position]
    listed = [position for part in name.split(",") if (position := find_column(table, part)) is not None]
    return listed if len(listed) > name.count(",") else None


def require_label_columns(table: Table, name: str) -> list[int]:
    name = str(name)
    found = find_label_columns(table, name) or [require_column(table, part) for part in name.split(",")]
    return list(dict.fromkeys(found))


def are_one_label(rows: Sequence[Row], positions: Sequence[int]) -> bool:
    return len(positions) < 2 or all(_is_flag_column(rows, position) for position in positions)


def check_are_one_label(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> None:
    for position in positions if len(positions) > 1 else ():
        if not _is_flag_column(rows, position):
            raise SlothError(
                f"The column {table.columns[position]} of {table.name} does not hold 0 and 1, as each of "
                f"several label columns must. Name one column with {setting('label', 'NAME')}."
            )


def infer_label_columns(table: Table, rows: Sequence[Row], columns: list[Column]) -> list[int] | None:
    """The one among `columns` that is named like a label, or else the one that could be a label."""
    repeats = {at for c in columns for at in table.namesakes(c.position) if at != c.position}
    possible = [c for c in columns if c.filled and not c.is_id and c.position not in repeats]
    if {"guess", "label"} <= {*table.columns}:  # a sheet of `sloth suggest`, which may still be empty
        return [c.position for c in columns if c.name == "label"] or None
    if {"question", "context"} <= {*table.columns}:  # SQuAD's rows, flat: these describe the context
        possible = [c for c in possible if c.name.partition(".")[0] not in ("title", "answers")]
    stated = [c for c in columns if c.name in table.labels]
    stated = stated or [c for c in possible if names.name_key(c.name) in LABEL_NAMES]
    named = [c for c in possible if names.names_label(c.name)]
    varying = [c for c in possible if c.distinct > 1]
    repeating = [c for c in varying if c.is_numeric or c.repeats]

    few = [] if stated else [c for c in possible if c.distinct <= MAX_SPELLINGS]
    flags = [c for c in few if _is_flag_column(rows, c.position)] if len(few) > 1 else []
    positions = [c.position for c in flags]
    are_classes = len(flags) > 1 and _is_one_hot(rows, positions)
    # Two flags, or one named like a label among others, may as well be a label and a note about it.
    are_labels = len(flags) > 2 and len(named) != 1 and any(len(_marked(row, positions)) > 1 for row in rows)
    if (are_classes or are_labels) and all(c in flags for c in named or repeating):
        table.note(f"read {', '.join(c.name for c in flags)} as one column for each class")
        return positions

    short = [c for c in varying if c.words <= 3]
    lone = possible if len(possible) == 1 and possible[0].words <= 3 else []
    # One flag of several says little by its name: `entailment` beside `neutral`, or `sentiment_good`.
    is_one_of_classes = are_classes and any(c in flags for c in named)
    # Spans count as empty. Choosing their column lets its reading say what is wrong.
    spans = [c for c in columns if c.is_list and not c.filled and names.name_key(c.name) in LABEL_NAMES]
    candidates = stated or ([] if is_one_of_classes else named) or repeating or short or lone or spans
    candidates = [c for c in candidates if not c.is_nested] or candidates
    if len(candidates) > 1:
        raise SlothError(
            f"{table.name} has several columns that could be the label: "
            f"{', '.join(c.name for c in candidates)}. Choose one with {setting('label', 'NAME')}."
            + _about_flags([c.name for c in flags if c in candidates], are_classes)
        )
    return [candidates[0].position] if candidates else None


def label_cells(table: Table, rows: Sequence[Row], positions: list[int]) -> list[Cell]:
    """For each row its label, or a list of them. A row whose label was turned down has none."""
    if len(positions) > 1:
        cells = _flagged_labels(table, rows, positions)
    elif len(namesakes := table.namesakes(positions[0])) > 1:
        cells = _gathered(table, rows, namesakes)
    else:
        cells = [row[positions[0]] for row in rows]
    if table.answers is None:
        return cells
    declined = {"ignore"} if positions == [table.answers] else {"ignore", "reject"}
    table.note(f"took no label from rows whose answer is {' or '.join(sorted(declined))}")
    return [None if row[table.answers] in declined else cell for row, cell in zip(rows, cells, strict=True)]


def _gathered(table: Table, rows: Sequence[Row], positions: list[int]) -> list[Cell]:
    """Jira gives each of a row's labels a column of the same name, and leaves the rest blank."""
    name = table.columns[positions[0]]
    lists = [[text for at in positions if (text := cell_text(row[at]))] for row in rows]
    are_opinions = all(len(own) == len(positions) for own in lists if own) or all(
        looks_numeric(text) for own in lists for text in own
    )
    if are_opinions and not is_named_list(name) and any(len(set(own)) > 1 for own in lists):
        raise SlothError(
            f"{table.name} has {len(positions)} columns named {name}, and they disagree. Rename all but the "
            "one to learn; or if they are several labels of a row, name each of them labels."
        )
    table.note(f"read the {len(positions)} columns named {name} as one")
    return [own if len(own) > 1 else "".join(own) for own in lists]


def _about_flags(flags: list[str], are_classes: bool) -> str:
    if are_classes and len(flags) > 1:
        return f" For one column for each class, pass {setting('label', ','.join(flags))}."
    if len(flags) > 1:
        return (
            f" For a multi-label task, pass {setting('label', ','.join(flags))} "
            f"and {setting('kind', 'multilabel')}."
        )
    return " To train a task for each, list several."


def no_label_error(table: Table) -> SlothError:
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


def _is_flag_column(rows: Sequence[Row], position: int) -> bool:
    found = {cell_text(row[position]) for row in rows}
    unset = set(filter(UNSET.fullmatch, found))
    return bool(unset) and all(map(SET.fullmatch, found - unset)) and found != {""}


def _is_one_hot(rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Whether no row has several of these flags, and nearly all have one."""
    marked = [_marked(row, positions) for row in rows]
    return (
        all(len(own) < 2 for own in marked)
        and sum(map(len, marked)) >= LEAST_MARKED * len(rows)
        and len({own[0] for own in marked if own}) > 1
    )


def _flagged_labels(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> list[Cell]:
    """For each row, the names of its marked columns, without a shared start such as `label_`.

    In a table that writes its zeros, a row that is all blank has no label yet.
    """
    names = [table.columns[position] for position in positions]
    starts = [names[0][: mark.end()] for mark in re.finditer(r"[_.:= ]", names[0])]
    shared = [each for each in starts if all(name.startswith(each) and name != each for name in names)]
    start = max(map(len, shared), default=0)
    filled = [sum(bool(cell_text(row[position])) for position in positions) for row in rows]
    marked = [[table.columns[position][start:] for position in _marked(row, positions)] for row in rows]
    has_zeros = sum(filled) > sum(map(len, marked))
    return [own if cells or not has_zeros else None for own, cells in zip(marked, filled, strict=True)]


def _marked(row: Row, positions: Sequence[int]) -> list[int]:
    return [position for position in positions if SET.fullmatch(cell_text(row[position]))]
