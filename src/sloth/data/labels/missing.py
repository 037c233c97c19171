"""Labels that stand for no label, such as #N/A; and classes that only look like them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from sloth.data.examples import TaskSpec
from sloth.data.labels.classes import meaning
from sloth.data.labels.column import LabelColumn
from sloth.errors import setting
from sloth.tables import cell_text, count_of
from sloth.tables.cells import looks_numeric

MACHINE_MADE = {"#n/a", "#na", "nan", "<na>", "nat", "\\n"}
SIGNS = {"-", "--", "–", "—", "?"}
WORDS = {"n/a", "null", "na", "none"}
HIDDEN = {"-1", "-1.0", "−1"}
FORMULA_ERRORS = {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#error!", "#spill!"}
MARKERS = MACHINE_MADE | SIGNS | WORDS | HIDDEN


def without_markers(column: LabelColumn, missing: Sequence[str] | None, task: TaskSpec | None) -> LabelColumn:
    """The user's list settles which labels are no labels; else a known task does; else the column itself."""
    if missing is not None:
        named = {meaning(text) for text in map(cell_text, missing) if text}
        return column.without({text for text in column.counts if meaning(text) in named})
    classes = {meaning(cell_text(label)) for label in task.classes} if task else set()
    for text in column.counts:
        if text.casefold() in FORMULA_ERRORS and meaning(text) not in classes:
            raise column.refuse(
                text,
                "is not a number or a class, but the error of a formula. "
                f"Correct it, or leave such rows out with {setting('missing', [text])}.",
            )
    suspects = [text for text in column.counts if text.casefold() in MARKERS and meaning(text) not in classes]
    others = {text: rows for text, rows in column.counts.items() if text not in suspects}
    verdicts = {text: _is_marker(text, column, others, task) for text in suspects}
    markers = [text for text, verdict in verdicts.items() if verdict]
    for text, verdict in verdicts.items():
        rows = count_of(column.counts[text], "row")
        if verdict:
            cure = setting("missing", [each for each in markers if each != text])
            column.table.doubt(f"took {text!r} in {rows} for no label; if it is one, pass {cure}")
        elif verdict is None:
            cure = setting("missing", [*markers, text])
            column.table.doubt(f"kept {text!r} in {rows} as a label; if it means no label, pass {cure}")
    return column.without(markers)


def with_empty_sets(column: LabelColumn, missing: Sequence[str] | None) -> LabelColumn:
    """For several labels, an empty list says that none applies, and a blank that nobody has looked."""
    if missing is not None and "[]" in missing:
        return replace(column, without_classes=())
    if missing is not None and not any(missing):
        return replace(column, without_classes={row for row, text in enumerate(column.texts) if not text})
    return column


def _is_marker(text: str, column: LabelColumn, others: dict[str, int], task: TaskSpec | None) -> bool | None:
    """None where it could be either, and is kept."""
    folded = text.casefold()
    is_rare = len(others) > 1 and 2 * column.counts[text] < median(others.values())
    if folded in HIDDEN:
        return _is_hidden(column, others, is_rare, task)
    if folded in MACHINE_MADE or task or (others and all(map(looks_numeric, others))):
        return True
    if folded in SIGNS:
        if not all(any(map(str.isalnum, other)) for other in others):  # such as + and -
            return None if is_rare else False
        return len(others) > 1 or None
    # NA among EU and APAC, or none among low and high, is written as the classes are.
    if folded in ("na", "none") and any(_letter_case(other) == _letter_case(text) for other in others):
        return False if text == "none" else None
    return is_rare or None


def _is_hidden(
    column: LabelColumn, others: dict[str, int], is_rare: bool, task: TaskSpec | None
) -> bool | None:
    """Whether -1 marks a row that has no gold label, as in NLI, rather than the low end of a scale."""
    if any(other[0] in "-−" and looks_numeric(other) for other in others) or len(others) == 1:
        return False
    if task:
        return bool(task.classes) or (task.low >= 0 and (not others or None))
    if {meaning(other) for other in others} == {0, 1}:  # negative, neutral and positive
        return None if is_rare else False
    if not any(map(looks_numeric, others)):
        return bool(others)
    return (
        is_rare and not column.is_named_score and all(isinstance(meaning(each), int) for each in others)
    ) or None


def _letter_case(text: str) -> tuple[bool, bool]:
    return text.isupper(), text.islower()
