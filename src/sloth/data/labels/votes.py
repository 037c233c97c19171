"""Reading label cells that hold probabilities, counts of votes, or several annotators' labels."""

import ast
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from sloth.data.labels.agreement import krippendorff_alpha
from sloth.data.labels.column import as_list, label_texts
from sloth.data.labels.kinds import kind_named
from sloth.data.labels.tallies import Tallies
from sloth.data.tables import Cell, Table, cell_text
from sloth.data.tables.names import words
from sloth.errors import SlothError, setting
from sloth.runtime.cells import is_sequence

VOTE_WORDS = {"votes", "responses", "annotator", "annotators", "rater", "raters", "workers", "judgments"}
COUNT_WORDS = {"count", "counts"}
MAX_VOTES = 10  # a longer list with repeats is more likely a tag for each token
SUM_TOLERANCE = 0.02  # times the root of the number of classes: probabilities are often rounded to two digits
MIN_ROWS_OF_EQUAL_SUM = 8  # fewer lists of class numbers may have one sum by chance
# Lists may be votes if a label repeats in some share of them, and they are if it does in most.
SOME_REPEATS = 0.2
MOST_REPEATS = 0.5
# Lists of 0 and 1 may be votes if this share of those with a 1 have no 0, and their positions agree.
MIN_UNANIMOUS_SHARE = 0.05
MIN_ALPHA = 0.1


def read_tallies(
    table: Table, name: str, cells: Sequence[Cell], kind: str | None, are_votes: bool = False
) -> Tallies | None:
    """Read a label column whose cells give several classes a share each.

    Args:
        table: The table that the cells are from. What was assumed is recorded in its warnings.
        name: The name of the label column.
        cells: The column's cell in each row.
        kind: The kind of task, if it is known already.
        are_votes: Whether the user has said that lists are votes.

    Returns:
        Each row's votes or probabilities, or None if the cells are plain labels or sets of labels.

    Raises:
        SlothError: If it is unclear what the lists mean, or fractions do not add up to 1.
    """
    amounts = as_amounts(cells)
    if amounts and takes_votes(kind):
        return tallies_of_amounts(table, name, amounts)

    lists = _as_lists(cells)
    filled = [items for items in lists if items]
    if not any(len(items) > 1 for items in filled):
        return None
    vectors = _as_vectors(filled)
    are_fractions = any(not value.is_integer() for vector in vectors for value in vector)
    if are_fractions and (_are_within_0_and_1(vectors) or _all_add_up_to(vectors, 100)):
        return _tallies_of_vectors(table, name, lists, kind)
    if not takes_votes(kind):
        return None

    are_votes = are_votes or not VOTE_WORDS.isdisjoint(words(name))
    if vectors and _are_within_0_and_1(vectors):
        if not _are_binary_votes(table, name, vectors, kind, are_votes):
            return None
    elif vectors and _are_counts(name, vectors):
        return _tallies_of_vectors(table, name, lists, kind)
    elif not _are_annotators_labels(table, name, filled, kind, are_votes):
        return None
    elif vectors and kind is None:
        raise SlothError(
            f"The column {name} of {table.name} holds lists in which numbers repeat. If each number is one "
            f"annotator's class, pass {setting('kind', 'multiclass')}, and if it is a rating to average, "
            f"{setting('kind', 'regression')}. If they are a row's several labels, pass "
            f"{setting('kind', 'multilabel')}. If they count each class's votes, name the column counts."
        )

    hint = f"if they are several labels, pass {setting('kind', 'multilabel')}"
    table.doubt(f"read the lists in {name} as annotators' votes; {hint}")
    return Tallies([dict(Counter(items)) for items in lists], are_votes=True)


def takes_votes(kind: str | None) -> bool:
    """Return whether a task of this kind, or of one that is not known yet, has one answer for each row."""
    if kind is None:
        return True
    return not (kind_named(kind).has_sets or kind_named(kind).has_queries)


def as_amounts(cells: Sequence[Cell]) -> list[dict[Cell, float]]:
    """Read each cell as a dict from classes to numbers. The result is empty unless all filled ones are."""
    amounts = []
    for cell in cells:
        if isinstance(cell, str) and cell.startswith("{"):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = ast.literal_eval(cell)
        if not isinstance(cell, Mapping):
            if cell_text(cell):
                return []
            cell = {}
        # Parquet gives every row every key, with None for those that it lacks.
        numbers = {key: value for key, value in cell.items() if value is not None}
        if not all(isinstance(value, int | float) for value in numbers.values()):
            return []
        amounts.append({key: float(value) for key, value in numbers.items()})
    if not any(amounts):
        return []
    return amounts


def tallies_of_amounts(table: Table, name: str, amounts: list[dict[Cell, float]]) -> Tallies:
    """Check each row's numbers for its classes, and tell whether they count votes or are probabilities.

    Args:
        table: The table that they are from.
        name: The name of the label column or columns.
        amounts: For each row, a number for each class. It is empty or all zeros in a row without a label.

    Returns:
        The tallies.

    Raises:
        SlothError: If a number is negative or not finite, or fractions add up to neither 1 nor 100.
    """
    for row, numbers in enumerate(amounts, 1):
        if not all(0 <= number < math.inf for number in numbers.values()):
            raise SlothError(
                f"{table.name}, row {row:,}: {name} has a number that is negative, infinite or missing, "
                "and so is no probability or count of votes. Turn logits into probabilities with a softmax."
            )
    vectors = [list(numbers.values()) for numbers in amounts if any(numbers.values())]
    are_counts = all(number.is_integer() for vector in vectors for number in vector)
    if not (are_counts or are_probabilities(vectors)):
        raise SlothError(
            f"The column {name} of {table.name} holds fractions that do not add up to 1 in each row. "
            "Divide them by their sum, or round them to 0 and 1 for several labels."
        )
    meaning = "counts of votes" if are_counts else "probabilities"
    table.doubt(f"read {name} as {meaning}, one for each class")
    return Tallies(amounts, are_votes=are_counts)


def are_probabilities(vectors: Sequence[Sequence[float]]) -> bool:
    """Return whether all vectors add up to 1, or all to 100 as percentages do, apart from rounding."""
    return _all_add_up_to(vectors, 1) or _all_add_up_to(vectors, 100)


def _all_add_up_to(vectors: Sequence[Sequence[float]], total: float) -> bool:
    errors = [abs(sum(vector) / total - 1) / math.sqrt(len(vector)) for vector in vectors if any(vector)]
    return max(errors, default=0) <= SUM_TOLERANCE


def _are_within_0_and_1(vectors: list[list[float]]) -> bool:
    return all(0 <= value <= 1 for vector in vectors for value in vector)


def _tallies_of_vectors(table: Table, name: str, lists: list[list[str]], kind: str | None) -> Tallies:
    """Read lists that have a number for each class. The classes are their positions."""
    if not takes_votes(kind):
        raise SlothError(
            f"The column {name} of {table.name} holds lists of fractions, which a {kind} task cannot "
            "learn from. Round them to 0 and 1."
        )
    amounts: list[dict[Cell, float]] = [dict(enumerate(map(float, items))) for items in lists]
    return replace(tallies_of_amounts(table, name, amounts), are_positions=True)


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


def _are_counts(name: str, vectors: list[list[float]]) -> bool:
    """Return whether lists of numbers count the votes for each class, by their name or their equal sums."""
    if not COUNT_WORDS.isdisjoint(words(name)):
        return True
    if "tags" in words(name) or len({sum(vector) for vector in vectors}) > 1:
        return False
    return len(vectors) >= MIN_ROWS_OF_EQUAL_SUM or _share_with_repeats(vectors) > MOST_REPEATS


def _are_binary_votes(
    table: Table, name: str, vectors: list[list[float]], kind: str | None, are_votes: bool
) -> bool:
    """Tell annotators' votes of 0 or 1 from a flag for each class, or raise `SlothError` if both fit."""
    if all(sum(vector) == 1 for vector in vectors):  # one-hot
        return False
    if are_votes or kind in ("binary", "regression"):
        return True

    # Annotators often all say yes, whereas a row seldom has every label there is.
    unanimous_count = sum(map(all, vectors))
    if unanimous_count <= MIN_UNANIMOUS_SHARE * sum(map(any, vectors)):
        return False
    if kind is not None:
        return True
    as_votes = f"one annotator's vote, pass {setting('kind', 'binary')}"
    alpha = krippendorff_alpha([Counter(vector) for vector in vectors]) or 0.0
    if alpha <= max(MIN_ALPHA, 1 / math.sqrt(len(vectors))):  # which a few rows reach by chance
        table.doubt(f"read the lists in {name} as a flag for each class; if each number is {as_votes}")
        return False
    raise SlothError(
        f"The column {name} of {table.name} holds lists of 0 and 1 that tend to agree. If each number is "
        f"{as_votes}. If each says whether a class applies, pass {setting('kind', 'multilabel')}."
    )


def _are_annotators_labels(
    table: Table, name: str, lists: list[list[str]], kind: str | None, are_votes: bool
) -> bool:
    """Tell votes from sets of labels, which have no reason to repeat one."""
    if are_votes:
        return True
    if "tags" in words(name):
        return False
    share = _share_with_repeats(lists)
    if kind is not None:
        return share > 0 or not kind_named(kind).has_classes
    if max(map(len, lists)) > MAX_VOTES or share <= SOME_REPEATS:
        return False
    if share > MOST_REPEATS:
        return True
    hint = f"if they are annotators' votes, pass {setting('kind', 'multiclass')}"
    table.doubt(f"read the lists in {name} as sets of labels, though some repeat one; {hint}")
    return False


def _share_with_repeats(lists: Sequence[Sequence[Cell]]) -> float:
    several = [items for items in lists if len(items) > 1]
    return sum(len(set(items)) < len(items) for items in several) / len(several)
