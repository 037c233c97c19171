"""The numbers in a label column. What a mark or a percent sign means is decided for the whole column."""

import re
from collections.abc import Sequence
from decimal import Decimal, DecimalException
from itertools import filterfalse
from weakref import WeakKeyDictionary

from sloth.data.labels.column import LabelColumn
from sloth.errors import SlothError, setting

Numbers = dict[str, Decimal]  # exact, since floats merge long ids

MAX_SCORE = 1e30  # well below where sums of squares overflow
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(\1\d{3})*")  # as thousands are
OUTLINE = re.compile(r"\d+(\.\d+){2,}")  # as in section 1.2.3


_numbers: WeakKeyDictionary[LabelColumn, Numbers] = WeakKeyDictionary()  # scores may differ in every row


def _is_outline(text: str) -> bool:
    return text.count(".") > 1 and OUTLINE.fullmatch(text) is not None and not GROUPED.fullmatch(text)


def read_numbers(column: LabelColumn) -> Numbers:
    """Each label that is a number, as it is written: 13% gives 13."""
    if column not in _numbers:
        numeric = list(filterfalse(_is_outline, column.numeric))
        # A cell that is a number already has a decimal point, whatever the texts around it have.
        typed = column.typed
        mark = column.decimal or _decimal_mark(column, [text for text in numeric if text not in typed])
        _numbers[column] = {text: _parse(column, text, "." if text in typed else mark) for text in numeric}
    return _numbers[column]


def read_scores(column: LabelColumn, scale: Sequence[float] = ()) -> dict[str, float]:
    """Every label as a score. `scale` holds the ends of a model's scale, if there is one yet."""
    numbers = read_numbers(column)
    scores = {text: float(number) for text, number in numbers.items()}
    for text in column.counts:
        if text not in numbers:
            raise column.refuse(
                text,
                "is not a number, and this task's labels are scores. "
                f"Correct it, or if it means no label, pass {setting('missing', [text])}.",
            )
        if abs(scores[text]) > MAX_SCORE:
            raise column.refuse(
                text,
                f"is too large for a score, which may reach {MAX_SCORE:g}. Correct it, or rescale them all.",
            )
    percents = {text: number for text, number in numbers.items() if text.endswith("%")}
    if percents and _are_shares(
        column, percents, [n for t, n in numbers.items() if t not in percents], scale
    ):
        scores |= {text: float(number / 100) for text, number in percents.items()}
    dotted = [] if column.decimal else _could_be_thousands(column)
    if dotted and all(text.count(".") == 1 for text in dotted):
        column.table.doubt(
            f"read {dotted[0]} as {scores[dotted[0]]:g}; "
            f"if its point marks thousands, pass {setting('decimal', 'comma')}"
        )
    return scores


def _are_shares(column: LabelColumn, percents: Numbers, bare: list[Decimal], scale: Sequence[float]) -> bool:
    """Whether 13% is 0.13, as beside 0.1, rather than 13, as beside 15 or among other percentages."""
    first, low, high = next(iter(percents)), min(percents.values()), max(percents.values())
    if any(bare):
        are_shares = max(map(abs, bare)) <= 1
        if not are_shares and not (min(filter(None, bare)) <= high and low <= max(bare)):
            raise column.refuse(
                first, "is a percentage among numbers on another scale. Write all scores in one way."
            )
    elif not (are_shares := bool(scale) and max(map(abs, scale)) <= 1 < high):
        return False
    value = percents[first] / (100 if are_shares else 1)
    column.table.doubt(f"read {first} as {float(value):g}, to match the scores that have no percent sign")
    return are_shares


def _decimal_mark(column: LabelColumn, numeric: list[str]) -> str:
    with_comma = [text for text in numeric if "," in text]
    with_point = [text for text in numeric if "." in text and "," not in text]
    if any(text.rfind(".") > text.rfind(",") for text in with_comma):
        return "."
    if with_comma and all(map(GROUPED.fullmatch, with_comma)):
        if any(text.count(",") > 1 for text in with_comma):
            return "."
        raise _doubtful_mark(column, with_comma[0])
    if with_comma:
        if with_point:
            raise _doubtful_mark(column, with_point[0])
        return ","
    if dotted := _could_be_thousands(column):
        if any(text.count(".") > 1 for text in dotted):
            return ","
        # Decimals are padded with zeros in every row or in none, and are about as large as their neighbours.
        whole = [text for text in numeric if text not in dotted]
        is_uneven = any(len(text) > 2 for text in whole) or (whole and any(t[-1] == "0" for t in dotted))
        if is_uneven or (has_semicolons(column) and not column.is_named_score):
            raise _doubtful_mark(column, dotted[0])
    return "."


def has_semicolons(column: LabelColumn) -> bool:
    """Spreadsheets separate with them where the decimal mark is a comma."""
    return column.table.read_as.get("separator") == "semicolon"


def _could_be_thousands(column: LabelColumn) -> list[str]:
    """The labels with a point, unless one of them, such as 0.500 or 2.5, shows that it is a decimal mark."""
    dotted = [text for text in column.numeric if "." in text and text not in column.typed]
    return dotted if all(map(GROUPED.fullmatch, dotted)) else []


def _doubtful_mark(column: LabelColumn, text: str) -> SlothError:
    return column.refuse(
        text,
        f"has a mark that could separate decimals or thousands, making it {re.sub('[.,]', '', text)}. "
        f"Name the decimal mark with {setting('decimal', 'comma')} or {setting('decimal', 'point')}.",
    )


def _parse(column: LabelColumn, text: str, mark: str) -> Decimal:
    if mark == "." and text.replace(".", "", 1).isdecimal():
        return Decimal(text)
    whole, _, fraction = text.replace("−", "-").rstrip("%").strip().partition(mark)
    if GROUPED.fullmatch(whole):
        whole = re.sub(r"(?<=\d)\D", "", whole)
    try:
        if mark == "." or "." not in whole:
            return Decimal(f"{whole}.{fraction}" if fraction else whole)
    except DecimalException:
        pass
    raise column.refuse(
        text,
        f"is no number with {mark!r} as its decimal mark. Write all numbers in one way, "
        f"or name the mark with {setting('decimal', 'point' if mark == ',' else 'comma')}. "
        f"If it is a class, pass {setting('kind', 'multiclass')}.",
    )
