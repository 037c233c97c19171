"""Splitting a text into words, in any script."""

from collections.abc import Iterator
from itertools import pairwise
from unicodedata import normalize

import regex

# Scripts that put no space between words: Thai and its neighbours, and CJK. Korean joins particles to them.
UNSPACED = r"[[\p{lb=SA}\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}]&&[\p{L}\p{Nl}]]"
LETTER = rf"[[\p{{L}}\p{{N}}_]--{UNSPACED}]"
WORD = regex.compile(rf"({LETTER}[{LETTER}\p{{M}}]*)|((?:{UNSPACED}\p{{M}}*)+)", regex.V1)
CHARACTER = regex.compile(r".\p{M}*")
INVISIBLE = regex.compile(r"[\u00ad\u200d\p{Variation_Selector}]")  # they change only how a word is drawn


def words(text: str) -> Iterator[str]:
    """Split a text into lower-case words, for counting them or for BM25.

    Args:
        text: A text in any script.

    Yields:
        Each word. Where a script has no spaces, each character and each pair of neighbours stand in for its
        words, as in Lucene's CJK analyser.
    """
    for word, unspaced in WORD.findall(normalize("NFC", INVISIBLE.sub("", text).lower())):
        if word:
            yield word
        else:
            characters = CHARACTER.findall(unspaced)
            yield from characters
            yield from map("".join, pairwise(characters))
