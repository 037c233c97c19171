"""The kind of task that a label column poses, where the user has named none."""

import re

from sloth.data.labels.classes import check_varies, count_classes, is_whole, meaning
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, Numbers, read_numbers
from sloth.data.labels.several import find_joiner, is_named_list
from sloth.data.tables import count_of
from sloth.data.tables.names import words
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

MAX_INTEGER_CLASSES = 10  # with more, whole numbers are scores, unless the column's name says otherwise
RARELY = 0.01  # with several labels in fewer rows, those may well be slips
CLASS_WORDS = {"label", "labels", "class", "category", "intent", "id"}
ID = re.compile(r"0\d+|\d{16,}")  # no quantity is written so


def guess_kind(column: LabelColumn) -> str:
    if _has_several(column):
        return "multilabel"
    check_varies(column)
    if count_classes(column, most=3) == 2:
        return "binary"
    counts, numbers = column.counts, read_numbers(column)
    stray = [text for text in counts if text not in numbers]
    are_scores = column.is_named_score or any(
        not is_whole(number) or GROUPED.fullmatch(text) for text, number in numbers.items()
    )
    if stray and sum(counts[text] for text in stray) < (0.5 if are_scores else 0.1) * counts.total():
        raise column.refuse(
            stray[0],
            "is not a number, as most of the column is. Correct it or leave it empty; "
            f"or if it is a class, pass {setting('kind', 'multiclass')}.",
        )
    if not stray and are_scores:
        if 2 * len(counts) <= counts.total() and not column.is_named_score:
            _doubt_twins(column, numbers)
        return "regression"
    class_count = count_classes(column)
    repeat = 2 * class_count <= counts.total()
    if not stray and class_count > MAX_INTEGER_CLASSES and not any(map(ID.fullmatch, counts)):
        return "multiclass" if repeat and CLASS_WORDS & set(words(column.name)) else "regression"
    if class_count > max(20, counts.total() / 2):
        raise SlothError(
            f"The column {column.name} of {column.table.name} has {class_count:,} different values in "
            f"{counts.total():,} rows, too many for classes. Name the label with {setting('label', 'NAME')}, "
            f"or say what it holds with {setting('kind', 'multiclass')} or {setting('kind', 'regression')}."
        )
    return "multiclass"


def _has_several(column: LabelColumn) -> bool:
    if not (mark := find_joiner(column)):
        return False
    joined = [text for text in column.counts if mark in text]
    if (
        looks_numeric(joined[0])
        and not is_named_list(column.name)
        and all(t.count(mark) == 1 for t in joined)
    ):
        raise column.refuse(
            joined[0],
            f"is several labels, or a score. For labels, pass {setting('kind', 'multilabel')}; "
            f"for a score, {setting('decimal', 'comma')}.",
        )
    if (rows := sum(column.counts[text] for text in joined)) < RARELY * column.counts.total():
        column.table.doubt(
            f"read it as multi-label because of {count_of(rows, 'row')} such as {joined[0][:80]!r}; "
            "if those are slips, keep one label in each"
        )
    return True


def _doubt_twins(column: LabelColumn, numbers: Numbers) -> None:
    """1.1 and 1.10 are one score, but two sections of a code book."""
    firsts: dict[object, str] = {}
    for text, number in numbers.items():
        first = firsts.setdefault((number, text.endswith("%")), text)
        if meaning(first, numbers[first]) != meaning(text, number):
            cure = setting("kind", "multiclass")
            column.table.doubt(f"read {first} and {text} as one score; if they are classes, pass {cure}")
            return
