"""Which labels are one class, and in what form and order the classes come back."""

import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal

from sloth.data.examples import Class
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import Numbers, read_numbers
from sloth.errors import SlothError
from sloth.tables.names import words

CODE = re.compile(r"0\d.*|\d+[eE]\d+|.*%")  # 007, 2E1 and 5% would not come back from a number
MAX_DIGITS = 100
TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}
NEGATIVE_WORDS = {
    *("no", "n", "not", "non", "false", "f", "0", "negative", "neg", "bad", "different", "distinct"),
    *("unique", "ham", "none", "other", "nein", "falsch", "faux", "falso", "negativ", "negativo", "нет"),
    "reject",
}
NEGATING_PREFIXES = ("not", "non", "no", "un", "in", "ir", "dis", "mis")
POSITIVE_WORDS = {"yes", "y", "true", "positive", "pos", "good", "duplicate", "same", "match", "spam"}


def meaning(text: str, number: Decimal | None = None) -> Hashable:
    """Equal for Spam and spam, and for 1, 1.0 and yes; but not for 01 and 1, or 1.1 and 1.10."""
    folded = text if text.isascii() else unicodedata.normalize("NFKC", text)
    folded = " ".join(folded.casefold().split()).strip('"').removesuffix(".")
    if number is None and re.fullmatch(r"-?\d+(\.\d\d?)?", folded):
        number = Decimal(folded)
    if number is None or CODE.fullmatch(folded):
        return TRUTH.get(folded, folded)
    return int(number) if is_whole(number) else str(number)


def is_whole(number: Decimal) -> bool:
    return number.adjusted() < MAX_DIGITS and number == number.to_integral_value()


def class_numbers(column: LabelColumn) -> Numbers:
    """Classes need no decimal mark to be settled: where it is in doubt, they stay text."""
    with suppress(SlothError):
        return read_numbers(column)
    return {}


def count_classes(column: LabelColumn, most: int | None = None) -> int:
    """Up to `most`: a column of scores may have as many as it has rows."""
    numbers = class_numbers(column)
    meanings: set[Hashable] = set()
    for text in column.counts:
        meanings.add(meaning(text, numbers.get(text)))
        if len(meanings) == most:
            break
    return len(meanings)


def find_classes(column: LabelColumn) -> list[Class]:
    """The distinct labels in order, each in its commonest spelling."""
    numbers = class_numbers(column)
    spellings: dict[Hashable, str] = {}
    for text, _ in column.counts.most_common():
        spellings.setdefault(meaning(text, numbers.get(text)), text)
    texts = sorted(spellings.values(), key=str.casefold)
    if all(text in numbers for text in texts):
        texts.sort(key=numbers.__getitem__)
        if all(isinstance(key, int) for key in spellings):
            return [int(numbers[text]) for text in texts]
        if {meaning(repr(float(numbers[text]))) for text in texts} == set(spellings):
            return [float(numbers[text]) for text in texts]
    if [text.casefold() for text in texts] == ["false", "true"]:
        return [False, True]
    return [*texts]


def negative_first(first: Class, second: Class) -> tuple[Class, Class]:
    """The sorted order, unless the words say which class is the negative one."""

    def negativity(label: Class, other: Class) -> int:
        own = words(str(label))
        negates = any("".join(own) == prefix + "".join(words(str(other))) for prefix in NEGATING_PREFIXES)
        is_negative, is_positive = bool(NEGATIVE_WORDS & set(own)), bool(POSITIVE_WORDS & set(own))
        return 4 * negates + 2 * is_negative - is_positive

    if isinstance(first, str) and negativity(second, first) > negativity(first, second):
        return second, first
    return first, second
