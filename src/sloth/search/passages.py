"""Long documents in overlapping passages, so that a query can match any part of one."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sloth.data.tokenizer import Tokenizer, in_chunks
from sloth.search.neighbours import top_k

OVERLAP = 0.125  # of a passage, so that a sentence at its end is whole in the next
MARGIN = 4  # tokens, since a passage that starts inside a word may be tokenised otherwise


class Passages:
    """A document that fits is its own only passage."""

    def __init__(
        self, documents: Sequence[str], to_split: Sequence[int], tokenizer: Tokenizer, prompt: str
    ) -> None:
        room = tokenizer.max_length - tokenizer.length(tokenizer.tokenize([("",)], prompt)[0])
        # No token is shorter than a byte, but for a mark of the start.
        may_be_long = [place for place in to_split if len(documents[place].encode()) >= room]
        parts = {}
        for chunk in in_chunks(may_be_long, lambda place: len(documents[place])):
            texts = [documents[place] for place in chunk]
            encodings = tokenizer.backend.encode_batch(texts, add_special_tokens=False)
            for place, text, encoding in zip(chunk, texts, encodings, strict=True):
                if len(encoding) > room:
                    parts[place] = _split(text, encoding.offsets, max(room - MARGIN, 1))
        self.are_split = bool(parts)
        self.texts = [part for place, text in enumerate(documents) for part in parts.get(place, (text,))]
        self.counts = np.ones(len(documents), dtype=np.int64)
        self.counts[list(parts)] = list(map(len, parts.values()))
        self.starts = np.concatenate([[0], self.counts.cumsum()])
        self.owners = np.repeat(np.arange(len(documents)), self.counts)

    def top_k(self, queries: Tensor, vectors: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and places of each query's best documents. Each is as good as its best passage."""
        count = min(count, len(self.counts))
        enough = int(np.sort(self.counts)[-count:].sum()) if self.are_split else count
        scores, places = [], []
        for some in queries.split(max(2**22 // enough, 1)):
            for cosines, passages in zip(*map(torch.Tensor.numpy, top_k(some, vectors, enough)), strict=True):
                owners = self.owners[passages]
                firsts = np.sort(np.unique(owners, return_index=True)[1])[:count]
                scores.append(cosines[firsts].clip(-1, 1))
                places.append(owners[firsts])
        return np.array(scores), np.array(places)

    def best(self, query: Tensor, vectors: Tensor, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these documents, the cosine and the place of its best passage."""
        ends = self.counts[documents].cumsum()
        places = np.arange(ends[-1]) + np.repeat(self.starts[documents + 1] - ends, self.counts[documents])
        cosines = vectors.numpy()[places] @ query.numpy()
        best = [start + cosines[start:end].argmax() for start, end in pairwise([0, *ends.tolist()])]
        return cosines[best], places[best]


def _split(text: str, spans: list[tuple[int, int]], size: int) -> list[str]:
    """`spans` are those of its tokens. All passages have `size` of them."""
    count = -(-(len(spans) - size) // max(int(size * (1 - OVERLAP)), 1)) + 1
    firsts = np.linspace(0, len(spans) - size, count).round().astype(int)
    return [text[spans[first][0] : spans[first + size - 1][1]].strip() for first in firsts]
