"""Hard negatives: documents that look like a query's answer, and are not."""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.data.collection import Hits, grades_of
from sloth.data.examples import Examples, plain
from sloth.data.tables import count_of, write_table
from sloth.inference.search.scorers import Reranker
from sloth.inference.search.searcher import QUERIES_AT_ONCE, Searcher
from sloth.models.similarity import compare

DEPTH = 100  # of each list that candidates come from, at the least
ROUGH_DEPTH = 32
CHECKED = 4  # candidates that a reranker reads for each one that is wanted


class Miner:
    def __init__(self, rows: Examples, searcher: Searcher, margin: float, checker: Reranker | None) -> None:
        self.searcher, self.margin, self.checker = searcher, margin, checker
        self.positives: dict[str, list[str]] = {}
        self.given: dict[str, list[str]] = {}  # the negatives that the rows have already
        self.matches: dict[str, set[str]] = {}
        for (query, document), grade in zip(rows.texts, grades_of(rows), strict=True):
            (self.positives if grade > 0 else self.given).setdefault(query, []).append(document)
            if grade > 0:
                self.matches.setdefault(plain(query), set()).add(plain(document))
                self.matches.setdefault(plain(document), set()).add(plain(query))

    def rows(self, count: int) -> Iterator[tuple[str, str, list[str]]]:
        """Each query, each of its positives, and up to `count` new negatives. Dense and BM25 take turns."""
        searcher, queries, depth = self.searcher, list(self.positives), max(DEPTH, 2 * CHECKED * count)
        embedder, is_rough = searcher.embedder, searcher.expect(len(queries))
        assert embedder
        depth = max(ROUGH_DEPTH, 2 * CHECKED * count) if is_rough else depth
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            own = queries[start : start + QUERIES_AT_ONCE]
            vectors, found = searcher.dense(own, depth)
            if not is_rough:  # BM25 scores every document for each query
                found = list(map(self._in_turns, vectors, found, searcher.bm25.search(own, depth)))
            counts = [len(self.positives[query]) for query in own]
            answers = embedder.directions(
                [text for query in own for text in self.positives[query]], embedder.document_prompt
            )
            asked = vectors.repeat_interleave(torch.tensor(counts), dim=0)
            own_scores = iter(
                compare(embedder.similarity, asked[:, None], answers[:, None]).flatten().tolist()
            )
            for query, hits in zip(own, found, strict=True):
                for positive, score in zip(self.positives[query], own_scores, strict=False):
                    safe = hits.places[hits.scores < score - self.margin * abs(score)]
                    candidates = self._unknown(query, map(searcher.documents.__getitem__, safe.tolist()))
                    yield query, positive, self._checked(query, positive, candidates, count)
        searcher.tell_of_cuts(queries)
        positives = list(dict.fromkeys(text for own in self.positives.values() for text in own))
        embedder.tell_of_cut_texts(embedder.are_cut(positives, embedder.document_prompt), "positives")
        if self.checker:
            self.checker.tell_of_cuts()

    def _in_turns(self, query: Tensor, by_vector: Hits, by_word: Hits) -> Hits:
        turns = zip_longest(by_vector.places, by_word.places[by_word.scores > 0])
        places = np.array(list(dict.fromkeys(at for turn in turns for at in turn if at is not None)))
        return Hits(places, self.searcher.nearest_parts(query, places)[0])

    def _unknown(self, query: str, documents: Iterable[str]) -> Iterator[str]:
        seen = {plain(query), *self.matches[plain(query)], *map(plain, self.given.get(query, ()))}
        for document in documents:
            if (key := plain(document)) not in seen:
                seen.add(key)
                yield document

    def _checked(self, query: str, positive: str, candidates: Iterator[str], count: int) -> list[str]:
        if self.checker is None:
            return list(islice(candidates, count))
        read = list(islice(candidates, CHECKED * count))
        own, *scores = self.checker.score([(query, text) for text in (positive, *read)])
        return [text for text, score in zip(read, scores, strict=True) if score < own][:count]


def write_negatives(path: Path | None, miner: Miner, count: int) -> None:
    """A query's own negatives come first. Where there are too few, the last cells are empty."""
    width = count + max((len(miner.given.get(query, ())) for query in miner.positives), default=0)
    found: list[int] = []

    def rows() -> Iterator[list[str]]:
        for query, positive, negatives in miner.rows(count):
            found.append(len(negatives))
            yield [query, positive, *miner.given.get(query, ()), *negatives, *[""] * width][: 2 + width]

    write_table(path, ["query", "positive", *(f"negative_{number + 1}" for number in range(width))], rows())
    log.info(f"Added {count_of(sum(found), 'negative')} to {count_of(len(found), 'row')}.")
    if short := sum(each < count for each in found):
        log.info(
            f"{short:,} of them got fewer than {count}: the other documents scored too near their positive, "
            "or above it. Lower --margin, or give a larger --corpus."
        )
