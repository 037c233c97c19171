"""The vectors of a corpus, and the one rule by which a document gets its dense score."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sloth.data.collection import Hits
from sloth.inference.search.approximate import SEARCH_EFFORT, ApproximateIndex, Effort
from sloth.inference.search.index import Index
from sloth.inference.search.neighbours import top_k
from sloth.inference.search.passages import Passages
from sloth.inference.search.scorers import Embedder
from sloth.models.similarity import compare


class EncodedDocuments:
    """A corpus with a vector for the start of each document, and passages for the rest of the long ones.

    Search, hybrid search, evaluation and mining all score documents through this class.

    Args:
        texts: The documents.
        embedder: The model that encodes them.
        index: A folder in which the vectors are kept between runs. None keeps them in memory only.
        approximate: Whether to search the stored vectors approximately. It needs `index`.
        noun: What the log calls these texts, if it has to say that some were truncated.

    Attributes:
        passages: The passages of the long documents, or None if no document is read in passages.
    """

    def __init__(
        self,
        texts: Sequence[str],
        embedder: Embedder,
        index: Path | None = None,
        *,
        approximate: bool = False,
        noun: str = "documents",
    ) -> None:
        embedder = embedder.with_windows(False)
        self._embedder = embedder
        self._approximate_index: ApproximateIndex | None = None

        if index:
            stored_index = Index(index, texts, embedder)
            stored = stored_index.load()
            self._start_vectors = torch.from_numpy(stored.vectors)
            are_long = stored.are_truncated
            if approximate:
                self.use_approximate_search(SEARCH_EFFORT, stored_index.clusters_file())
        else:
            self._start_vectors = torch.from_numpy(embedder.embed(texts, embedder.document_prompt))
            are_long = embedder.are_truncated(texts, embedder.document_prompt)

        self.passages: Passages | None = None
        if embedder.reads_whole_texts and are_long.any():
            self.passages = Passages(texts, np.flatnonzero(are_long).tolist(), embedder, index)
        else:
            embedder.log_truncated_texts(are_long, noun)

    def use_approximate_search(self, effort: Effort, file: Path | None = None) -> None:
        """Switch to an approximate index for the vectors of the documents' beginnings.

        Args:
            effort: How much of the corpus each query reads.
            file: Where the clusters are kept between runs, if anywhere.
        """
        self._approximate_index = ApproximateIndex(self._start_vectors, effort, file)

    def search(self, queries: Tensor, count: int) -> list[Hits]:
        """Find each query's best documents.

        Args:
            queries: The queries' vectors, [queries, width].
            count: How many documents to return for each query.

        Returns:
            The hits of each query, best first.
        """
        if self._approximate_index:
            scores, indices = self._approximate_index.top_k(queries, count)
        else:
            scores, indices = top_k(queries, self._start_vectors, count, similarity=self._embedder.similarity)
        if self._embedder.is_cosine:
            scores = scores.clip(-1, 1)  # rounding can carry a cosine past 1
        hits = list(map(Hits, indices.numpy(), scores.numpy()))
        if self.passages:
            return self.passages.merge_into(hits, queries, count)
        return hits

    def score(self, query: Tensor, indices: np.ndarray) -> tuple[np.ndarray, list[str | None]]:
        """Score the given documents for one query, as `search` would.

        Args:
            query: The query's vector, [width].
            indices: The documents to score.

        Returns:
            Each document's score, and the passage that earned it, which is None where its start did.
        """
        scores = compare(self._embedder.similarity, query[None], self._start_vectors[indices])[0].numpy()
        winners: list[str | None] = [None] * len(indices)
        if self.passages is None:
            return scores, winners
        for position, document in enumerate(indices.tolist()):
            if document in self.passages.start_texts:
                passage = self.passages.best(query, document)
                if passage.score > scores[position]:
                    scores[position] = passage.score
                    winners[position] = passage.text
        return scores, winners
