"""Correcting the similarity of two listings by their model numbers, which vectors hardly tell apart."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property

import numpy as np

from sloth.data.columns.listings import Listing
from sloth.runtime.record_similarity import (
    DIGIT,
    MAX_COMPARED_CODES,
    MIN_CODE_LENGTH,
    NOT_ALPHANUMERIC,
    describe_cell,
    describe_record,
)

CONFLICT_PENALTY = 0.45  # which takes even a cosine of 1 below the default threshold for a match
AGREEMENT_GAIN = 0.5  # the share of the distance to 1 that a common model number makes up
MIN_COSINE_TO_GAIN = 0.4
MAX_NAME_CHARACTERS = 300  # a longer text is prose, in which a number identifies nothing
MAX_LISTINGS_OF_CODE = (
    3  # in one file. A commoner code is a series or a standard, and its agreement is chance
)
MIN_RATIO_OF_VARIANTS = 0.6  # of two codes, as `difflib` measures it
# Sizes and other specifications, such as 16gb or 1080p, which one shop gives and another leaves out.
QUANTITY = re.compile(
    r"\d+([kmgt]b|[kmg]?hz|mp|[cm]m|in(ch)?|ft|feet|foot|pack|pk|ct|mah|rpm|bit|watts?|[piwvx]|x\d+)"
)
YEAR = re.compile(r"(19|20)\d\d")


class _Codes:
    """The model numbers of one listing, without case and punctuation."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    @cached_property
    def own(self) -> list[str]:
        listing = self._listing
        texts = [text for text in (listing.name, *listing.details) if len(text) <= MAX_NAME_CHARACTERS]
        codes = []
        for cell in map(describe_cell, listing.codes):
            codes += cell.codes or [cell.squeezed]
        codes += [code for code in describe_record(texts).codes if not QUANTITY.fullmatch(code)]
        return [code for code in dict.fromkeys(codes) if code][:MAX_COMPARED_CODES]

    @cached_property
    def name_tokens(self) -> set[str]:
        return _tokens(self._listing.name)

    @cached_property
    def _all_tokens(self) -> set[str]:
        return {*_tokens(self._listing[0]), *self.own}

    @cached_property
    def _squeezed(self) -> str:
        return describe_cell(self._listing[0]).squeezed

    def has(self, code: str) -> bool:
        """Whether the listing mentions a code anywhere, however it is spaced. `kx100` is not in `kx1000`."""
        if code in self._all_tokens:
            return True
        if len(code) < MIN_CODE_LENGTH or code not in self._squeezed:
            return False
        return not any(re.search(rf"{code}(?<=\d)\d|\d(?=\d){code}", other) for other in self.own)


class ModelNumbers:
    """Raises the similarity of listings that have the same model number, and lowers it if they differ.

    Args:
        firsts: The distinct listings of one file.
        seconds: Those of the other.
    """

    def __init__(self, firsts: Sequence[Listing], seconds: Sequence[Listing]) -> None:
        self._firsts = list(map(_Codes, firsts))
        self._seconds = list(map(_Codes, seconds))
        self._common_codes: set[str] = set()
        for listings in (self._firsts, self._seconds):
            counts = Counter(code for listing in listings for code in listing.own)
            self._common_codes.update(code for code, count in counts.items() if count > MAX_LISTINGS_OF_CODE)

    def verdicts(self, pairs: np.ndarray) -> np.ndarray:
        """Compare the model numbers of some pairs.

        Args:
            pairs: [pairs, 2]: the index of a listing in the first file, and of one in the second.

        Returns:
            For each pair, 1 if they agree, -1 if they conflict, and 0 if they do not tell.
        """
        verdicts = [self._verdict(self._firsts[a], self._seconds[b]) for a, b in pairs.tolist()]
        return np.array(verdicts, dtype=int)

    def _verdict(self, first: _Codes, second: _Codes) -> int:
        only_first = [code for code in first.own if not second.has(code)]
        only_second = [code for code in second.own if not first.has(code)]
        if _differ_only_in_numbers(first.name_tokens, second.name_tokens):
            return -1
        if any(_are_variants(ours, theirs) for ours in only_first for theirs in only_second):
            return -1

        # Beside a common model number, the other codes are each shop's own.
        shared = {*first.own, *second.own}.difference(only_first, only_second, self._common_codes)
        if any(len(code) >= MIN_CODE_LENGTH and not YEAR.fullmatch(code) for code in shared):
            return 1
        if only_first and only_second:
            return -1
        return 0


def corrected(similarities: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """Apply the results of `ModelNumbers.verdicts` to the similarities of the same pairs."""
    gains = np.where(similarities >= MIN_COSINE_TO_GAIN, AGREEMENT_GAIN * (1 - similarities), 0)
    changes = np.select([verdicts > 0, verdicts < 0], [gains, -CONFLICT_PENALTY])
    return np.maximum(similarities + changes, -1).astype(similarities.dtype)


def _tokens(text: str) -> set[str]:
    return {NOT_ALPHANUMERIC.sub("", token) for token in describe_cell(text).text.split()} - {""}


def _differ_only_in_numbers(first: set[str], second: set[str]) -> bool:
    """Whether two names are the same but for words with digits, as `Canon EOS R5` and `Canon EOS R6` are."""
    if first == second or first.isdisjoint(second):
        return False
    # With more words on one side, they may be one code that is spaced in two ways.
    return len(first) == len(second) and all(map(DIGIT.search, first ^ second))


def _are_variants(first: str, second: str) -> bool:
    return SequenceMatcher(None, first, second).ratio() >= MIN_RATIO_OF_VARIANTS
