"""The task that a label column poses."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.examples import Kind, TaskSpec
from sloth.data.labels.classes import count_classes, find_classes, is_whole, meaning, negative_first
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import GROUPED, Numbers, read_numbers, read_scores
from sloth.data.labels.several import refuse_several
from sloth.data.names import words
from sloth.data.tables import cell_text
from sloth.errors import SlothError, setting

MAX_INTEGER_CLASSES = 10  # with more, whole numbers are scores, unless the column's name says otherwise
CLASS_WORDS = {"label", "labels", "class", "category", "intent", "id"}
ID = re.compile(r"0\d+|\d{16,}")  # no quantity is written so


def infer_task(column: LabelColumn, text_columns: Sequence[str], kind: str | None = None) -> TaskSpec:
    """`kind` overrides the guess."""
    if kind not in (None, "binary", "multiclass", "regression"):
        raise SlothError(f"{kind!r} is no kind of task. Choose from: binary, multiclass, regression.")
    if kind is None:
        refuse_several(column)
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
    if kind == "multiclass":
        return replace(task, kind="multiclass", classes=tuple(classes))
    if len(classes) > 2:
        raise SlothError(
            f"A binary task has two classes, and {column.name} has {len(classes):,}. "
            f"Pass {setting('kind', 'multiclass')}."
        )
    return replace(task, kind="binary", classes=negative_first(*classes))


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
    if task.kind == "regression":
        return f"regression ({task.low:g} to {task.high:g})"
    if task.kind == "binary":
        return f"binary ({cell_text(task.classes[0])} or {cell_text(task.classes[1])}, the positive class)"
    may_be_ratings = len(task.classes) >= 5 and all(type(label) is int for label in task.classes)
    hint = "; for ordered ratings, consider kind regression" if may_be_ratings else ""
    return f"multiclass ({len(task.classes):,} classes{hint})"
