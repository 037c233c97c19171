"""One corpus, searched in one way."""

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
from sloth.inference.search.approximate import MEDIUM, WIDE, Approximate, should_use_ann
from sloth.inference.search.index import Index
from sloth.inference.search.lexical import Bm25, top_of
from sloth.inference.search.neighbours import top_k
from sloth.inference.search.passages import MOST_HITS, Passages
from sloth.inference.search.scorers import Embedder, Reranker
from sloth.models.similarity import compare

BLENDED = 200  # documents that each half of a hybrid search puts forward
RERANKED = 50
QUERIES_AT_ONCE = 2048


@dataclass(frozen=True)
class Method:
    """How to search, beside the model."""

    hybrid: bool = False
    reranker: Reranker | None = None
    reranked: int = RERANKED
    index: Path | None = None
    exact: bool = False  # however large the corpus
    is_benchmark: bool = False  # whose published scores are from each document's start

    @property
    def flags(self) -> list[str]:
        """The options that ask for more than a plain search, as the user gave them."""
        asked = (
            ("hybrid", True, self.hybrid),
            ("rerank", "MODEL", self.reranker),
            ("index", "DIR", self.index),
        )
        return [flag(key, value) for key, value, is_asked in asked if is_asked]

    @property
    def kind(self) -> str | None:
        """Asking for any of these says that the data is a ranking."""
        return "ranking" if self.flags else None


DENSE = Method()


class Blend(NamedTuple):
    """One query's candidates, with both kinds of score stretched from 0 to 1."""

    places: np.ndarray
    dense: np.ndarray
    lexical: np.ndarray

    def hits(self, bm25_weight: float) -> Hits:
        return Hits(self.places, (1 - bm25_weight) * self.dense + bm25_weight * self.lexical).best()


class Searcher:
    """A model with no vectors reranks what BM25 finds."""

    def __init__(self, documents: Sequence[str], scorer: Embedder | Reranker, method: Method = DENSE) -> None:
        self.documents, self.method = documents, method
        self.embedder = scorer if isinstance(scorer, Embedder) else None
        self.reranker = scorer if isinstance(scorer, Reranker) else method.reranker
        self._approximate: Approximate | None = None
        if not self.embedder and method.flags:
            raise SlothError(
                f"{method.flags[0]} needs a siamese model to search with, and this one only scores pairs. "
                f"Search with one such as minilm, and give this one as {flag('rerank', 'MODEL')}."
            )
        if not self.embedder:
            log.info(
                f"This model only scores pairs, so it reranks BM25's first {method.reranked:,} documents."
            )

    @cached_property
    def _corpus(self) -> tuple[Tensor, Passages | None]:
        """The vector of each document's start, and the rest of those that are long."""
        assert self.embedder
        embedder, index = self.embedder.reading(in_windows=False), self.method.index
        if index:
            stored = (kept := Index(index, self.documents, embedder)).load()
            vectors, are_cut = torch.from_numpy(stored.vectors), stored.are_cut
            if self._may_approximate:
                self._approximate = Approximate(vectors, WIDE, kept.clusters_file())
        else:
            vectors = embedder.directions(self.documents, embedder.document_prompt)
            are_cut = embedder.are_cut(self.documents, embedder.document_prompt)
        reads_all = embedder.encoder.has_windows if self.method.is_benchmark else embedder.reads_all
        if reads_all and are_cut.any():
            return vectors, Passages(self.documents, np.flatnonzero(are_cut).tolist(), embedder, index)
        embedder.tell_of_cut_texts(are_cut, "documents")
        return vectors, None

    @property
    def _may_approximate(self) -> bool:
        is_cosine = self.embedder is not None and self.embedder.is_cosine
        return is_cosine and not self.method.exact and should_use_ann(len(self.documents))

    def expect(self, queries: int) -> bool:
        """Whether so many queries in so large a corpus call for a rough search, which it then makes."""
        if is_rough := self._may_approximate and should_use_ann(5 * queries):
            self._approximate = Approximate(self._corpus[0], MEDIUM)
        return is_rough

    @cached_property
    def bm25(self) -> Bm25:
        return Bm25(self.documents)

    def search(self, queries: Sequence[str], count: int) -> Iterator[Hits]:
        wanted = min(max(count, self.method.reranked if self.reranker else 0), len(self.documents))
        size = min(QUERIES_AT_ONCE, max(MOST_HITS // wanted, 1))
        for start in range(0, len(queries), size):
            own = queries[start : start + size]
            for hits in self._rerank(own, self._retrieve(own, wanted)):
                yield hits.best(count)
        self.tell_of_cuts(queries)

    def tell_of_cuts(self, queries: Sequence[str]) -> None:
        if embedder := self.embedder:
            embedder.tell_of_cut_texts(embedder.are_cut(queries, embedder.query_prompt), "queries")
        if self.reranker:
            self.reranker.tell_of_cuts()

    def dense(self, queries: Sequence[str], count: int) -> tuple[Tensor, list[Hits]]:
        """With the queries' vectors."""
        assert self.embedder
        vectors = self.embedder.directions(queries, self.embedder.query_prompt)
        starts, passages = self._corpus
        if self._approximate:
            scores, places = self._approximate.top_k(vectors, count)
        else:
            scores, places = top_k(vectors, starts, count, similarity=self.embedder.similarity)
        found = list(map(Hits, places.numpy(), self.embedder.clipped(scores).numpy()))
        return vectors, list(passages.merged(vectors, found, count)) if passages else found

    def nearest_parts(self, query: Tensor, places: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The cosine and the text of each of these documents; of a long one, those of its best passage."""
        assert self.embedder
        starts, passages = self._corpus
        cosines = compare(self.embedder.similarity, query[None], starts[places])[0].numpy()
        texts = [self.documents[at] for at in places]
        for row, place in enumerate(places.tolist()):
            if passages and place in passages.spans:
                cosines[row], texts[row] = passages.best(query, place, cosines[row])
        return cosines, texts

    def best_passages(self, query: str, places: np.ndarray) -> list[str] | None:
        """None if no document of the corpus is read in passages."""
        if not (self.embedder and self._corpus[1]):
            return None
        return self.nearest_parts(self.embedder.directions([query], self.embedder.query_prompt)[0], places)[1]

    def listed(self, query: str, hits: Hits, corpus: Corpus) -> list[dict[str, Any]]:
        found = hits.listed(corpus)
        for hit, text in zip(found, self.best_passages(query, hits.places) or (), strict=False):
            hit["passage"] = text
        return found

    def blends(self, queries: Sequence[str], count: int = BLENDED) -> Iterator[Blend]:
        for vector, hits, lexical in zip(*self.dense(queries, count), self.bm25.scores(queries), strict=True):
            matching = top_of(lexical, count)
            places = np.union1d(hits.places, matching.places[matching.scores > 0])
            dense = self.nearest_parts(vector, places)[0]
            yield Blend(places, _stretched(dense), _stretched(lexical[places]))

    def _retrieve(self, queries: Sequence[str], count: int) -> list[Hits]:
        if self.embedder is None:
            return self.bm25.search(queries, count)
        if not self.method.hybrid:
            return self.dense(queries, count)[1]
        weight = self.embedder.predictor.saved.calibration(self.embedder.task).bm25_weight
        return [blend.hits(weight).best(count) for blend in self.blends(queries, max(count, BLENDED))]

    def _rerank(self, queries: Sequence[str], found: list[Hits]) -> Iterator[Hits]:
        if self.reranker is None:
            yield from found
            return
        depth = min(self.method.reranked, len(self.documents))
        pairs = [
            (query, text)
            for query, hits in zip(queries, found, strict=True)
            for text in self.best_passages(query, hits.places[:depth])
            or (self.documents[at] for at in hits.places[:depth])
        ]
        for hits, scores in zip(found, self.reranker.score(pairs).reshape(len(found), -1), strict=True):
            rest = hits.scores[depth:] - hits.scores[0] + scores.min() - 1  # they follow, in their own order
            yield Hits(hits.places, np.concatenate([scores, rest]))


def _stretched(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / max(np.ptp(scores), 1e-9)
