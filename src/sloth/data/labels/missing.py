"""Finding the cells that stand for a missing label, such as #N/A, a dash or -1."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from statistics import median

from sloth.data.labels.classes import meaning
from sloth.data.labels.column import LabelColumn
from sloth.data.tables import cell_text, count_of
from sloth.errors import setting
from sloth.runtime.cells import looks_numeric
from sloth.runtime.task_spec import TaskSpec

# Cells that may stand for a missing label, in lower case.
MACHINE_MADE = {"#n/a", "#na", "nan", "<na>", "nat", "\\n"}  # as spreadsheets, pandas and SQL write it
SIGNS = {"-", "--", "–", "—", "?"}
WORDS = {"n/a", "null", "na", "none"}
MINUS_ONE = {"-1", "-1.0", "−1"}
UNLABELLED = {"unsup", "unlabeled", "unlabelled"}  # as a folder of texts without labels is called
FORMULA_ERRORS = {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#error!", "#spill!"}
MARKERS = MACHINE_MADE | SIGNS | WORDS | MINUS_ONE


class _Verdict(Enum):
    """The decision on a cell that may stand for a missing label."""

    MISSING = auto()
    LABEL = auto()
    UNSURE = auto()  # it is kept as a label, with a warning


def without_markers(column: LabelColumn, missing: Sequence[str] | None, task: TaskSpec | None) -> LabelColumn:
    """Blank the cells that stand for a missing label.

    Args:
        column: The file's labels. Each guess is recorded in its table's warnings.
        missing: The user's own list of such cells. If it is given, nothing is guessed.
        task: The task that the labels are for, if it is known already. Its classes are never markers.

    Returns:
        The column, in which those rows have no label.

    Raises:
        SlothError: If a cell is the error of a spreadsheet's formula, such as #REF!.
    """
    if missing is not None:
        named = {meaning(text) for text in map(cell_text, missing) if text}
        return column.without({text for text in column.counts if meaning(text) in named})

    classes = set()
    if task is not None:
        classes = {meaning(cell_text(label)) for label in task.classes}
    for text in column.counts:
        if text.casefold() in FORMULA_ERRORS and meaning(text) not in classes:
            raise column.refuse(
                text,
                "is not a number or a class, but the error of a formula. "
                f"Correct it, or leave such rows out with {setting('missing', [text])}.",
            )

    known_markers = MARKERS if column.table.is_literal else MARKERS | UNLABELLED
    suspects = [
        text for text in column.counts if text.casefold() in known_markers and meaning(text) not in classes
    ]
    others = {text: rows for text, rows in column.counts.items() if text not in suspects}
    verdicts = {text: _judge_marker(text, column, others, task) for text in suspects}
    markers = [text for text, verdict in verdicts.items() if verdict is _Verdict.MISSING]
    for text, verdict in verdicts.items():
        rows = count_of(column.counts[text], "row")
        if verdict is _Verdict.MISSING:
            hint = setting("missing", [marker for marker in markers if marker != text])
            column.table.doubt(f"took {text!r} in {rows} for no label; if it is one, pass {hint}")
        elif verdict is _Verdict.UNSURE:
            hint = setting("missing", [*markers, text])
            column.table.doubt(f"kept {text!r} in {rows} as a label; if it means no label, pass {hint}")
    return column.without(markers)


def with_empty_sets(column: LabelColumn, missing: Sequence[str] | None) -> LabelColumn:
    """Decide which rows of a multi-label column have no classes, as opposed to being unlabelled.

    By default an empty list means that no class applies, and a blank cell means that the row is unlabelled.

    Args:
        column: The file's labels.
        missing: The user's list of cells that mean no label. With `[]` in it, empty lists are unlabelled
            too. If it names nothing, blank cells mean that no class applies.

    Returns:
        The column, with its `without_classes` set accordingly.
    """
    if missing is not None and "[]" in missing:
        return replace(column, without_classes=())
    if missing is not None and not any(missing):
        return replace(column, without_classes={row for row, text in enumerate(column.texts) if not text})
    return column


def _judge_marker(text: str, column: LabelColumn, others: dict[str, int], task: TaskSpec | None) -> _Verdict:
    """Decide whether a cell such as NA or a dash is a label. `others` counts the rows of each real label."""
    folded = text.casefold()
    is_rare = len(others) > 1 and column.counts[text] < median(others.values()) / 2
    if folded in MINUS_ONE:
        return _judge_minus_one(column, others, is_rare, task)
    if folded in MACHINE_MADE or task or (others and all(map(looks_numeric, others))):
        return _Verdict.MISSING

    if folded in UNLABELLED:
        return _Verdict.MISSING if len(others) > 1 else _Verdict.UNSURE
    if folded in SIGNS:
        return _judge_sign(others, is_rare)

    # NA among EU and APAC, or none among low and high, is written as the classes are.
    if folded in ("na", "none") and any(_letter_case(other) == _letter_case(text) for other in others):
        if text == "none":
            return _Verdict.LABEL
        return _Verdict.UNSURE
    if is_rare:
        return _Verdict.MISSING
    return _Verdict.UNSURE


def _judge_sign(others: dict[str, int], is_rare: bool) -> _Verdict:
    """Decide whether a dash or a question mark is a label, as it is in a column of + and -."""
    others_are_words = all(any(map(str.isalnum, other)) for other in others)
    if others_are_words and len(others) > 1:
        return _Verdict.MISSING
    if others_are_words or is_rare:
        return _Verdict.UNSURE
    return _Verdict.LABEL


def _judge_minus_one(
    column: LabelColumn, others: dict[str, int], is_rare: bool, task: TaskSpec | None
) -> _Verdict:
    """Decide whether -1 marks a row that has no gold label, as in NLI, or is the low end of a scale."""
    has_other_negatives = any(other[0] in "-−" and looks_numeric(other) for other in others)
    if has_other_negatives or len(others) == 1:
        return _Verdict.LABEL
    if task is not None:
        if task.classes:
            return _Verdict.MISSING
        if task.low < 0:
            return _Verdict.LABEL
        if others:
            return _Verdict.UNSURE
        return _Verdict.MISSING

    if not others:
        return _Verdict.LABEL
    if {meaning(other) for other in others} == {0, 1}:  # negative, neutral and positive
        if is_rare:
            return _Verdict.UNSURE
        return _Verdict.LABEL
    if not any(map(looks_numeric, others)):
        return _Verdict.MISSING
    others_are_integers = all(isinstance(meaning(other), int) for other in others)
    if is_rare and others_are_integers and not column.is_named_score:
        return _Verdict.MISSING
    return _Verdict.UNSURE


def _letter_case(text: str) -> tuple[bool, bool]:
    return text.isupper(), text.islower()
