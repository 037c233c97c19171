"""Long documents in overlapping passages, so that a query can match any part of one."""

from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sloth.data.collection import Hits
from sloth.inference.search.index import PASSAGES, Index
from sloth.inference.search.neighbours import top_k
from sloth.inference.search.scorers import Embedder
from sloth.models.similarity import compare
from sloth.runtime.tokenizer import in_chunks

TOKENS = 64  # in a passage. In a longer one, the sentence that answers is drowned
OVERLAP = 0.25  # of a passage, so that a sentence at its end is whole in the next
MOST_HITS = 2**22  # held at a time


class Passages:
    """Of the documents at `places`. Each one's start, whose vector it has already, counts as one more."""

    def __init__(
        self, documents: Sequence[str], places: list[int], embedder: Embedder, index: Path | None
    ) -> None:
        self.embedder = embedder
        self.firsts: dict[int, str] = {}
        self.spans: dict[int, slice] = {}  # of each document's other passages, in `texts`
        self.texts: list[str] = []
        parts = _split([documents[at] for at in places], embedder)
        for place, (first, *others) in zip(places, parts, strict=True):
            self.firsts[place] = first
            self.spans[place] = slice(len(self.texts), len(self.texts) + len(others))
            self.texts += others
        self.counts = [span.stop - span.start for span in self.spans.values()]
        self.owners = np.repeat(places, self.counts)
        if index:
            self.vectors = torch.from_numpy(Index(index / PASSAGES, self.texts, embedder).load().vectors)
        else:
            self.vectors = embedder.directions(self.texts, embedder.document_prompt)

    def merged(self, queries: Tensor, by_start: list[Hits], count: int) -> Iterator[Hits]:
        """Each query's best documents, where a document is as good as its best passage."""
        enough, usual = sum(sorted(self.counts)[-count:]), iter(by_start)
        for some in queries.split(max(MOST_HITS // enough, 1)):
            scores, rows = top_k(some, self.vectors, enough, similarity=self.embedder.similarity)
            for hits in map(Hits, self.owners[rows.numpy()], self.embedder.clipped(scores).numpy()):
                both = Hits(*map(np.append, next(usual), hits)).best()
                kept = np.sort(np.unique(both.places, return_index=True)[1])[:count]
                yield Hits(both.places[kept], both.scores[kept])

    def best(self, query: Tensor, place: int, start: float) -> tuple[float, str]:
        """The cosine and the text of a long document's best passage. `start` is the cosine of its first."""
        span = self.spans[place]
        cosines = compare(self.embedder.similarity, query[None], self.vectors[span])[0]
        if cosines[best := int(cosines.argmax())] > start:
            return float(cosines[best]), self.texts[span.start + best]
        return start, self.firsts[place]


def _split(texts: list[str], embedder: Embedder) -> Iterator[list[str]]:
    """Each one's start, as far as the model reads, and then all of it in passages."""
    tokenizer = embedder.encoder.tokenizer
    (prompt,) = tokenizer.tokenize([("",)], embedder.document_prompt)
    room = max(tokenizer.max_length - tokenizer.length(prompt), 1)
    size = min(room, TOKENS)
    for chunk in in_chunks(texts, len):
        encodings = tokenizer.backend.encode_batch(chunk, add_special_tokens=False)
        for text, encoding in zip(chunk, encodings, strict=True):
            spans, beyond = encoding.offsets or [(0, 0)], max(len(encoding) - size, 0)
            firsts = np.linspace(0, beyond, ceil(beyond / (size * (1 - OVERLAP))) + 1).round().astype(int)
            parts = [spans[:room], *(spans[first : first + size] for first in firsts)]
            yield [text[part[0][0] : part[-1][1]].strip() for part in parts]
