"""Detecting cells that hold several labels, such as `billing|refund`, and taking them apart."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, has_semicolons
from sloth.data.tables.names import words
from sloth.runtime.cells import cell_text, looks_numeric
from sloth.runtime.labels import JOINER, Class

COMMON_SEPARATORS = (JOINER, ";", ",")
DOCCANO_SEPARATOR = "#"
SPACE = " "
BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|（[^（）]*）")
PLURALS = {"labels", "tags", "classes", "categories", "topics", "intents"}


def find_separator(column: LabelColumn) -> str | None:
    """Find the character that stands between a row's labels.

    A class such as "Toys, Games" is not taken for two, because its parts are no labels of other rows.

    Args:
        column: The file's labels.

    Returns:
        The separator, or None if each row has one label.
    """
    if column.listed:
        return JOINER
    for separator in (*COMMON_SEPARATORS, DOCCANO_SEPARATOR):
        joined = _joined_cells(column, separator)
        if joined and _separates_labels(column, joined, separator):
            return separator
    if is_named_list(column.name) and _has_spaced_labels(column, may_recombine=False):
        return SPACE
    return None


def _split(column: LabelColumn, text: str, separator: str) -> list[str]:
    """Split a cell at each separator that is not inside brackets, as in `Billing (fees, refunds)`."""
    if column.table.is_literal or not BRACKETED.search(text):
        return [part.strip() for part in text.split(separator)]
    parts = re.findall(f"(?:{BRACKETED.pattern}|[^{re.escape(separator)}])+", text)
    return [part.strip() for part in parts]


def _joined_cells(column: LabelColumn, separator: str) -> list[str]:
    """List the distinct cells that a separator would split."""
    return [
        text for text in column.joinable if separator in text and len(_split(column, text, separator)) > 1
    ]


def _has_spaced_labels(column: LabelColumn, may_recombine: bool) -> bool:
    """Return whether the words of most cells with spaces are labels of other rows, or behave like labels."""
    if column.table.is_literal:
        return False
    cells = [_split(column, text, SPACE) for text in _joined_cells(column, SPACE)]
    made_of_labels = [parts for parts in cells if set(parts) <= column.counts.keys()]
    return len(made_of_labels) > len(cells) / 2 or (may_recombine and _parts_recombine(cells))


def is_named_list(name: str) -> bool:
    """Return whether a column's name, such as `tags`, suggests several labels for each row."""
    return not PLURALS.isdisjoint(words(name))


def _separates_labels(column: LabelColumn, joined: list[str], separator: str) -> bool:
    """Return whether a character stands between labels in `joined`, the distinct cells that contain it."""
    if separator == "," and all(map(looks_numeric, joined)):
        return _are_listed_numbers(column, joined)

    cells = [_split(column, text, separator) for text in joined]
    made_of_labels = [parts for parts in cells if set(parts) <= column.counts.keys()]
    if len(made_of_labels) > len(cells) / 2 or _parts_recombine(cells):
        return True
    return separator in "|;" and not {"labels", "tags"}.isdisjoint(words(column.name))


def _parts_recombine(cells: list[list[str]]) -> bool:
    """Return whether the cells look like sets of labels: the same few parts in changing positions.

    That is how labels show that seldom stand alone. In a path, such as shoes|returns and shirts|returns, each
    part keeps its position.
    """
    positions = {(part, parts.index(part)) for parts in cells for part in parts}
    positions_per_part = Counter(part for part, _ in positions)
    moving_parts = [part for part, count in positions_per_part.items() if count > 1]
    if not moving_parts:
        return False
    return len(positions_per_part) <= len(cells) or len(moving_parts) >= len(positions_per_part) / 2


def _are_listed_numbers(column: LabelColumn, joined: list[str]) -> bool:
    """Return whether a cell such as 1,2 is the labels 1 and 2, rather than a score with a decimal comma."""
    are_digits_and_commas = all(
        re.fullmatch(r"\d+(,\d+)*", text) for text in column.counts if looks_numeric(text)
    )
    if column.decimal == "," or not are_digits_and_commas:
        return False
    if all(map(GROUPED.fullmatch, joined)) or any(re.search(r",0\d", text) for text in joined):
        return False
    if any(text.count(",") > 1 for text in joined):
        return True

    pairs = [text.split(",") for text in joined]
    if column.is_named_score or any(first == second for first, second in pairs):
        return False
    if is_named_list(column.name):
        return True
    are_halves = all(second in ("0", "5") for _, second in pairs)
    if has_semicolons(column) or are_halves:
        return False
    return all(second in column.counts for _, second in pairs)


def parts_of(column: LabelColumn, classes: Sequence[Class] = ()) -> list[tuple[str, ...]]:
    """Split each row's cell into its labels.

    Args:
        column: The file's labels.
        classes: The task's classes, if they are known already. A class is never split, whatever it contains.

    Returns:
        The labels of each row, as text. A row with an empty cell has none.
    """
    known = {cell_text(label) for label in classes}
    unknown = [text for text in column.joinable if text not in known]
    separator = _choose_separator(column, known, unknown)
    parts_of_text = {text: [part for part in _split(column, text, separator) if part] for text in unknown}

    parts_by_row: list[tuple[str, ...]] = []
    for row, text in enumerate(column.texts):
        if text:
            parts_by_row.append(tuple(column.lists.get(row) or parts_of_text.get(text, [text])))
        else:
            parts_by_row.append(())
    return parts_by_row


def _choose_separator(column: LabelColumn, known: set[str], unknown: list[str]) -> str:
    """Choose what to split the `unknown` cells at, in a column that is to be read as multi-label."""
    if not known:
        detected = find_separator(column)
        if detected is not None:
            return detected
    elif any(DOCCANO_SEPARATOR in text and set(text.split(DOCCANO_SEPARATOR)) <= known for text in unknown):
        return DOCCANO_SEPARATOR
    for separator in COMMON_SEPARATORS:
        if any(separator in text and _split(column, text, separator) != [text] for text in unknown):
            return separator

    if not known and _has_spaced_labels(column, may_recombine=True):
        column.table.doubt(
            f"split {column.name} at spaces; if they are part of labels, join labels with {JOINER}"
        )
        return SPACE
    if any(SPACE in text and set(text.split()) <= known for text in unknown):
        return SPACE
    return JOINER


def separate(column: LabelColumn, parts_by_row: Sequence[Sequence[str]]) -> LabelColumn:
    """Make a column with one entry for each label of each row.

    Args:
        column: The file's labels.
        parts_by_row: The result of `parts_of`.

    Returns:
        The longer column. Its error messages still give the rows of the file.
    """
    texts = [part for parts in parts_by_row for part in parts]
    rows = [row for row, parts in enumerate(parts_by_row) for _ in parts]
    return replace(column, texts=texts, lists={}, rows=rows)
