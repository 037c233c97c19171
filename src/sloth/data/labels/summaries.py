"""Finding a spreadsheet's rows that are no examples: a total, an average, or the header again."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.labels.column import LabelColumn
from sloth.data.tables import count_of
from sloth.data.tables.names import name_key, words
from sloth.runtime.rows import Texts

SUM_WORDS = {"total", "totals", "subtotal", "sum"}
SUMMARY_WORDS = SUM_WORDS | {
    *("average", "avg", "mean", "median", "count", "overall"),
    *("min", "minimum", "max", "maximum", "std", "stdev", "deviation"),
}
FILLER_WORDS = {"grand", "sub", "standard", "dev", "of", "all", "the", "row", "rows", "score", "scores"}
MAX_TITLE_CHARS = 40  # in the text of a summary row
MAX_FOOTER_ROWS = 10
MIN_SUMMED_ROWS = 3
MAX_TITLE_WORDS = 3  # in the text of a summary row that is not made of known words


def without_summaries(column: LabelColumn, texts: Sequence[Texts], text_names: Sequence[str]) -> LabelColumn:
    """Blank the labels of rows that hold a total or an average, or that repeat the header.

    Args:
        column: The file's labels. What is left out is recorded in its table's warnings and notes.
        texts: Each row's texts.
        text_names: The names of the text columns.

    Returns:
        The column, in which those rows have no label.
    """
    finder = _SummaryFinder(column, texts)
    subtotals = finder.subtotals()
    totals = sorted({*subtotals, *finder.footer(subtotals)})
    if totals:
        column.table.doubt(
            f"left out {count_of(len(totals), 'row')} with what looks like a total or an average, "
            f"starting with row {totals[0] + 1:,} ({finder.title(totals[0])!r}, {column.texts[totals[0]]})"
        )
    headers = _repeated_headers(column, texts, text_names)
    if headers:
        column.table.note(f"left out {count_of(len(headers), 'repeat')} of the header")

    left_out = {*totals, *headers}
    if not left_out:
        return column
    return replace(column, texts=["" if row in left_out else text for row, text in enumerate(column.texts)])


def _repeated_headers(column: LabelColumn, texts: Sequence[Texts], text_names: Sequence[str]) -> list[int]:
    """Find the headers that the file's reader missed: in JSON or a DataFrame, or spelled another way."""
    label_key = name_key(column.name)
    header_labels = {text for text in column.counts.keys() - column.numeric if name_key(text) == label_key}
    if not header_labels:
        return []
    text_keys = [name_key(name) for name in text_names]
    return [
        row
        for row, label in enumerate(column.texts)
        if label in header_labels and [name_key(text) for text in texts[row]] == text_keys
    ]


class _SummaryFinder:
    """Finds the rows that hold a total or an average of the rows above them.

    A review may be the one word "Average", so such a word counts only with a number that bears it out.
    """

    def __init__(self, column: LabelColumn, texts: Sequence[Texts]) -> None:
        self.column = column
        self.texts = texts
        self.labels = column.texts
        self.numbers = {text: _parse_roughly(text) for text in column.numeric}

    def title(self, row: int) -> str:
        """Return a row's texts as one string, which in a summary row is something like "Total"."""
        return " ".join(self.texts[row]).strip()

    def subtotals(self) -> set[int]:
        """Find the rows that are called a total, and hold the sum of the rows since the last such one."""
        subtotals: set[int] = set()
        total = largest = 0.0
        count = 0
        for row, label in enumerate(self.labels):
            if label not in self.numbers:
                continue
            number = self.numbers[label]
            is_sum = number > largest and count >= MIN_SUMMED_ROWS and self._rounds_to(total, label)
            if is_sum and self._is_short_with_number(row) and SUM_WORDS & set(words(self.title(row))):
                subtotals.add(row)
                total = largest = 0.0
                count = 0
            else:
                total += number
                count += 1
                largest = max(largest, number)
        return subtotals

    def footer(self, subtotals: set[int]) -> list[int]:
        """Find the rows at the end of the table that hold totals or averages.

        They are the longest run of last rows that all could be summaries, if one of them surely is.
        """
        labelled = [row for row, label in enumerate(self.labels) if label and row not in subtotals]
        max_size = min(MAX_FOOTER_ROWS, len(labelled) - 2)
        size = 0
        while size < max_size and self._is_short_with_number(labelled[-size - 1]):
            size += 1

        for start in range(len(labelled) - size, len(labelled)):
            body_labels = [self.labels[row] for row in labelled[:start]]
            body = [self.numbers[label] for label in body_labels if label in self.numbers]
            verdicts = [self._is_summary(row, body) for row in labelled[start:]]
            is_beside_total = labelled[start] - 1 in subtotals or len(self.labels) - 1 in subtotals
            if False not in verdicts and (True in verdicts or is_beside_total):
                return labelled[start:]
        return []

    def _is_short_with_number(self, row: int) -> bool:
        return self.labels[row] in self.numbers and len(self.title(row)) <= MAX_TITLE_CHARS

    def _is_summary(self, row: int, body: list[float]) -> bool | None:
        """Decide whether a row is a total or an average of the numbers above it.

        None means that it counts as one only if it stands beside another such row.
        """
        label = self.labels[row]
        number = self.numbers[label]
        title_words = set(words(self.title(row)))
        has_summary_word = not title_words.isdisjoint(SUMMARY_WORDS)
        is_mean = bool(body) and _decimal_places(label) > 0 and self._rounds_to(sum(body) / len(body), label)

        known_words = SUMMARY_WORDS | FILLER_WORDS | set(words(self.column.name))
        if not self.title(row) or (has_summary_word and title_words <= known_words):
            if self.column.counts[label] == 1 or is_mean:
                return True
            return None
        if len(title_words) > MAX_TITLE_WORDS:
            return False
        if has_summary_word and body and number > 2 * max(map(abs, body)):
            return True  # such as "Total reviews", far off the scale

        # In any other language, the number alone has to tell.
        nonzero = [value for value in body if value != 0]
        if len(nonzero) >= MIN_SUMMED_ROWS and self._rounds_to(sum(body), label) and number not in body:
            return True
        if is_mean:
            return None
        return False

    def _rounds_to(self, number: float, label: str) -> bool:
        """Return whether a number equals a label, to as many decimal places as the label shows."""
        tolerance = 0.5 * 10 ** -_decimal_places(label) + 1e-9 * abs(number)
        return abs(self.numbers[label] - number) <= tolerance


def _decimal_places(label: str) -> int:
    decimals = re.search(r"[.,](\d+)\s?%?$", label)
    if decimals is None:
        return 0
    return len(decimals[1])


def _parse_roughly(text: str) -> float:
    """Parse a number by taking its last point or comma for the decimal mark, or return NaN."""
    # The column's real decimal mark is settled later, without the summary rows.
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    try:
        return float(re.sub(r"[.,'’\s](?=.*[.,])|[%\s]", "", text).replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
