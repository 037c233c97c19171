"""Reducing a list of probabilities, or of several annotators' votes, to the one class that it favours."""

from collections import Counter
from collections.abc import Sequence

from sloth.data.labels.column import as_list, label_texts
from sloth.data.tables import Cell, Table, cell_text, count_of
from sloth.data.tables.names import words
from sloth.errors import SlothError, setting
from sloth.runtime.cells import is_sequence

MAX_VOTES = 10  # a longer list with repeats is more likely a tag for each token
SUM_TOLERANCE = 0.03  # probabilities are often rounded to two digits
SINGLE_CLASS_KINDS = ("binary", "multiclass", "ordinal")


def with_single_classes(table: Table, name: str, cells: Sequence[Cell], kind: str | None) -> Sequence[Cell]:
    """Replace lists of probabilities by the likeliest class's index, and lists of votes by their majority.

    Args:
        table: The table that the cells are from. What was done is recorded in its warnings.
        name: The name of the label column.
        cells: The column's cell in each row.
        kind: The kind of task, if it is known already.

    Returns:
        A label for each row, which is None where two classes tie. Any other column is returned as it is.

    Raises:
        SlothError: If the lists hold numbers that are no labels, and it is unclear what they are.
    """
    lists = _as_lists(cells)
    filled = [items for items in lists if items]
    if not any(len(items) > 1 for items in filled):
        return cells

    vectors = _as_vectors(filled)
    values = {value for vector in vectors for value in vector}
    if values and values <= {0, 1}:  # a flag for each class
        return cells
    if values and min(values) >= 0 and max(values) <= 1:
        if any(abs(sum(vector) - 1) > SUM_TOLERANCE for vector in vectors):
            raise SlothError(
                f"The column {name} of {table.name} holds lists of fractions that do not add up to 1. "
                "Write each row's class there, or round the fractions to 0 and 1 for several labels."
            )
        return _take_winners(table, name, "probabilities", [_by_index(items) for items in lists])

    if kind not in (None, *SINGLE_CLASS_KINDS) or not _repeat_like_votes(name, filled):
        return cells
    if vectors and len({sum(vector) for vector in vectors}) == 1:
        return _take_winners(table, name, "counts of votes", [_by_index(items) for items in lists])
    if vectors and kind is None:
        raise SlothError(
            f"The column {name} of {table.name} holds lists in which numbers repeat. If each number is one "
            f"annotator's class, pass {setting('kind', 'multiclass')} to take the majority. If they are a "
            f"row's several labels, pass {setting('kind', 'multilabel')}. If they count the votes for each "
            "class, divide them by their sum."
        )
    hint = f"; if they are several labels, pass {setting('kind', 'multilabel')}"
    return _take_winners(table, name, "annotators' votes", [dict(Counter(items)) for items in lists], hint)


def _as_lists(cells: Sequence[Cell]) -> list[list[str]]:
    """Read each cell as a list of texts. The result is empty unless every filled cell is a flat list."""
    lists = []
    for cell in cells:
        parsed = as_list(cell)
        if not is_sequence(parsed) and cell_text(cell):
            return []
        items = label_texts(parsed)
        is_cut_short = isinstance(parsed, list) and ... in parsed
        if items is None or is_cut_short:
            return []
        lists.append(items)
    return lists


def _as_vectors(lists: list[list[str]]) -> list[list[float]]:
    """Convert the lists to numbers. The result is empty unless all are numbers, and of one length."""
    if len({len(items) for items in lists}) > 1:
        return []
    flags = {"false": "0", "true": "1"}
    try:
        return [[float(flags.get(item, item)) for item in items] for items in lists]
    except ValueError:
        return []


def _repeat_like_votes(name: str, lists: list[list[str]]) -> bool:
    """Return whether most lists repeat a value, which a set of labels has no reason to do."""
    if "tags" in words(name) or max(map(len, lists)) > MAX_VOTES:
        return False
    several = [items for items in lists if len(items) > 1]
    repeating = [items for items in several if len(set(items)) < len(items)]
    return len(repeating) > len(several) / 2


def _by_index(items: list[str]) -> dict[Cell, float]:
    return {index: float(item) for index, item in enumerate(items)}


def _take_winners(
    table: Table, name: str, meaning: str, tallies: Sequence[dict[Cell, float]], hint: str = ""
) -> list[Cell]:
    """Take the class with the most weight in each row, or None where there is no single one."""
    labels: list[Cell] = []
    ties = 0
    for tally in tallies:
        most = max(tally.values(), default=0)
        winners = [label for label, weight in tally.items() if weight == most]
        if len(winners) > 1:
            ties += 1
        labels.append(winners[0] if len(winners) == 1 else None)

    table.doubt(f"read the lists in {name} as {meaning}, and took the leading class of each row{hint}")
    if ties:
        table.doubt(f"took no label from {count_of(ties, 'row')} in which two classes tie")
    return labels
