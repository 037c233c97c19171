"""Counting the hashed n-grams of texts, exactly as scikit-learn's `HashingVectorizer` does.

Stored models know their n-grams only by these hashes, so nothing here may change what it computes.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import mmh3
import numpy as np
import regex

BUCKETS = 2**22
WORD = regex.compile(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*")

# Character n-grams come in two kinds, which are normalised apart: the short ones are the words of Chinese.
CHARACTER_NGRAM_SIZES = {"short": (1, 2), "long": (3, 4, 5)}


class NgramCounts(NamedTuple):
    """How often each hashed n-gram occurs in each text, as a sparse matrix.

    The entries are sorted by text, and then by hash bucket.
    """

    texts: np.ndarray
    buckets: np.ndarray
    counts: np.ndarray


def count_ngrams(texts: Sequence[str]) -> dict[str, NgramCounts]:
    """Count each kind of n-gram in each text, without regard to case.

    Args:
        texts: The texts.

    Returns:
        The counts of `words` (single words and pairs of them), and of `short` and `long` character n-grams.
    """
    lowered = [text.lower() for text in texts]
    counts = {"words": _count([_hash_all(_word_ngrams(text)) for text in lowered])}

    # Character n-grams stay within the words that spaces separate, so each distinct word is hashed once.
    words_by_text = [text.split() for text in lowered]
    distinct_words = set(chain.from_iterable(words_by_text))
    for kind, sizes in CHARACTER_NGRAM_SIZES.items():
        hashes_by_word = {word: _hash_all(_character_ngrams(word, sizes)) for word in distinct_words}
        hashes_of: Callable[[str], bytes] = hashes_by_word.__getitem__
        counts[kind] = _count([b"".join(map(hashes_of, words)) for words in words_by_text])
    return counts


def _word_ngrams(text: str) -> list[str]:
    words = WORD.findall(text)
    return [*words, *map(" ".join, pairwise(words))]


def _character_ngrams(word: str, sizes: Sequence[int]) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + size] for size in sizes for start in range(len(padded) - size + 1)]


def _hash_all(ngrams: Iterable[str]) -> bytes:
    """Hash n-grams into packed 32-bit integers, which are quicker to join than arrays are."""
    return array("i", [mmh3.hash(ngram.encode("utf-8", "surrogatepass")) for ngram in ngrams]).tobytes()


def _count(hashes_by_text: list[bytes]) -> NgramCounts:
    hashes = np.frombuffer(b"".join(hashes_by_text), np.int32)
    lengths = [len(packed) // hashes.itemsize for packed in hashes_by_text]
    texts = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
    cells, counts = np.unique(texts * BUCKETS + np.abs(hashes) % BUCKETS, return_counts=True)
    return NgramCounts(cells // BUCKETS, (cells % BUCKETS).astype(np.int32), counts)
