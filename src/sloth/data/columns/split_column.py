"""A column that says whether each row is for train, dev or test."""

import re
from collections.abc import Collection, Sequence

from sloth.data.columns.roles import require_column
from sloth.data.tables import Row, Table, cell_text, names
from sloth.errors import SlothError, dataset_key
from sloth.runtime.cells import looks_numeric

SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validate", "validation", "eval", "trial"], "dev"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
# These are read only in a column that is named as a split, since `tr` and `te` are also languages.
SPLIT_OF_ABBREVIATION = {
    **dict.fromkeys(["tr", "trn"], "train"),
    **dict.fromkeys(["va", "vl", "vld", "dv"], "dev"),
    **dict.fromkeys(["te", "ts", "tst"], "test"),
}
# What may stand around the name of a split, as in `PublicTest`, `trainset` or `test_b`.
QUALIFIERS = r"(?:public|private|final|hidden|set|data|split|matched|mismatched|[ab]|\d)*"
QUALIFIED_SPLIT = re.compile(f"{QUALIFIERS}({'|'.join(SPLIT_OF_WORD)}){QUALIFIERS}")
UNASSIGNED = ("", "unassigned")
SPLIT_NAME_WORDS = {"split", "splits", "partition", "subset", "set", "fold", "dataset"}
# A name that can mean nothing else, such as `split`, `data_partition` or `train_test`.
PLAIN_SPLIT_NAME = re.compile(
    r"(data|dataset|ml|eval)?(split|partition)(s|set|id|name|type)?|train(val|valid|dev)?test(split)?"
)
MAX_SPLITS = 3
FLAG_VALUES = {
    "1": True,
    "1.0": True,
    "true": True,
    "yes": True,
    "0": False,
    "0.0": False,
    "false": False,
    "no": False,
}
FLAG_NAMES = ("istrain", "istest")  # `is_valid` may as well describe the row, so it has to be named
MAX_VALUES = 20


def find_split_column(
    table: Table, rows: Sequence[Row], asked: str | None, taken: Collection[int]
) -> int | None:
    """Find the column that assigns rows to splits.

    Args:
        table: The table.
        rows: Its rows.
        asked: The value of `dataset.split`: a column, `auto`, or `none`.
        taken: The columns that the user has given another role, which are not searched.

    Returns:
        Its position, or None if there is none. A column that is named as a split is returned even if its
        values are unclear, so that `rows_by_split` asks about them.
    """
    if asked in (None, "none"):
        return None
    if asked != "auto":
        return require_column(table, str(asked))
    positions = [position for position in range(len(table.columns)) if position not in taken]
    positions.sort(key=lambda position: not _is_named_split(table.columns[position]))
    values = {position: _distinct_values(rows, position) for position in positions}
    for is_split_column in (_holds_splits, _holds_unclear_splits):
        for position in positions:
            if is_split_column(table.columns[position], values[position]):
                return position
    return None


def rows_by_split(table: Table, rows: Sequence[Row], position: int) -> dict[str, list[int]]:
    """Return the indices of the rows of `train`, `dev` and `test`. A row with an empty cell is for train.

    Raises:
        SlothError: If a cell names no split, or no row is for train.
    """
    name = table.columns[position]
    turn_off = f"To ignore the column and train on all rows, set {dataset_key('split', 'none')}."
    splits: dict[str, list[int]] = {"train": [], "dev": [], "test": []}
    split_of_cell: dict[str, str | None] = {}
    for index, row in enumerate(rows):
        cell = cell_text(row[position])
        if cell not in split_of_cell:
            split_of_cell[cell] = _read_flag(name, cell) or _read_split(cell)
        split = split_of_cell[cell]
        if split is None:
            raise SlothError(
                f"Row {index + 1:,} of {table.name} has {cell!r:.60} in the column {name}, which says how "
                f"the rows are split. Write train, dev or test in each of its cells. {turn_off}"
            )
        splits[split].append(index)
    if not splits["train"]:
        raise SlothError(f"The column {name} of {table.name} marks no row as train. {turn_off}")
    return splits


def _is_named_split(name: str) -> bool:
    if PLAIN_SPLIT_NAME.fullmatch(names.name_key(name)):
        return True
    return not SPLIT_NAME_WORDS.isdisjoint(names.words(name))


def _read_exact_split(cell: str) -> str | None:
    """Return the split that a cell names if it says nothing else, as `PublicTest` does, or None."""
    match = QUALIFIED_SPLIT.fullmatch(names.name_key(cell))
    if match is None:
        return None
    return SPLIT_OF_WORD[match[1]]


def _read_split(cell: str) -> str | None:
    """Return the split that a cell such as `Train`, `test_set` or `dev-matched` names, or None."""
    key = names.name_key(cell)
    if key in UNASSIGNED:
        return "train"
    exact_split = SPLIT_OF_ABBREVIATION.get(key) or _read_exact_split(cell)
    if exact_split:
        return exact_split
    splits = {SPLIT_OF_WORD[word] for word in names.words(cell) if word in SPLIT_OF_WORD}
    return splits.pop() if len(splits) == 1 else None


def _read_flag(name: str, cell: str) -> str | None:
    """Read a yes or a no in a column such as `is_test`."""
    flagged = _read_split(name)
    is_flagged = FLAG_VALUES.get(cell.casefold())
    if flagged is None or is_flagged is None:
        return None
    if is_flagged:
        return flagged
    return "test" if flagged == "train" else "train"


def _distinct_values(rows: Sequence[Row], position: int) -> set[str]:
    """Return a column's values in lower case, or none if it has too many to be a split column."""
    values: set[str] = set()
    for row in rows:
        values.add(cell_text(row[position]).casefold())
        if len(values) > MAX_VALUES:
            return set()
    return values


def _holds_splits(name: str, values: set[str]) -> bool:
    if names.name_key(name) in FLAG_NAMES:
        return {FLAG_VALUES.get(value) for value in values - {""}} == {True, False}
    if _is_named_split(name):
        splits = {_read_split(value) for value in values}
        return "train" in splits and not splits.isdisjoint(["dev", "test"])

    # Under another name, every value must be the name of a split, as "train" may also be a class.
    splits = {_read_exact_split(value) for value in values.difference(UNASSIGNED)}
    own_name = name.rpartition(".")[2]  # a nested field may lie under `labels` without being one
    return not names.names_label(own_name) and "train" in splits and len(splits) > 1 and None not in splits


def _holds_unclear_splits(name: str, values: set[str]) -> bool:
    """Return whether a column seems to divide the rows, though its values do not say which are for what."""
    if len(values) < 2:
        return False
    key = names.name_key(name)
    if PLAIN_SPLIT_NAME.fullmatch(key):
        return True

    # A column named `set` or `dataset` may as well say where a row came from.
    filled = values.difference(UNASSIGNED)
    if key in SPLIT_NAME_WORDS and any(_read_exact_split(value) for value in filled):
        return True
    are_few_numbers = len(filled) <= MAX_SPLITS and all(looks_numeric(value) for value in filled)
    return key in ("set", "subset") and are_few_numbers
