"""Whether a model can read a text: how much of it lies in words that its vocabulary only spells out."""

import zlib
from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property
from itertools import chain
from string import ascii_letters
from typing import Self

import numpy as np
import regex
from pydantic import Base64Bytes, BaseModel

from .tokenizer import Tokenizer

LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")
NOT_ASCII_LETTER = regex.compile(r"[[\p{L}\p{M}]--[A-Za-z]]", regex.V1)
ONLY_LETTERS = [chr(code) if chr(code).isalpha() else " " for code in range(128)]
NOT_WORDS = regex.compile(r"https?://\S+|[@#]\w+")
LATIN, SYLLABIC = regex.compile(r"\p{Latin}"), regex.compile(r"[\p{Han}\p{Hangul}]")
LOOKED_AT = 2000  # characters of a text
UNREADABLE = 0.6  # the share of a text's letters that is lost
# A word is lost above so many tokens to a letter, or above this share of unknown tokens.
FOR_LATIN, FOR_SYLLABLES, FOR_OTHERS, UNKNOWN_SHARE = 0.39, 1.6, 0.62, 0.15
WITHOUT_MARKS = 0.85  # an uncased tokenizer drops the marks that are Hindi's vowels
REAL_VOCABULARY = 10_000  # tokens. A smaller one spells out ordinary words too
MOST_ODD = 0.03  # the share of training texts with only new, odd words, up to which such a text is nonsense
SAMPLE, TOLERATED = 20_000, 99  # of the training texts: how many are read, and the percentile that passes


def words_in(text: str) -> list[str]:
    """Or the text itself, if it has no letters."""
    start = text[:LOOKED_AT]
    if start.isascii() and not ("@" in start or "#" in start or "://" in start):  # the same, but quicker
        return start.translate(ONLY_LETTERS).split() or [start]
    return LETTERS.findall(NOT_WORDS.sub(" ", start)) or LETTERS.findall(start) or [start]


def lost_shares(texts: Sequence[str], tokenizer: Tokenizer) -> np.ndarray:
    """By script alone, so gibberish in Latin letters passes."""
    if all(map(str.isascii, texts)):
        return np.zeros(len(texts))
    rows = [words_in(text) if NOT_ASCII_LETTER.search(text, 0, LOOKED_AT) else [] for text in texts]
    return _shares(rows, _lost(set(chain(*rows)), tokenizer, by_spelling=False))


class Lexicon(BaseModel):
    """The odd words of a model's training texts, as hashes. Beside them, other odd words are nonsense."""

    hashes: Base64Bytes
    limit: float  # the share of odd words that its own texts stay within

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, earlier: "Lexicon | None" = None) -> Self | None:
        if tokenizer.backend.get_vocab_size() < REAL_VOCABULARY:
            return None
        rows = list(map(words_in, dict.fromkeys(texts[:: len(texts) // SAMPLE + 1])))
        counts = Counter(chain.from_iterable({*map(_hash, row)} for row in rows))
        odd = _lost(set(chain(*rows)), tokenizer, by_spelling=True)
        as_if_new = _shares(rows, {word for word in odd if counts[_hash(word)] == 1})
        is_of_names = (as_if_new == 1).mean() > MOST_ODD  # or of codes, which no spelling tells from nonsense
        limit = 1 if is_of_names else np.clip(np.percentile(as_if_new, TOLERATED), UNREADABLE, 0.99)
        hashes = np.array(sorted({*map(_hash, odd), *(earlier._known if earlier else ())}), "<u4").tobytes()
        return cls.model_construct(hashes=hashes, limit=float(limit))

    @cached_property
    def _known(self) -> set[int]:
        return set(np.frombuffer(self.hashes, "<u4").tolist())

    def are_nonsense(self, texts: Sequence[str], tokenizer: Tokenizer) -> np.ndarray:
        if self.limit == 1:
            return lost_shares(texts, tokenizer) > UNREADABLE
        rows = list(map(words_in, texts))
        odd = _lost(set(chain(*rows)), tokenizer, by_spelling=True)
        return _shares(rows, {word for word in odd if _hash(word) not in self._known}) > self.limit


def _hash(word: str) -> int:
    return zlib.crc32(word.casefold().encode()) % 2**24  # short, so that it fits countless other words too


def _lost(words: Set[str], tokenizer: Tokenizer, by_spelling: bool) -> set[str]:
    def is_lost(word: str, ids: Sequence[int]) -> bool:
        if not (letters := len(word) if word.isalpha() else sum(map(str.isalpha, word))):
            return by_spelling
        if ids.count(tokenizer.unknown_id) > UNKNOWN_SHARE * len(ids):
            return True
        if word[0] in ascii_letters or LATIN.match(word):
            return by_spelling and len(ids) > max(FOR_LATIN * letters, 1)
        if SYLLABIC.search(word):
            return len(ids) > FOR_SYLLABLES * letters + 1
        return len(ids) > max(min(FOR_OTHERS * len(word), WITHOUT_MARKS * letters), 2)

    return {word for word, ids in tokenizer.pieces(words).items() if is_lost(word, ids)}


def _shares(rows: list[list[str]], lost: Set[str]) -> np.ndarray:
    def share(words: list[str]) -> float:
        sizes = [len(word) or 1 for word in words]
        return sum(size for word, size in zip(words, sizes, strict=True) if word in lost) / (sum(sizes) or 1)

    return np.array([0.0 if lost.isdisjoint(words) else share(words) for words in rows])
