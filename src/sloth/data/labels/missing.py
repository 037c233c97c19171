"""Cells that are no labels: markers such as #N/A, and rows with a total, an average or the header again."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from sloth.data.labels.classes import meaning
from sloth.data.labels.column import LabelColumn
from sloth.data.tables import cell_text, count_of
from sloth.data.tables.names import name_key, words
from sloth.errors import setting
from sloth.runtime.cells import looks_numeric
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

MACHINE_MADE = {"#n/a", "#na", "nan", "<na>", "nat", "\\n"}
SIGNS = {"-", "--", "–", "—", "?"}
WORDS = {"n/a", "null", "na", "none"}
HIDDEN = {"-1", "-1.0", "−1"}
FORMULA_ERRORS = {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#error!", "#spill!"}
MARKERS = MACHINE_MADE | SIGNS | WORDS | HIDDEN
SUM_WORDS = {"total", "totals", "subtotal", "sum"}
SUMMARY_WORDS = SUM_WORDS | {
    *("average", "avg", "mean", "median", "count", "overall"),
    *("min", "minimum", "max", "maximum", "std", "stdev", "deviation"),
}
FILLER_WORDS = {"grand", "sub", "standard", "dev", "of", "all", "the", "row", "rows", "score", "scores"}
MAX_CHARS = 40  # in the text of a summary row
MAX_FOOTER_ROWS = 10
LEAST_SUMMED = 3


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


def without_summaries(column: LabelColumn, texts: Sequence[Texts], text_names: Sequence[str]) -> LabelColumn:
    rows = _Rows(column, texts)
    subtotals = rows.subtotals()
    totals = sorted({*subtotals, *rows.footer(subtotals)})
    if totals:
        column.table.doubt(
            f"left out {count_of(len(totals), 'row')} with what looks like a total or an average, "
            f"starting with row {totals[0] + 1:,} ({rows.title(totals[0])!r}, {column.texts[totals[0]]})"
        )
    if headers := _headers(column, texts, text_names):
        column.table.note(f"left out {count_of(len(headers), 'repeat')} of the header")
    if not (left_out := {*totals, *headers}):
        return column
    return replace(column, texts=["" if row in left_out else text for row, text in enumerate(column.texts)])


def _headers(column: LabelColumn, texts: Sequence[Texts], text_names: Sequence[str]) -> list[int]:
    """Those that the file's reader could not tell: in JSON or a DataFrame, or spelled another way."""
    own = name_key(column.name)
    if not (names := {text for text in column.counts.keys() - column.numeric if name_key(text) == own}):
        return []
    keys = list(map(name_key, text_names))
    return [
        row
        for row, text in enumerate(column.texts)
        if text in names and list(map(name_key, texts[row])) == keys
    ]


class _Rows:
    """A review may be the one word "Average", so a word counts only with a number that bears it out."""

    def __init__(self, column: LabelColumn, texts: Sequence[Texts]) -> None:
        self.column, self.texts, self.labels = column, texts, column.texts
        self.numbers = {text: _roughly(text) for text in column.numeric}

    def title(self, row: int) -> str:
        return " ".join(self.texts[row]).strip()

    def subtotals(self) -> set[int]:
        """Rows anywhere that are called a total, and hold the sum of the rows since the last such one."""
        found: set[int] = set()
        total, count, largest = 0.0, 0, 0.0
        for row, label in enumerate(self.labels if self.numbers else ()):
            if label not in self.numbers:
                continue
            number = self.numbers[label]
            is_sum = number > largest and count >= LEAST_SUMMED and self._equals(label, total)
            if is_sum and self._is_short_with_number(row) and SUM_WORDS & set(words(self.title(row))):
                found.add(row)
                total, count, largest = 0.0, 0, 0.0
            else:
                total, count, largest = total + number, count + 1, max(largest, number)
        return found

    def footer(self, subtotals: set[int]) -> list[int]:
        """The longest run of last rows that all could be summaries, if one of them surely is."""
        labelled = [row for row, label in enumerate(self.labels) if label and row not in subtotals]
        size = 0
        while size < min(MAX_FOOTER_ROWS, len(labelled) - 2) and self._is_short_with_number(
            labelled[-size - 1]
        ):
            size += 1
        for start in range(len(labelled) - size, len(labelled)):
            body = [
                self.numbers[text] for row in labelled[:start] if (text := self.labels[row]) in self.numbers
            ]
            verdicts = [self._is_summary(row, body) for row in labelled[start:]]
            follows_total = labelled[start] - 1 in subtotals or len(self.labels) - 1 in subtotals
            if False not in verdicts and (True in verdicts or follows_total):
                return labelled[start:]
        return []

    def _is_short_with_number(self, row: int) -> bool:
        return self.labels[row] in self.numbers and len(self.title(row)) <= MAX_CHARS

    def _is_summary(self, row: int, body: list[float]) -> bool | None:
        """None if it is one only beside another."""
        label, title = self.labels[row], set(words(self.title(row)))
        is_mean = bool(body) and _places(label) > 0 and self._equals(label, sum(body) / len(body))
        known = SUMMARY_WORDS | FILLER_WORDS | set(words(self.column.name))
        if not self.title(row) or (title <= known and title & SUMMARY_WORDS):
            return self.column.counts[label] == 1 or is_mean or None
        if len(title) > 3:
            return False
        if title & SUMMARY_WORDS and body and self.numbers[label] > 2 * max(map(abs, body)):
            return True  # such as "Total reviews", far off the scale
        # In any other language, the number alone has to tell.
        is_sum = sum(map(bool, body)) >= LEAST_SUMMED and self._equals(label, sum(body))
        return (is_sum and self.numbers[label] not in body) or (None if is_mean else False)

    def _equals(self, label: str, number: float) -> bool:
        """To as many places as the label shows."""
        return abs(self.numbers[label] - number) <= 0.5 * 10 ** -_places(label) + 1e-9 * abs(number)


def _places(label: str) -> int:
    return len(found[1]) if (found := re.search(r"[.,](\d+)\s?%?$", label)) else 0


def _roughly(text: str) -> float:
    """With its last mark as the decimal one. The column's own is settled later, without these rows."""
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    try:
        return float(re.sub(r"[.,'’\s](?=.*[.,])|[%\s]", "", text).replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
