"""Passages of long documents, so that a query can match text beyond the model's window.

A document always keeps the score of its start, which is all that truncation would read. The text after that
is split into short overlapping passages, and the document scores as the better of its start and its best
passage. A plain maximum would favour long documents, because the best of many short passages is high by
chance. So a passage's score is discounted first, and it counts only where it is clearly the better match.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sloth.data.collection import Hits
from sloth.inference.search.index import PASSAGES_FOLDER, Index
from sloth.inference.search.neighbours import top_k
from sloth.inference.search.scorers import Embedder
from sloth.models.similarity import compare
from sloth.runtime.tokenizer import in_chunks

PASSAGE_TOKENS = 64  # a longer passage dilutes the one sentence that answers a query
PASSAGE_OVERLAP = 0.25  # so that a sentence which is split at the end of a passage is whole in the next
PASSAGE_WEIGHT = 0.8  # the share that a passage keeps of its lead over unrelated text
MAX_HITS_IN_MEMORY = 2**22

# Models differ in what they score for no match at all: about 0 for MiniLM, and about 0.7 for E5. A query's
# mean score for these sentences measures that level, so the discount means the same for every model.
UNRELATED_TEXTS = (
    "The ferry leaves the harbour twice a day in winter.",
    "Whisk the eggs and fold in the flour.",
    "The committee postponed its vote until the spring.",
    "She played the second movement from memory.",
    "Granite forms when magma cools slowly underground.",
    "The goalkeeper was sent off after half time.",
    "Medieval scribes wrote on calfskin.",
    "Prune the roses before the first frost.",
    "A prime number has exactly two divisors.",
    "The tenant painted the hallway green.",
    "Owls hunt mostly at dusk.",
    "His uncle collected old railway posters.",
)


class Passage(NamedTuple):
    """A part of a long document, with its score for one query after the penalty on passages."""

    text: str
    score: float


class Passages:
    """The passages of a corpus's long documents, and their vectors.

    Args:
        documents: All the texts of the corpus.
        long_indices: The indices of the documents that are longer than the model's window.
        embedder: The model that encodes the passages.
        index: The corpus's index folder, in which the vectors are kept. None keeps them in memory only.

    Attributes:
        start_texts: By document index, the part of each long document that fits the window.
    """

    def __init__(
        self, documents: Sequence[str], long_indices: list[int], embedder: Embedder, index: Path | None
    ) -> None:
        self._embedder = embedder
        self.start_texts: dict[int, str] = {}
        self._texts: list[str] = []
        self._slices: dict[int, slice] = {}  # where each document's passages are in `_texts`

        long_documents = [documents[document] for document in long_indices]
        for document, (start, passages) in zip(long_indices, _split(long_documents, embedder), strict=True):
            self.start_texts[document] = start
            self._slices[document] = slice(len(self._texts), len(self._texts) + len(passages))
            self._texts += passages
        self._counts = [part.stop - part.start for part in self._slices.values()]
        self._document_of_passage = np.repeat(long_indices, self._counts)

        if index:
            stored = Index(index / PASSAGES_FOLDER, self._texts, embedder).load_vectors()
            self._vectors = torch.from_numpy(stored)
        else:
            self._vectors = torch.from_numpy(embedder.embed(self._texts, embedder.document_prompt))
        self._unrelated_vectors = torch.from_numpy(embedder.embed(UNRELATED_TEXTS, embedder.document_prompt))

    def merge_into(self, hits_by_start: list[Hits], queries: Tensor, count: int) -> list[Hits]:
        """Merge the hits on documents' beginnings with those on later passages, keeping each one's best.

        Args:
            hits_by_start: For each query, its best `count` documents by their starts.
            queries: The queries' vectors, [queries, width].
            count: How many documents to return for each query.

        Returns:
            For each query, its best documents, each once and under its higher score.
        """
        merged = []
        for by_start, by_passage in zip(hits_by_start, self._search(queries, count), strict=True):
            documents = np.append(by_start.indices, by_passage.indices)
            scores = np.append(by_start.scores, by_passage.scores)
            ranked = Hits(documents, scores).best()
            _, first_occurrences = np.unique(ranked.indices, return_index=True)
            kept = np.sort(first_occurrences)[:count]
            merged.append(Hits(ranked.indices[kept], ranked.scores[kept]))
        return merged

    def best(self, query: Tensor, document: int) -> Passage:
        """Find the passage of one long document that matches a query best.

        Args:
            query: The query's vector, [width].
            document: The index of a long document.

        Returns:
            The passage and its discounted score.
        """
        part = self._slices[document]
        similarities = compare(self._embedder.similarity, query[None], self._vectors[part])
        scores = self._discount(similarities, query[None])[0]
        best = int(scores.argmax())
        return Passage(self._texts[part.start + best], float(scores[best]))

    def _search(self, queries: Tensor, count: int) -> Iterator[Hits]:
        """Yield each query's best passages, as hits on their documents, among which a document may repeat."""
        # So many passages come from at least `count` documents, even if they are those of the longest.
        depth = sum(sorted(self._counts)[-count:])
        for batch in queries.split(max(MAX_HITS_IN_MEMORY // depth, 1)):
            similarities, passages = top_k(batch, self._vectors, depth, similarity=self._embedder.similarity)
            scores = self._discount(similarities, batch)
            yield from map(Hits, self._document_of_passage[passages.numpy()], scores.numpy())

    def _discount(self, similarities: Tensor, queries: Tensor) -> Tensor:
        """Shrink similarities [queries, passages] towards each query's similarity to unrelated text."""
        unrelated = compare(self._embedder.similarity, queries, self._unrelated_vectors).mean(1, keepdim=True)
        return unrelated + PASSAGE_WEIGHT * (similarities - unrelated)


def _split(documents: list[str], embedder: Embedder) -> Iterator[tuple[str, list[str]]]:
    """Split each long document into the beginning that the model reads at once, and later passages."""
    tokenizer = embedder.model.tokenizer
    (prompt_tokens,) = tokenizer.tokenize([("",)], embedder.document_prompt)
    window = max(tokenizer.max_length - tokenizer.length(prompt_tokens), 1)
    size = min(window, PASSAGE_TOKENS)
    stride = size * (1 - PASSAGE_OVERLAP)

    for chunk in in_chunks(documents, len):
        encodings = tokenizer.backend.encode_batch(chunk, add_special_tokens=False)
        for document, encoding in zip(chunk, encodings, strict=True):
            offsets = encoding.offsets or [(0, 0)]
            # Evenly spaced over the whole document, so that the last passage ends where the document does.
            last_start = max(len(offsets) - size, 0)
            starts = np.linspace(0, last_start, ceil(last_start / stride) + 1).round().astype(int)
            starts = starts[(starts + size > window) | (starts == last_start)]
            passages = [_text_at(document, offsets[start : start + size]) for start in starts]
            yield _text_at(document, offsets[:window]), passages


def _text_at(document: str, token_offsets: list[tuple[int, int]]) -> str:
    return document[token_offsets[0][0] : token_offsets[-1][1]].strip()
