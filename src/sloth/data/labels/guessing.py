"""Guessing the kind of task from a label column, where the user has named none."""

import re

from sloth.data.labels.classes import check_varies, count_classes, is_whole, meaning
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, Numbers, read_numbers
from sloth.data.labels.several import find_separator, is_named_list
from sloth.data.tables import count_of
from sloth.data.tables.names import words
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

MAX_INTEGER_CLASSES = 10  # with more, whole numbers are scores, unless the column's name says otherwise
MAX_RARE_CLASSES = 20  # with more, classes must have two rows each on average
RARE_SHARE = 0.01  # if fewer rows than this have several labels, those may well be mistakes
CLASS_WORDS = {"label", "labels", "class", "category", "intent", "id"}
ID = re.compile(r"0\d+|\d{16,}")  # no quantity is written so


def guess_kind(column: LabelColumn) -> str:
    """Guess the kind of task from a train file's labels.

    Args:
        column: The file's labels.

    Returns:
        `binary`, `multiclass`, `multilabel` or `regression`.

    Raises:
        SlothError: If the labels are all the same, nearly all different, or numbers with a few stray words.
    """
    if _has_several_labels(column):
        return "multilabel"
    check_varies(column)
    if count_classes(column, most=3) == 2:
        return "binary"

    rows = column.counts.total()
    numbers = read_numbers(column)
    non_numbers = [text for text in column.counts if text not in numbers]
    looks_like_scores = column.is_named_score or any(
        not is_whole(number) or GROUPED.fullmatch(text) for text, number in numbers.items()
    )
    _refuse_stray_words(column, non_numbers, looks_like_scores)
    if looks_like_scores and not non_numbers:
        if len(column.counts) <= rows / 2 and not column.is_named_score:
            _warn_of_merged_codes(column, numbers)
        return "regression"

    class_count = count_classes(column)
    classes_repeat = class_count <= rows / 2
    if not non_numbers and class_count > MAX_INTEGER_CLASSES and not any(map(ID.fullmatch, column.counts)):
        if classes_repeat and CLASS_WORDS & set(words(column.name)):
            return "multiclass"
        return "regression"
    if class_count > MAX_RARE_CLASSES and not classes_repeat:
        raise SlothError(
            f"The column {column.name} of {column.table.name} has {class_count:,} different values in "
            f"{rows:,} rows, too many for classes. Name the label with {setting('label', 'NAME')}, "
            f"or say what it holds with {setting('kind', 'multiclass')} or {setting('kind', 'regression')}."
        )
    return "multiclass"


def _refuse_stray_words(column: LabelColumn, non_numbers: list[str], looks_like_scores: bool) -> None:
    """Refuse a column of numbers in which a few rows have words, since those are probably mistakes."""
    min_share = 0.5 if looks_like_scores else 0.1
    rows_with_words = sum(column.counts[text] for text in non_numbers)
    if non_numbers and rows_with_words < min_share * column.counts.total():
        raise column.refuse(
            non_numbers[0],
            "is not a number, as most of the column is. Correct it or leave it empty; "
            f"or if it is a class, pass {setting('kind', 'multiclass')}.",
        )


def _has_several_labels(column: LabelColumn) -> bool:
    separator = find_separator(column)
    if separator is None:
        return False
    joined = [text for text in column.counts if separator in text]
    could_be_decimals = looks_numeric(joined[0]) and all(text.count(separator) == 1 for text in joined)
    if could_be_decimals and not is_named_list(column.name):
        raise column.refuse(
            joined[0],
            f"is several labels, or a score. For labels, pass {setting('kind', 'multilabel')}; "
            f"for a score, {setting('decimal', 'comma')}.",
        )
    rows = sum(column.counts[text] for text in joined)
    if rows < RARE_SHARE * column.counts.total():
        column.table.doubt(
            f"read it as multi-label because of {count_of(rows, 'row')} such as {joined[0][:80]!r}; "
            "if those are slips, keep one label in each"
        )
    return True


def _warn_of_merged_codes(column: LabelColumn, numbers: Numbers) -> None:
    """Warn of labels such as 1.1 and 1.10, which are one score but two sections of a code book."""
    first_spellings: dict[object, str] = {}
    for text, number in numbers.items():
        first = first_spellings.setdefault((number, text.endswith("%")), text)
        if meaning(first, numbers[first]) != meaning(text, number):
            hint = setting("kind", "multiclass")
            column.table.doubt(f"read {first} and {text} as one score; if they are classes, pass {hint}")
            return
