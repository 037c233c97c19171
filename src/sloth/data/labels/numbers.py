"""Reading the numbers in a label column.

What a comma, a point or a percent sign means is decided for the whole column.
"""

import re
from collections.abc import Sequence
from decimal import Decimal, DecimalException
from weakref import WeakKeyDictionary

from sloth.data.labels.column import LabelColumn
from sloth.errors import SlothError, setting

Numbers = dict[str, Decimal]  # exact, since floats merge long ids

MAX_SCORE = 1e30  # well below where sums of squares overflow
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(\1\d{3})*")  # digits in groups of three
OUTLINE = re.compile(r"\d+(\.\d+){2,}")  # as in section 1.2.3

# Parsing is slow where every row has another score, and several steps ask for the same column's numbers.
_cache: WeakKeyDictionary[LabelColumn, Numbers] = WeakKeyDictionary()


def _is_outline(text: str) -> bool:
    return text.count(".") > 1 and OUTLINE.fullmatch(text) is not None and not GROUPED.fullmatch(text)


def read_numbers(column: LabelColumn) -> Numbers:
    """Parse each label that is a number, and skip the others.

    Args:
        column: The file's labels.

    Returns:
        Each number by its text. A percent sign is dropped, so 13% gives 13.

    Raises:
        SlothError: If the decimal mark is ambiguous, or the numbers disagree on it.
    """
    if column in _cache:
        return _cache[column]
    numeric = [text for text in column.numeric if not _is_outline(text)]
    mark = column.decimal or _decimal_mark(column, [text for text in numeric if text not in column.typed])
    # A cell that was a number already has a decimal point, whatever the texts around it have.
    numbers = {text: _parse(column, text, "." if text in column.typed else mark) for text in numeric}
    _cache[column] = numbers
    return numbers


def read_scores(column: LabelColumn, scale: Sequence[float] = ()) -> dict[str, float]:
    """Parse every label as a score.

    Args:
        column: The file's labels.
        scale: The low and high ends of a model's scale, if there is one yet. They help to read percentages.

    Returns:
        Each score by its text.

    Raises:
        SlothError: If a label is not a number, is too large, or is on another scale than the rest.
    """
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
    plain_numbers = [number for text, number in numbers.items() if text not in percents]
    if percents and _percents_are_fractions(column, percents, plain_numbers, scale):
        scores |= {text: float(number / 100) for text, number in percents.items()}

    ambiguous = _could_be_thousands(column)
    if not column.decimal and ambiguous and all(text.count(".") == 1 for text in ambiguous):
        column.table.doubt(
            f"read {ambiguous[0]} as {scores[ambiguous[0]]:g}; "
            f"if its point marks thousands, pass {setting('decimal', 'comma')}"
        )
    return scores


def _percents_are_fractions(
    column: LabelColumn, percents: Numbers, plain_numbers: list[Decimal], scale: Sequence[float]
) -> bool:
    """Decide whether a label such as 13% means 0.13 or 13, from the scale of the other labels."""
    example = next(iter(percents))
    lowest = min(percents.values())
    highest = max(percents.values())
    nonzero = [number for number in plain_numbers if number != 0]  # a zero fits any scale
    if nonzero:
        are_fractions = max(map(abs, nonzero)) <= 1
        ranges_overlap = min(nonzero) <= highest and lowest <= max(plain_numbers)
        if not are_fractions and not ranges_overlap:
            raise column.refuse(
                example, "is a percentage among numbers on another scale. Write all scores in one way."
            )
    elif scale and max(map(abs, scale)) <= 1 < highest:
        are_fractions = True
    else:
        return False

    value = percents[example]
    if are_fractions:
        value /= 100
    column.table.doubt(f"read {example} as {float(value):g}, to match the scores that have no percent sign")
    return are_fractions


def _decimal_mark(column: LabelColumn, numeric: list[str]) -> str:
    """Work out whether these numbers have a decimal point or a decimal comma, or raise if either could be."""
    with_comma = [text for text in numeric if "," in text]
    with_point = [text for text in numeric if "." in text and "," not in text]
    if any(text.rfind(".") > text.rfind(",") for text in with_comma):  # 1,234.5
        return "."
    if with_comma and all(map(GROUPED.fullmatch, with_comma)):
        if any(text.count(",") > 1 for text in with_comma):  # 1,234,567
            return "."
        raise _ambiguous_mark_error(column, with_comma[0])
    if with_comma:
        if with_point:
            raise _ambiguous_mark_error(column, with_point[0])
        return ","

    dotted = _could_be_thousands(column)
    if not dotted:
        return "."
    if any(text.count(".") > 1 for text in dotted):  # 1.234.567
        return ","
    # Decimals are padded with zeros in every row or in none, and are about as large as their neighbours.
    whole = [text for text in numeric if text not in dotted]
    has_large_neighbours = any(len(text) > 2 for text in whole)
    is_partly_padded = bool(whole) and any(text.endswith("0") for text in dotted)
    if has_large_neighbours or is_partly_padded or (has_semicolons(column) and not column.is_named_score):
        raise _ambiguous_mark_error(column, dotted[0])
    return "."


def has_semicolons(column: LabelColumn) -> bool:
    """Return whether the file's cells are separated by semicolons, which suggests a decimal comma."""
    return column.table.read_as.get("separator") == "semicolon"


def _could_be_thousands(column: LabelColumn) -> list[str]:
    """List the labels such as 1.500, whose point may mark thousands.

    The list is empty if another label, such as 0.500 or 2.5, shows that it is a decimal point.
    """
    dotted = [text for text in column.numeric if "." in text and text not in column.typed]
    if all(map(GROUPED.fullmatch, dotted)):
        return dotted
    return []


def _ambiguous_mark_error(column: LabelColumn, text: str) -> SlothError:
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
