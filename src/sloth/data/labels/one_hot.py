"""A column for each class, with a 1 in the rows that have it."""

import re
from collections.abc import Sequence

from sloth.tables import Cell, Row, Table, cell_text

SET = re.compile(r"1([.,]0+)?(e[-+]?0+)?|true|yes|x", re.IGNORECASE)
UNSET = re.compile(r"0([.,]0+)?(e[-+]?0+)?|false|no|", re.IGNORECASE)
MAX_SPELLINGS = 12  # of the two, in one column
LEAST_MARKED = 0.8  # with fewer rows marked, "none of them" is a class, and these are separate flags


def is_flag_column(rows: Sequence[Row], position: int) -> bool:
    found = {cell_text(row[position]) for row in rows}
    unset = set(filter(UNSET.fullmatch, found))
    return bool(unset) and all(map(SET.fullmatch, found - unset)) and found != {""}


def is_one_hot(rows: Sequence[Row], positions: Sequence[int]) -> bool:
    """Whether no row has several of these flags, and nearly all have one."""
    marked = [_marked(row, positions) for row in rows]
    return (
        all(len(own) < 2 for own in marked)
        and sum(map(len, marked)) >= LEAST_MARKED * len(rows)
        and len({own[0] for own in marked if own}) > 1
    )


def overlap(rows: Sequence[Row], positions: Sequence[int]) -> bool:
    return any(len(_marked(row, positions)) > 1 for row in rows)


def flagged_labels(table: Table, rows: Sequence[Row], positions: Sequence[int]) -> list[Cell]:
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
