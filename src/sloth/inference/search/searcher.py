"""Searching a corpus: dense, BM25 or hybrid retrieval, followed by an optional reranker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.data.collection import Corpus, Hits
from sloth.errors import SlothError, flag
from sloth.inference.search.approximate import MINING_EFFORT, should_use_ann, should_use_ann_once
from sloth.inference.search.documents import EncodedDocuments
from sloth.inference.search.lexical import Bm25, WordOverlapSearch, top_hits
from sloth.inference.search.passages import MAX_HITS_IN_MEMORY
from sloth.inference.search.scorers import Embedder, Reranker
from sloth.inference.search.vocabulary import vocabulary_coverage

HYBRID_DEPTH = 200  # the candidates that dense search and BM25 each contribute to a hybrid search
RERANK_DEPTH = 50
QUERY_BATCH_SIZE = 2048


@dataclass(frozen=True)
class SearchOptions:
    """How to search, apart from the choice of model.

    Attributes:
        hybrid: Whether to combine the dense scores with BM25's.
        reranker: A model that orders the best documents again.
        rerank_depth: How many documents the reranker reads for each query.
        index: A folder in which the corpus's vectors are kept between runs.
        exact: Whether to compare each query with every vector, however large the corpus is.
    """

    hybrid: bool = False
    reranker: Reranker | None = None
    rerank_depth: int = RERANK_DEPTH
    index: Path | None = None
    exact: bool = False

    @property
    def flags(self) -> list[str]:
        """The options that go beyond a plain dense search, spelled as the user gave them."""
        flags = []
        if self.hybrid:
            flags.append(flag("hybrid", True))
        if self.reranker:
            flags.append(flag("rerank", "MODEL"))
        if self.index:
            flags.append(flag("index", "DIR"))
        return flags

    @property
    def kind(self) -> str | None:
        """The kind of task that these options imply: "ranking" if any search option is set."""
        if self.flags:
            return "ranking"
        return None


PLAIN_SEARCH = SearchOptions()


class HybridCandidates(NamedTuple):
    """One query's candidate documents, with their dense and BM25 scores each scaled from 0 to 1."""

    indices: np.ndarray
    dense_scores: np.ndarray
    bm25_scores: np.ndarray

    def hits(self, bm25_weight: float) -> Hits:
        """Rank the candidates by a weighted mean of their two scores.

        Args:
            bm25_weight: The weight of BM25, from 0 to 1.

        Returns:
            All the candidates, best first.
        """
        scores = (1 - bm25_weight) * self.dense_scores + bm25_weight * self.bm25_scores
        return Hits(self.indices, scores).best()


class Searcher:
    """Finds the best documents of one corpus for any queries. The corpus is encoded on first use.

    Args:
        documents: The texts of the corpus.
        scorer: The model. A reranker has no vectors to search, so it reranks what BM25 finds.
        options: How to search.

    Raises:
        SlothError: If the options need vectors and the model has none.
    """

    def __init__(
        self, documents: Sequence[str], scorer: Embedder | Reranker, options: SearchOptions = PLAIN_SEARCH
    ) -> None:
        self.documents = documents
        self.options = options
        self.embedder: Embedder | None = None
        self.reranker = options.reranker
        if isinstance(scorer, Embedder):
            self.embedder = scorer
        elif options.flags:
            raise SlothError(
                f"{options.flags[0]} needs a siamese model to search with, and this one only scores pairs. "
                f"Search with one such as minilm, and give this one as {flag('rerank', 'MODEL')}."
            )
        else:
            self.reranker = scorer
            log.info(
                f"This model only scores pairs, so it reranks BM25's top {options.rerank_depth:,} documents."
            )

    @cached_property
    def encoded(self) -> EncodedDocuments:
        """The vectors of the corpus."""
        assert self.embedder
        approximate = self._allows_ann and should_use_ann(len(self.documents))
        return EncodedDocuments(self.documents, self.embedder, self.options.index, approximate=approximate)

    @cached_property
    def bm25(self) -> Bm25:
        """The BM25 index of the corpus."""
        return Bm25(self.documents)

    def search(self, queries: Sequence[str], count: int) -> Iterator[Hits]:
        """Find each query's best documents.

        Args:
            queries: The queries.
            count: How many documents to return for each.

        Yields:
            The hits of each query in turn, best first.
        """
        depth = count
        if self.reranker:
            depth = max(count, self.options.rerank_depth)
        depth = min(depth, len(self.documents))

        batch_size = min(QUERY_BATCH_SIZE, max(MAX_HITS_IN_MEMORY // depth, 1))
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            retrieved = self._retrieve(batch, depth)
            if self.reranker:
                retrieved = self._rerank(self.reranker, batch, retrieved)
            for hits in retrieved:
                yield hits.best(count)
        self.log_truncation(queries)

    def dense_search(self, queries: Sequence[str], count: int) -> tuple[Tensor, list[Hits]]:
        """Find each query's best documents by their vectors alone.

        Args:
            queries: The queries.
            count: How many documents to return for each.

        Returns:
            The queries' vectors, and the hits of each query.
        """
        vectors = self._embed_queries(queries)
        return vectors, self.encoded.search(vectors, count)

    def hybrid_candidates(
        self, queries: Sequence[str], count: int = HYBRID_DEPTH
    ) -> Iterator[HybridCandidates]:
        """Pool the best documents of dense search and of BM25, and score each of them in both ways.

        Args:
            queries: The queries.
            count: How many documents each of the two searches contributes.

        Yields:
            The candidates of each query in turn.
        """
        vectors, all_dense_hits = self.dense_search(queries, count)
        all_bm25_scores = self.bm25.scores(queries)
        for vector, dense_hits, bm25_scores in zip(vectors, all_dense_hits, all_bm25_scores, strict=True):
            bm25_hits = top_hits(bm25_scores, count)
            indices = np.union1d(dense_hits.indices, bm25_hits.indices[bm25_hits.scores > 0])
            dense_scores, _ = self.encoded.score(vector, indices)
            yield HybridCandidates(
                indices, _min_max_scale(dense_scores), _min_max_scale(bm25_scores[indices])
            )

    def prepare_for_mining(self, query_count: int) -> bool:
        """Switch to a quicker, approximate search if there are enough queries and documents to repay it.

        Args:
            query_count: How many queries will be searched for.

        Returns:
            Whether the search is now approximate.
        """
        is_approximate = self._allows_ann and should_use_ann_once(query_count, len(self.documents))
        if is_approximate:
            self.encoded.use_approximate_search(MINING_EFFORT)
        return is_approximate

    def to_records(self, query: str, hits: Hits, corpus: Corpus) -> list[dict[str, Any]]:
        """Describe one query's hits for the user.

        Args:
            query: The query.
            hits: Its hits.
            corpus: The ids and texts of the documents.

        Returns:
            A dict for each hit, with `doc_id`, `rank`, `score` and `text`. If any document of the corpus is
            read in passages, each also has `passage`: the part of the document that matched.
        """
        records = hits.listed(corpus)
        if self.embedder is None or self.encoded.passages is None:
            return records
        start_texts = self.encoded.passages.start_texts
        passages = self._winning_passages(query, hits.indices)
        for record, document, passage in zip(records, hits.indices.tolist(), passages, strict=True):
            record["passage"] = passage or start_texts.get(document, self.documents[document])
        return records

    def log_truncation(self, queries: Sequence[str]) -> None:
        """Log how many queries, and how many of the reranker's pairs, were truncated.

        Args:
            queries: The queries that were searched for.
        """
        if self.embedder:
            are_truncated = self.embedder.are_truncated(queries, self.embedder.query_prompt)
            self.embedder.log_truncated_texts(are_truncated, "queries")
        if self.reranker:
            self.reranker.log_truncation()

    @property
    def _allows_ann(self) -> bool:
        return self.embedder is not None and self.embedder.is_cosine and not self.options.exact

    @cached_property
    def _word_search(self) -> WordOverlapSearch:
        return WordOverlapSearch(self.documents, self.bm25)

    def _embed_queries(self, queries: Sequence[str]) -> Tensor:
        assert self.embedder
        return torch.from_numpy(self.embedder.embed(queries, self.embedder.query_prompt))

    def _retrieve(self, queries: Sequence[str], count: int) -> list[Hits]:
        if self.embedder is None:
            return self.bm25.search(queries, count)

        if self.options.hybrid:
            weight = self.embedder.model.calibration(self.embedder.task).bm25_weight
            all_candidates = self.hybrid_candidates(queries, max(count, HYBRID_DEPTH))
            retrieved = [candidates.hits(weight).best(count) for candidates in all_candidates]
        else:
            _, retrieved = self.dense_search(queries, count)

        # An unreadable query's vector is closest to every other unreadable text, whatever that says.
        unreadable = np.flatnonzero(vocabulary_coverage(queries, self.embedder.model).are_unreadable)
        for position in unreadable.tolist():
            retrieved[position] = self._word_search.search(queries[position], count)
        if len(unreadable):
            log.info(
                f"The model cannot read {len(unreadable):,} of {len(queries):,} queries, so those were "
                "matched by their words. To match them by meaning, use a multilingual model."
            )
        return retrieved

    def _winning_passages(self, query: str, indices: np.ndarray) -> list[str | None]:
        """For each document, a later passage that matches the query better than its beginning, if any."""
        if self.embedder is None or self.encoded.passages is None:
            return [None] * len(indices)
        _, passages = self.encoded.score(self._embed_queries([query])[0], indices)
        return passages

    def _rerank(self, reranker: Reranker, queries: Sequence[str], retrieved: list[Hits]) -> list[Hits]:
        depth = min(self.options.rerank_depth, len(self.documents))
        pairs = []
        passages = []
        for query, hits in zip(queries, retrieved, strict=True):
            pairs += [(query, self.documents[document]) for document in hits.indices[:depth]]
            passages += self._winning_passages(query, hits.indices[:depth])
        all_scores = rerank_scores(reranker, pairs, passages).reshape(len(queries), -1)

        reranked = []
        for hits, scores in zip(retrieved, all_scores, strict=True):
            # The documents that the reranker did not read follow those that it did, in their own order.
            remaining_scores = hits.scores[depth:] - hits.scores[0] + scores.min() - 1
            reranked.append(Hits(hits.indices, np.concatenate([scores, remaining_scores])))
        return reranked


def rerank_scores(
    reranker: Reranker, pairs: Sequence[tuple[str, str]], passages: Sequence[str | None]
) -> np.ndarray:
    """Score documents with a reranker, which also reads the passage by which a long one was found.

    Args:
        reranker: The model that scores the pairs.
        pairs: The (query, document) pairs.
        passages: For each pair, the passage that matched better than the document's start, or None.

    Returns:
        Each pair's score: the document's, or its passage's if that is higher.
    """
    passage_pairs = {
        position: (query, passage)
        for position, ((query, _), passage) in enumerate(zip(pairs, passages, strict=True))
        if passage
    }
    all_scores = reranker.score([*pairs, *passage_pairs.values()])
    scores = all_scores[: len(pairs)].copy()
    positions = list(passage_pairs)
    scores[positions] = np.maximum(scores[positions], all_scores[len(pairs) :])
    return scores


def _min_max_scale(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / max(np.ptp(scores), 1e-9)
