"""Mining hard negatives: documents that look like the answer to a query, and are not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sloth.console import log
from sloth.data.collection import Hits, grades_of
from sloth.data.examples import Examples, plain
from sloth.data.tables import count_of, write_table
from sloth.inference.search.documents import EncodedDocuments
from sloth.inference.search.scorers import Reranker
from sloth.inference.search.searcher import QUERY_BATCH_SIZE, Searcher, rerank_scores
from sloth.inference.search.vocabulary import vocabulary_coverage

# The least number of candidates that a search contributes for each query.
EXACT_DEPTH = 100
APPROXIMATE_DEPTH = 32
RERANKED_PER_NEGATIVE = 4  # the candidates that a reranker reads for each negative that is wanted


class MinedRow(NamedTuple):
    """A query, one of its positives, and the new negatives that were found for the two."""

    query: str
    positive: str
    negatives: list[str]


class _Positive(NamedTuple):
    text: str
    score: float
    passage: str | None  # the part that earned the score, if that was not the start


class Miner:
    """Finds hard negatives for (query, positive) pairs. Dense search and BM25 take turns to propose them.

    Args:
        rows: Queries with their positives, and any negatives that they have already.
        searcher: The corpus that negatives come from, with a siamese model.
        margin: By what share of the positive's score a negative must score below it. A document that comes
            closer is often a right answer too.
        reranker: If given, a negative must also score below the positive by this model.

    Attributes:
        positives: The positives of each query.
        given_negatives: The negatives that `rows` has for each query.
        unreadable_rows: How many of the rows mined so far had a query or a positive that the model cannot
            read. They get no negatives, because no score shows whether a candidate is a right answer.
    """

    def __init__(self, rows: Examples, searcher: Searcher, margin: float, reranker: Reranker | None) -> None:
        assert searcher.embedder
        self._searcher = searcher
        self._embedder = searcher.embedder
        self._margin = margin
        self._reranker = reranker
        self.unreadable_rows = 0

        self.positives: dict[str, list[str]] = {}
        self.given_negatives: dict[str, list[str]] = {}
        self._known_matches: defaultdict[str, set[str]] = defaultdict(set)
        for (query, document), grade in zip(rows.texts, grades_of(rows), strict=True):
            if grade > 0:
                self.positives.setdefault(query, []).append(document)
                self._known_matches[plain(query)].add(plain(document))
                self._known_matches[plain(document)].add(plain(query))
            else:
                self.given_negatives.setdefault(query, []).append(document)

    def mine(self, count: int) -> Iterator[MinedRow]:
        """Find negatives for every pair of a query and a positive.

        Args:
            count: The largest number of new negatives for each pair.

        Yields:
            A row for each pair.
        """
        queries = list(self.positives)
        is_approximate = self._searcher.prepare_for_mining(len(queries))
        least_depth = APPROXIMATE_DEPTH if is_approximate else EXACT_DEPTH
        depth = max(least_depth, 2 * RERANKED_PER_NEGATIVE * count)

        for start in range(0, len(queries), QUERY_BATCH_SIZE):
            batch = queries[start : start + QUERY_BATCH_SIZE]
            vectors, candidates = self._searcher.dense_search(batch, depth)
            if (
                not is_approximate
            ):  # BM25 scores every document for each query, which a large job cannot afford
                bm25_hits = self._searcher.bm25.search(batch, depth)
                candidates = list(map(self._interleave, vectors, candidates, bm25_hits))
            yield from self._mine_batch(batch, vectors, candidates, count)

        self._searcher.log_truncation(queries)
        if self._reranker:
            self._reranker.log_truncation()

    def _mine_batch(
        self, queries: list[str], vectors: Tensor, candidates: list[Hits], count: int
    ) -> Iterator[MinedRow]:
        # The positives are scored by the same rule as the corpus, or the margin would compare unlike scores.
        positives = list(dict.fromkeys(chain.from_iterable(self.positives[query] for query in queries)))
        encoded_positives = EncodedDocuments(positives, self._embedder, noun="positives")
        index_of = {text: index for index, text in enumerate(positives)}
        unreadable = self._unreadable([*queries, *positives])

        for query, vector, hits in zip(queries, vectors, candidates, strict=True):
            texts = self.positives[query]
            scores, passages = encoded_positives.score(vector, np.array([index_of[text] for text in texts]))
            for positive in map(_Positive, texts, scores.tolist(), passages):
                negatives = []
                if query in unreadable or positive.text in unreadable:
                    self.unreadable_rows += 1
                else:
                    negatives = self._select_negatives(query, vector, positive, hits, count)
                yield MinedRow(query, positive.text, negatives)

    def _unreadable(self, texts: list[str]) -> set[str]:
        are_unreadable = vocabulary_coverage(texts, self._embedder.model).are_unreadable
        return {texts[index] for index in np.flatnonzero(are_unreadable)}

    def _interleave(self, query: Tensor, dense_hits: Hits, bm25_hits: Hits) -> Hits:
        """Take documents from the two lists in turns, and give each its dense score."""
        turns = zip_longest(dense_hits.indices, bm25_hits.indices[bm25_hits.scores > 0])
        documents = (document for document in chain.from_iterable(turns) if document is not None)
        indices = np.array(list(dict.fromkeys(documents)))
        scores, _ = self._searcher.encoded.score(query, indices)
        return Hits(indices, scores)

    def _select_negatives(
        self, query: str, vector: Tensor, positive: _Positive, hits: Hits, count: int
    ) -> list[str]:
        documents = self._searcher.documents
        ceiling = positive.score - self._margin * abs(positive.score)
        candidates = self._without_known(query, hits.indices[hits.scores < ceiling].tolist())
        if self._reranker is None:
            return [documents[index] for index in islice(candidates, count)]

        indices = np.fromiter(islice(candidates, RERANKED_PER_NEGATIVE * count), dtype=np.int64)
        texts = [documents[index] for index in indices]
        _, passages = self._searcher.encoded.score(vector, indices)
        pairs = [(query, text) for text in (positive.text, *texts)]
        positive_score, *scores = rerank_scores(self._reranker, pairs, [positive.passage, *passages])
        return [text for text, score in zip(texts, scores, strict=True) if score < positive_score][:count]

    def _without_known(self, query: str, indices: Iterable[int]) -> Iterator[int]:
        """Yield the documents that can be new negatives for a query.

        That leaves out the query itself, its positives, the negatives that it has already, and repeated
        texts.
        """
        seen = {plain(query), *self._known_matches[plain(query)]}
        seen.update(map(plain, self.given_negatives.get(query, ())))
        for index in indices:
            key = plain(self._searcher.documents[index])
            if key not in seen:
                seen.add(key)
                yield index


def write_negatives(path: Path | None, miner: Miner, count: int) -> None:
    """Mine negatives and write a table of `query`, `positive`, `negative_1` and so on.

    The negatives that a query had already come first. A row with too few negatives ends in empty cells.

    Args:
        path: The file to write, or None for standard output.
        miner: What finds the negatives.
        count: How many negatives to add to each row.
    """
    most_given = max((len(miner.given_negatives.get(query, ())) for query in miner.positives), default=0)
    negative_columns = [f"negative_{number + 1}" for number in range(most_given + count)]
    added_counts: list[int] = []

    def rows() -> Iterator[list[str]]:
        for row in miner.mine(count):
            added_counts.append(len(row.negatives))
            negatives = [*miner.given_negatives.get(row.query, ()), *row.negatives]
            padding = [""] * (len(negative_columns) - len(negatives))
            yield [row.query, row.positive, *negatives, *padding]

    write_table(path, ["query", "positive", *negative_columns], rows())

    log.info(f"Added {count_of(sum(added_counts), 'negative')} to {count_of(len(added_counts), 'row')}.")
    if miner.unreadable_rows:
        log.info(
            f"{miner.unreadable_rows:,} of them got none, because the model cannot read the query or the "
            "positive. Mine those with a multilingual model."
        )
    short_rows = sum(added < count for added in added_counts) - miner.unreadable_rows
    if short_rows:
        log.info(
            f"{short_rows:,} of them got fewer than {count}: the other documents scored too near their "
            "positive, or above it. Lower --margin, or give a larger --corpus."
        )
