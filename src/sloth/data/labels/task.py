"""The task that a label column poses."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.examples import LABELLED_KINDS, Kind, TaskSpec
from sloth.data.labels.classes import count_classes, find_classes, is_whole, meaning, negative_first
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, Numbers, read_numbers, read_scores
from sloth.data.labels.several import find_joiner, is_named_list, parts_of, separate
from sloth.errors import SlothError, setting
from sloth.tables import cell_text, count_of
from sloth.tables.cells import looks_numeric
from sloth.tables.names import words

MAX_INTEGER_CLASSES = 10  # with more, whole numbers are scores, unless the column's name says otherwise
MAX_LABELS = 5000  # of a multi-label task, whose targets and scores are dense
RARELY = 0.01  # with several labels in fewer rows, those may well be slips
CLASS_WORDS = {"label", "labels", "class", "category", "intent", "id"}
ID = re.compile(r"0\d+|\d{16,}")  # no quantity is written so


def infer_task(column: LabelColumn, text_columns: Sequence[str], kind: str | None = None) -> TaskSpec:
    """`kind` overrides the guess."""
    if kind not in (None, *LABELLED_KINDS):
        raise SlothError(f"{kind!r} is no kind of task. Choose from: {', '.join(LABELLED_KINDS)}.")
    if kind == "multilabel" or (kind is None and _has_several(column)):
        column, kind = separate(column, parts_of(column)), "multilabel"
    if count_classes(column, most=2) < 2:
        raise _nothing_to_learn(column, find_classes(column))
    task = TaskSpec("file", "regression", tuple(text_columns), column.name)
    kind = kind or _guess_kind(column)
    if kind == "regression":
        scores = sorted(set(read_scores(column).values()))
        if len(scores) < 2:
            raise _nothing_to_learn(column, scores)
        return replace(task, low=scores[0], high=scores[-1])
    classes = find_classes(column)
    if kind == "multilabel":
        if len(classes) > MAX_LABELS:
            raise SlothError(
                f"The column {column.name} of {column.table.name} has {len(classes):,} different labels, "
                f"and the limit is {MAX_LABELS:,}. Leave the rarest out."
            )
        return replace(task, kind="multilabel", classes=tuple(classes))
    if kind == "multiclass":
        return replace(task, kind="multiclass", classes=tuple(classes))
    if len(classes) > 2:
        raise SlothError(
            f"A binary task has two classes, and {column.name} has {len(classes):,}. "
            f"Pass {setting('kind', 'multiclass')}."
        )
    return replace(task, kind="binary", classes=negative_first(*classes))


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


def _nothing_to_learn(column: LabelColumn, values: Sequence[object]) -> SlothError:
    found = f"only the value {values[0]!r}" if values else "no values"
    return SlothError(
        f"The column {column.name} of {column.table.name} has {found}, so there is nothing to learn. "
        f"Add rows with other labels, or name another column with {setting('label', 'NAME')}."
    )


def _guess_kind(column: LabelColumn) -> Kind:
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


def _doubt_twins(column: LabelColumn, numbers: Numbers) -> None:
    """1.1 and 1.10 are one score, but two sections of a code book."""
    firsts: dict[object, str] = {}
    for text, number in numbers.items():
        first = firsts.setdefault((number, text.endswith("%")), text)
        if meaning(first, numbers[first]) != meaning(text, number):
            cure = setting("kind", "multiclass")
            column.table.doubt(f"read {first} and {text} as one score; if they are classes, pass {cure}")
            return


def describe_kind(task: TaskSpec) -> str:
    if task.ranks:
        return f"ranking (each {task.text_columns[0]} is a query, and each {task.text_columns[1]} a document)"
    if task.kind == "regression":
        return f"regression ({task.low:g} to {task.high:g})"
    if task.kind == "binary":
        return f"binary ({cell_text(task.classes[0])} or {cell_text(task.classes[1])}, the positive class)"
    if task.kind == "multilabel":
        return f"multilabel ({len(task.classes):,} labels, any number to a row)"
    may_be_ratings = len(task.classes) >= 5 and all(type(label) is int for label in task.classes)
    hint = "; for ordered ratings, consider kind regression" if may_be_ratings else ""
    return f"multiclass ({len(task.classes):,} classes{hint})"
