"""Telling whether a model can read a text.

A word is *lost* if the vocabulary has to spell it out in many pieces, or turns it into unknown tokens. A text
is unreadable if most of its letters lie in lost words.
"""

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
KEEP_ASCII_LETTERS = bytes(code if chr(code) in ascii_letters else ord(" ") for code in range(256))
LINKS_AND_TAGS = regex.compile(r"https?://\S+|[@#]\w+")
LATIN = regex.compile(r"\p{Latin}")
SYLLABIC = regex.compile(r"[\p{Han}\p{Hangul}]")

CHECKED_CHARACTERS = 2000  # from the start of a text
UNREADABLE = 0.6  # the share of lost letters above which a text is unreadable

# A word is lost above so many tokens for each letter of its script, or above this share of unknown tokens.
LATIN_TOKENS = 0.39
SYLLABIC_TOKENS = 1.6
OTHER_TOKENS = 0.62
OTHER_TOKENS_WITHOUT_MARKS = 0.85  # an uncased tokenizer drops the marks that are Hindi's vowels
UNKNOWN_SHARE = 0.15

SMALLEST_VOCABULARY = 10_000  # tokens. A smaller one spells out ordinary words too
SAMPLED_TEXTS = 20_000  # of the training texts
TOLERATED_PERCENTILE = 99  # of the training texts, which must pass as readable
# If a larger share of the training texts has only lost words that occur nowhere else, the texts are names or
# codes, which no spelling tells from nonsense.
MOST_ODD_TEXTS = 0.03


def words_in(text: str) -> list[str]:
    """List the words at the start of a text, without links and tags.

    A text with no letters counts as one word.
    """
    start = text[:CHECKED_CHARACTERS]
    if start.isascii() and not ("@" in start or "#" in start or "://" in start):  # the same, but quicker
        return start.encode().translate(KEEP_ASCII_LETTERS).decode().split() or [start]
    return LETTERS.findall(LINKS_AND_TAGS.sub(" ", start)) or LETTERS.findall(start) or [start]


def lost_shares(texts: Sequence[str], tokenizer: Tokenizer) -> np.ndarray:
    """Measure how much of each text is in a script that the vocabulary does not cover.

    Args:
        texts: The texts to check.
        tokenizer: The model's tokenizer.

    Returns:
        The share of each text's letters that is lost. Gibberish in Latin letters does not count as lost.
    """
    if all(map(str.isascii, texts)):
        return np.zeros(len(texts))
    split_texts = [
        words_in(text) if NOT_ASCII_LETTER.search(text, 0, CHECKED_CHARACTERS) else [] for text in texts
    ]
    return _shares_in(split_texts, _lost_words(split_texts, tokenizer, checks_latin=False))


class Lexicon(BaseModel):
    """The out-of-vocabulary words of a model's training texts, used to detect nonsense input.

    A word is "lost" if the tokenizer turns it into unknown tokens or into many tiny pieces. The model has
    learnt the lost words that it met in training, and any other lost word is nonsense to it.

    Attributes:
        hashes: Those words' hashes, as an array of 32-bit integers.
        limit: The share of new lost words above which a text is nonsense. At 1, only its script is checked.
    """

    hashes: Base64Bytes
    limit: float

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, earlier: "Lexicon | None" = None) -> Self | None:
        """Collect the out-of-vocabulary words of a model's training texts.

        Args:
            texts: The training texts. Of many, an even spread is read.
            tokenizer: The model's tokenizer.
            earlier: The lexicon of the model that training started from, whose words are kept.

        Returns:
            The lexicon, or None if the vocabulary is too small to tell words from nonsense.
        """
        if tokenizer.backend.get_vocab_size() < SMALLEST_VOCABULARY:
            return None
        stride = len(texts) // SAMPLED_TEXTS + 1
        split_texts = list(map(words_in, dict.fromkeys(texts[::stride])))
        lost = _lost_words(split_texts, tokenizer, checks_latin=True)

        # Score each training text as if it were new, by the lost words that no other text has.
        text_counts = Counter(chain.from_iterable(set(map(_hash, words)) for words in split_texts))
        shares = _shares_in(split_texts, {word for word in lost if text_counts[_hash(word)] == 1})
        limit = 1.0
        if (shares == 1).mean() <= MOST_ODD_TEXTS:
            limit = float(np.clip(np.percentile(shares, TOLERATED_PERCENTILE), UNREADABLE, 0.99))

        hashes = set(map(_hash, lost))
        if earlier:
            hashes |= earlier._known
        return cls.model_construct(hashes=np.array(sorted(hashes), "<u4").tobytes(), limit=limit)

    @cached_property
    def _known(self) -> set[int]:
        return set(np.frombuffer(self.hashes, "<u4").tolist())

    def are_nonsense(self, texts: Sequence[str], tokenizer: Tokenizer) -> np.ndarray:
        """Return, for each text, whether it is mostly out-of-vocabulary words that training never met."""
        if self.limit == 1:
            return lost_shares(texts, tokenizer) > UNREADABLE
        split_texts = list(map(words_in, texts))
        lost = _lost_words(split_texts, tokenizer, checks_latin=True)
        return _shares_in(split_texts, {word for word in lost if _hash(word) not in self._known}) > self.limit


def _hash(word: str) -> int:
    return zlib.crc32(word.casefold().encode()) % 2**24  # short, so that it fits countless other words too


def _lost_words(split_texts: list[list[str]], tokenizer: Tokenizer, checks_latin: bool) -> set[str]:
    """Find the words that the tokenizer turns into unknown tokens or into many tiny pieces.

    Unless `checks_latin`, a word in Latin script counts only if it has too many unknown tokens.
    """

    def is_lost(word: str, ids: Sequence[int]) -> bool:
        letters = len(word) if word.isalpha() else sum(map(str.isalpha, word))
        if letters == 0:
            return checks_latin
        if ids.count(tokenizer.unknown_id) > UNKNOWN_SHARE * len(ids):
            return True
        if word[0] in ascii_letters or LATIN.match(word):
            return checks_latin and len(ids) > max(LATIN_TOKENS * letters, 1)
        if SYLLABIC.search(word):
            return len(ids) > SYLLABIC_TOKENS * letters + 1
        return len(ids) > max(min(OTHER_TOKENS * len(word), OTHER_TOKENS_WITHOUT_MARKS * letters), 2)

    pieces = tokenizer.pieces(tokenizer.without_whole_words(set(chain.from_iterable(split_texts))))
    return {word for word, ids in pieces.items() if is_lost(word, ids)}


def _shares_in(split_texts: list[list[str]], lost: Set[str]) -> np.ndarray:
    """Compute the share of each text's letters that belong to a given set of words."""
    if not lost:
        return np.zeros(len(split_texts))

    def share(words: list[str]) -> float:
        if lost.isdisjoint(words):
            return 0.0
        lost_letters = sum(len(word) or 1 for word in words if word in lost)
        return lost_letters / sum(len(word) or 1 for word in words)

    return np.array([share(words) for words in split_texts])
