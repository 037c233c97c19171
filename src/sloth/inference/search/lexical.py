"""BM25, by way of bm25s."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import regex

from sloth.data.collection import Hits
from sloth.runtime.words import words

# Those that bm25s can recognise by their stop words and Snowball can stem, beside English.
LANGUAGES = "danish dutch french german italian norwegian portuguese russian spanish swedish turkish"
CODES = "da nl fr de it no pt ru es sv tr"
SCRIPTS = {"ja": "Hiragana", "ko": "Hangul", "zh": "Han", "hi": "Devanagari", "th": "Thai", "el": "Greek"}
SAMPLE = 1000  # documents that show a corpus's language, by their first SAMPLE characters
STOP_SHARE, FOREIGN_SHARE = 0.15, 0.1


class Bm25:
    def __init__(self, documents: Sequence[str]) -> None:
        import bm25s

        self.size, self._index, self.language = len(documents), bm25s.BM25(), language_of(documents)
        terms = self._terms(documents, as_ids=True)
        self._is_empty = not any(terms.ids)
        if not self._is_empty:
            self._index.index(terms, show_progress=False)

    def scores(self, queries: Sequence[str]) -> Iterator[np.ndarray]:
        """Of every document, a query at a time."""
        for terms in self._terms(queries, as_ids=False):
            known = [] if self._is_empty else self._index.get_tokens_ids(terms)
            yield self._index.get_scores_from_ids(known) if known else np.zeros(self.size, dtype=np.float32)

    def search(self, queries: Sequence[str], count: int) -> list[Hits]:
        return [top_of(scores, count) for scores in self.scores(queries)]

    def _terms(self, texts: Sequence[str], as_ids: bool) -> Any:
        import bm25s
        import Stemmer

        return bm25s.tokenize(
            [" ".join(words(text)) for text in texts],
            token_pattern=r"\S+",
            stopwords="english" if self.language == "english" else None,
            stemmer=self.language and Stemmer.Stemmer(self.language),
            return_ids=as_ids,
            show_progress=False,
        )


def top_of(scores: np.ndarray, count: int) -> Hits:
    places = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return Hits(places, scores[places]).best()


def language_of(documents: Sequence[str]) -> str | None:
    """Whose stems fit most of the corpus. Titles and keywords show no language, and count as English."""
    from bm25s import stopwords

    sample = documents[:: len(documents) // SAMPLE + 1]
    counts = Counter(
        word for text in sample for word in words(text[:SAMPLE]) if word[1:] and word[0].isalpha()
    )
    english = set(stopwords.STOPWORDS_EN_PLUS)
    found = {
        name: set(getattr(stopwords, f"STOPWORDS_{name.upper()}")) & counts.keys()
        for name in LANGUAGES.split()
    }
    best = max(found, key=lambda name: sum(map(counts.__getitem__, found[name])))
    hits, english_hits = (sum(map(counts.__getitem__, each)) for each in (found[best], english))
    # One word, such as the "de" of a name, is no evidence.
    if hits > max(english_hits, STOP_SHARE * counts.total()) and len(found[best] - english) > 1:
        return best
    foreign = sum(number for word, number in counts.items() if not word.isascii())
    return None if foreign > max(english_hits, FOREIGN_SHARE * counts.total()) else "english"


def language_code(documents: Sequence[str]) -> str | None:
    """ISO's, where stop words or a script show the language."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    if (language := language_of(documents)) not in (None, "english"):
        return CODES.split()[LANGUAGES.split().index(language)]
    text = " ".join(each[:SAMPLE] for each in documents)
    found = list(words(text))
    if language and sum(map(set(STOPWORDS_EN_PLUS).__contains__, found)) > STOP_SHARE * len(found):
        return "en"
    letters = {code: len(regex.findall(rf"\p{{{name}}}", text)) for code, name in SCRIPTS.items()}
    return next((code for code, count in letters.items() if 5 * count > len(text)), None)
