"""Numbers as people and spreadsheets write them: with thousands separators, currencies and percent signs."""

import math
import re
from functools import lru_cache

POINT = "."
COMMA = ","

# A sign or a currency may stand on either side of the digits.
WRITTEN_NUMBER = re.compile(
    r"(?P<before>\D{0,12}?)"
    r"(?P<digits>\d(?:[.,'’ ]?\d)*[.,]?|[.,]\d+)"
    r"(?:[eE](?P<exponent>[-+]?\d{1,4}))?"
    r"(?P<after>\D{0,12})"
)
# Digits alone, in groups of three, or in India's groups of two before the last three.
WHOLE_PART = re.compile(r"\d*|(?!0)\d{1,3}(\D)\d{3}(?:\1\d{3})*|(?!0)\d{1,2}([, ])(?:\d\d\2)+\d{3}")
SEPARATOR = re.compile(r"(?<=\d)[.,](?=\d)")
SIGNS = re.compile(r"[-+]")
USUAL_CHARACTERS = str.maketrans("−–－．，（）\xa0\u202f\u2009", "---.,()   ")
LONGEST_NUMBER = 100  # characters


def number_readings(text: str) -> dict[str, float]:
    """Read a written number with each of the two decimal marks.

    Args:
        text: A cell such as `1,234.50`, `R$ 80`, `(50)` or `13%`. A percent sign is dropped.

    Returns:
        The value for each decimal mark under which the text is a number. `1,5` has one entry, `1,500` has
        two that differ, and a text that is no number has none.
    """
    if len(text) > LONGEST_NUMBER:
        return {}
    if text.isdecimal():
        return {POINT: float(text), COMMA: float(text)}
    match = WRITTEN_NUMBER.fullmatch(text.translate(USUAL_CHARACTERS).strip())
    if match is None:
        return {}
    sign = _sign(match["before"], match["after"])
    if sign is None:
        return {}

    readings = {}
    for mark in (POINT, COMMA):
        whole, _, fraction = match["digits"].partition(mark)
        if not WHOLE_PART.fullmatch(whole) or (fraction and not fraction.isdecimal()):
            continue
        ungrouped = "".join(filter(str.isdecimal, whole))
        value = sign * float(f"{ungrouped}.{fraction}e{match['exponent'] or 0}")
        if math.isfinite(value):
            readings[mark] = value
    return readings


@lru_cache(maxsize=1024)
def _sign(before: str, after: str) -> int | None:
    """Return 1 or -1, or None if the digits stand beside anything but a sign and a currency or `%`."""
    if before.removesuffix("-")[-1:].isalpha():  # a code such as A1 or TOP-10
        return None
    if before.count("(") == 1 and after.count(")") == 1:  # a loss, as accountants write it
        before = before.replace("(", "-")
        after = after.replace(")", "")
    signs = SIGNS.findall(before + after)
    if len(signs) > 1 or "+" in after:  # 50+ is a range
        return None

    prefix = SIGNS.sub("", before).strip()
    suffix = SIGNS.sub("", after).strip()
    if suffix == "%" and not prefix:
        suffix = ""
    if not all(_is_currency(unit) for unit in (prefix, suffix) if unit):
        return None
    if signs == ["-"]:
        return -1
    return 1


def _is_currency(unit: str) -> bool:
    # A lone letter is more often a multiplier, as in 80k, and cents are on another scale.
    if (len(unit) == 1 and unit.isascii() and unit.isalpha()) or unit == "¢":
        return False
    from price_parser import Price  # slow to import, and most models read no prices

    return Price.fromstring(unit).currency == unit


def is_ambiguous(readings: dict[str, float]) -> bool:
    """Tell whether a number's value depends on the decimal mark, as that of `11.025` does.

    Args:
        readings: The result of `number_readings`.

    Returns:
        Whether the readings differ.
    """
    return len(set(readings.values())) > 1


def separator_of(text: str) -> str | None:
    """Find the last point or comma between the digits of a written number, of either width.

    Args:
        text: The number. A currency such as `kr.` or `Rs.` may stand beside it.

    Returns:
        `POINT` or `COMMA`, or None if it has neither.
    """
    separators = SEPARATOR.findall(text.translate(USUAL_CHARACTERS))
    if not separators:
        return None
    return separators[-1]
