"""BM25, by way of bm25s. The stems and stop words are English; other words count as they are written."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sloth.data.search.collection import Hits

UNSPACED = r"\u0e00-\u109f\u3040-\u9fff"  # Thai to Burmese, and CJK: each character counts as a word
WORD = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"


class Bm25:
    def __init__(self, documents: Sequence[str]) -> None:
        import bm25s

        self.size, self._index = len(documents), bm25s.BM25()
        words = _words(documents, as_ids=True)
        self._is_empty = not any(words.ids)
        if not self._is_empty:
            self._index.index(words, show_progress=False)

    def scores(self, queries: Sequence[str]) -> Iterator[np.ndarray]:
        """Of every document, a query at a time."""
        for words in _words(queries, as_ids=False):
            known = [] if self._is_empty else self._index.get_tokens_ids(words)
            yield self._index.get_scores_from_ids(known) if known else np.zeros(self.size, dtype=np.float32)

    def search(self, queries: Sequence[str], count: int) -> list[Hits]:
        return [top_of(scores, count) for scores in self.scores(queries)]


def top_of(scores: np.ndarray, count: int) -> Hits:
    places = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return Hits(places, scores[places]).best()


def _words(texts: Sequence[str], as_ids: bool) -> Any:
    import bm25s
    import Stemmer

    return bm25s.tokenize(
        list(texts),
        token_pattern=WORD,
        stemmer=Stemmer.Stemmer("english"),
        return_ids=as_ids,
        show_progress=False,
    )
