"""Measuring how alike two records are, such as two shops' listings of a product, column by column.

Stored trees know these features by their position, so their order and their meaning must not change.
"""

import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cached_property
from os.path import commonprefix

import regex

from .cells import as_number
from .rows import Value, value_text
from .words import words

MAX_CHARACTERS = 1000  # that are compared of a cell
MIN_CODE_LENGTH = 4
MIN_PART_LENGTH = 3  # of a word, for it to count where it is only a part of another
MAX_COMPARED_CODES = 8  # of a cell, in the search for codes that are nearly the same
COMPARING_FEATURES = 9  # that `_compare_cells` gives
FINDING_FEATURES = 11  # that `_find_in_record` gives

NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
# Letters and digits, which may be joined by the marks that model numbers have.
TOKEN = regex.compile(r"[a-z0-9]+(?:[-_./][a-z0-9]+)*")
NUMBER = regex.compile(r"\d+(?:\.\d+)?")
DIGIT = regex.compile(r"\d")

WordWeight = Callable[[str], float]


class Description:
    """A cell or a whole record, in the forms in which it is compared.

    Args:
        value: A text or a number, which may be empty.

    Attributes:
        text: The value in lower case.
        squeezed: Its letters and digits alone, so that `KX-TG 1032` equals `kxtg1032`.
    """

    def __init__(self, value: Value) -> None:
        self.value = value
        self.text = unicodedata.normalize("NFKC", value_text(value)).casefold()
        self.squeezed = NOT_ALPHANUMERIC.sub("", self.text)

    @cached_property
    def words(self) -> frozenset[str]:
        """The distinct words of the cell's text, in lower case."""
        return frozenset(words(self.text))

    @cached_property
    def trigrams(self) -> frozenset[str]:
        """The runs of three characters in its squeezed form."""
        return _trigrams(self.squeezed)

    @cached_property
    def numbers(self) -> frozenset[float]:
        """The numbers in it, such as sizes and counts, including those inside words."""
        return frozenset(map(float, NUMBER.findall(self.text)))

    @cached_property
    def codes(self) -> list[str]:
        """Its tokens that look like model numbers, without their punctuation and with the longest first."""
        tokens = {NOT_ALPHANUMERIC.sub("", token) for token in TOKEN.findall(self.text)}
        codes = [token for token in tokens if len(token) >= MIN_CODE_LENGTH and DIGIT.search(token)]
        return sorted(codes, key=lambda code: (-len(code), code))

    @cached_property
    def amount(self) -> float:
        """The number that it is as a whole, or NaN."""
        if isinstance(self.value, float):
            return self.value
        return as_number(self.value)


def describe_cell(cell: Value) -> Description:
    """Describe a number, or the start of a text."""
    if isinstance(cell, str):
        return Description(cell[:MAX_CHARACTERS])
    return Description(cell)


def describe_record(cells: Sequence[Value]) -> Description:
    """Describe a whole record, as one text of all its `cells`."""
    return Description(" ".join(value_text(cell)[:MAX_CHARACTERS] for cell in cells))


def compare_records(
    left: Sequence[Value], right: Sequence[Value], word_weight: WordWeight, is_symmetric: bool = False
) -> list[float]:
    """Compute the similarities of two records: of the records as wholes, and then of each pair of cells.

    Args:
        left: The cells of one record. An unknown value is the empty text.
        right: The cells of the other, in the same order. Either may end with cells that have no partner.
        word_weight: Gives how much a word counts, such as its inverse document frequency.
        is_symmetric: Whether the result must stay the same when the records change places.

    Returns:
        The same number of features for any two records of this width. One that is undefined is NaN.
    """
    left_record = describe_record(left)
    right_record = describe_record(right)
    pairs = [(left_record, right_record)]
    pairs += zip(map(describe_cell, left), map(describe_cell, right), strict=False)

    features = []
    for left_cell, right_cell in pairs:
        features += _compare_cells(left_cell, right_cell, word_weight)
        # A catalogue often has a value in another column, such as the model number in the title.
        forward = _find_in_record(left_cell, right_record, word_weight)
        backward = _find_in_record(right_cell, left_record, word_weight)
        for pair in zip(forward, backward, strict=True):
            known = [value for value in pair if not math.isnan(value)]
            features += [min(known, default=math.nan), max(known, default=math.nan)]
            if not is_symmetric:
                features += pair
    return features


def _compare_cells(first: Description, second: Description, word_weight: WordWeight) -> list[float]:
    if not (first.squeezed and second.squeezed):
        return [math.nan] * COMPARING_FEATURES
    shared_weight = _total_weight(first.words & second.words, word_weight)
    lengths = sorted([len(first.squeezed), len(second.squeezed)])
    prefix = commonprefix([first.squeezed, second.squeezed])  # noqa: RUF071 (texts, not paths)
    difference = abs(first.amount - second.amount)
    return [
        float(first.squeezed == second.squeezed),
        _jaccard(first.words, second.words),
        _share(shared_weight, _total_weight(first.words | second.words, word_weight)),
        _jaccard(first.trigrams, second.trigrams),
        len(prefix) / lengths[0],
        lengths[0] / lengths[1],
        _jaccard(first.numbers, second.numbers),
        difference,
        _share(difference, abs(first.amount) + abs(second.amount)),
    ]


def _find_in_record(cell: Description, record: Description, word_weight: WordWeight) -> list[float]:
    """Measure how much of a cell the other record has, in any of its columns."""
    if not (cell.squeezed and record.squeezed):
        return [math.nan] * FINDING_FEATURES
    absent_words = [
        word
        for word in cell.words - record.words
        if len(word) < MIN_PART_LENGTH or word not in record.squeezed
    ]
    absent_weight = _total_weight(absent_words, word_weight)
    found_codes = [code for code in cell.codes if code in record.squeezed]
    absent_codes = [code for code in cell.codes if code not in found_codes]
    return [
        float(cell.squeezed in record.squeezed),
        len(cell.squeezed),
        _share(len(cell.trigrams & record.trigrams), len(cell.trigrams)),
        _share(absent_weight, _total_weight(cell.words, word_weight)),
        absent_weight,
        max(map(word_weight, absent_words), default=0.0),
        len(cell.numbers - record.numbers),
        max(map(len, found_codes), default=0),
        max(map(len, absent_codes), default=0),
        _share(len(found_codes), len(cell.codes)),
        _closest_codes(absent_codes, record.codes),
    ]


def _closest_codes(codes: Sequence[str], others: Sequence[str]) -> float:
    """Find how nearly any two codes agree. Those of a product's variants differ in a character or two."""
    similarities = [
        _jaccard(_trigrams(code), _trigrams(other))
        for code in codes[:MAX_COMPARED_CODES]
        for other in others[:MAX_COMPARED_CODES]
    ]
    return max(similarities, default=math.nan)


def _trigrams(text: str) -> frozenset[str]:
    return frozenset(text[start : start + 3] for start in range(max(len(text) - 2, 1)))


def _total_weight(word_set: Iterable[str], word_weight: WordWeight) -> float:
    # An exact sum does not depend on the order of a set, which differs from one process to the next.
    return math.fsum(map(word_weight, word_set))


def _jaccard(first: Set[object], second: Set[object]) -> float:
    return _share(len(first & second), len(first | second))


def _share(part: float, whole: float) -> float:
    if whole == 0:
        return math.nan
    return part / whole
