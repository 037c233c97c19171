"""Rows that are about the table rather than in it: totals, averages, and the header again."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.examples import Texts
from sloth.data.labels.column import LabelColumn
from sloth.tables import count_of
from sloth.tables.names import name_key, words

SUM_WORDS = {"total", "totals", "subtotal", "sum"}
SUMMARY_WORDS = SUM_WORDS | {
    *("average", "avg", "mean", "median", "count", "overall"),
    *("min", "minimum", "max", "maximum", "std", "stdev", "deviation"),
}
FILLER_WORDS = {"grand", "sub", "standard", "dev", "of", "all", "the", "row", "rows", "score", "scores"}
MAX_CHARS = 40  # in the text of such a row
MAX_FOOTER_ROWS = 10
LEAST_SUMMED = 3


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
