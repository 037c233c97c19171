"""Searching by words: BM25, by way of the bm25s library."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sloth.data.bm25_library import import_bm25s
from sloth.data.collection import Hits
from sloth.data.examples import plain
from sloth.data.language import stemming_language
from sloth.runtime.words import words


class Bm25:
    """A BM25 index of a corpus, with stemming in the corpus's language.

    Args:
        documents: The texts of the corpus.

    Attributes:
        language: The language whose stemmer is used, or None if words are not stemmed.
    """

    def __init__(self, documents: Sequence[str]) -> None:
        self.language = stemming_language(documents)
        self._document_count = len(documents)
        self._index = import_bm25s().BM25()
        terms = self._tokenize(documents, as_ids=True)
        self._has_terms = any(terms.ids)
        if self._has_terms:
            self._index.index(terms, show_progress=False)

    def scores(self, queries: Sequence[str]) -> Iterator[np.ndarray]:
        """Score every document for each query.

        Args:
            queries: The queries.

        Yields:
            The scores of all the documents, for one query at a time.
        """
        for terms in self._tokenize(queries, as_ids=False):
            term_ids = self._index.get_tokens_ids(terms) if self._has_terms else []
            if term_ids:
                yield self._index.get_scores_from_ids(term_ids)
            else:
                yield np.zeros(self._document_count, dtype=np.float32)

    def search(self, queries: Sequence[str], count: int) -> list[Hits]:
        """Find each query's best documents.

        Args:
            queries: The queries.
            count: How many documents to return for each.

        Returns:
            The hits of each query, best first.
        """
        return [top_hits(scores, count) for scores in self.scores(queries)]

    def _tokenize(self, texts: Sequence[str], as_ids: bool) -> Any:
        import Stemmer

        return import_bm25s().tokenize(
            [" ".join(words(text)) for text in texts],
            token_pattern=r"\S+",
            stopwords="english" if self.language == "english" else None,
            stemmer=Stemmer.Stemmer(self.language) if self.language else None,
            return_ids=as_ids,
            show_progress=False,
        )


class WordOverlapSearch:
    """BM25 with scores from 0 to 1, to stand in for a cosine when the model cannot read a query.

    Args:
        documents: The texts of the corpus.
        bm25: Their BM25 index.
    """

    def __init__(self, documents: Sequence[str], bm25: Bm25) -> None:
        self._documents = documents
        self._bm25 = bm25

    def search(self, query: str, count: int) -> Hits:
        """Find a query's best documents by its words.

        The best document scores the share of the query's words that it has, and the others follow in
        proportion to BM25. A query with no words, such as an emoji, scores 1 for a document that contains it.

        Args:
            query: The query.
            count: How many documents to return.

        Returns:
            The hits, best first. A document with nothing in common with the query scores 0.
        """
        query_words = set(words(query))
        if not query_words:
            symbols = plain(query)
            scores = np.array([symbols in document for document in self._documents], dtype=np.float32)
            return top_hits(scores, count)

        (hits,) = self._bm25.search([query], count)
        if hits.scores[0] == 0:
            return hits
        shared_words = query_words.intersection(words(self._documents[hits.indices[0]]))
        # BM25 may have matched a stem where no whole word is shared.
        best_score = max(len(shared_words), 1) / len(query_words)
        return Hits(hits.indices, hits.scores / hits.scores[0] * best_score)


def top_hits(scores: np.ndarray, count: int) -> Hits:
    """Select the documents with the highest scores.

    Args:
        scores: A score for every document.
        count: How many documents to return.

    Returns:
        The hits, best first.
    """
    indices = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return Hits(indices, scores[indices]).best()
