"""Approximate nearest neighbours of unit vectors. FAISS finds candidates, which are then scored exactly."""

import sys
from math import ceil, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.errors import flag
from sloth.files import replacing
from sloth.inference.search.neighbours import top_k

MIN_VECTORS = 100_000  # fewer are scanned exactly in a minute, and for one query in a few milliseconds
VECTORS_PER_QUERY = 5  # clusters that are used only once pay off from MIN_VECTORS / this many queries on
TRAINING_VECTORS_PER_CLUSTER = 40
KMEANS_ITERATIONS = 8
MIN_PROBED_CLUSTERS = 8
# These bound the memory in use: the vectors added, candidates rescored and neighbours held at a time.
ADD_BATCH_SIZE = 2**16
RESCORE_BATCH_SIZE = 2**14
MAX_NEIGHBOURS_IN_MEMORY = 2**17


class Effort(NamedTuple):
    """The settings that trade an approximate search's speed against its recall.

    Attributes:
        cluster_share: The share of the clusters that a query reads.
        spare_candidates: How many candidates are rescored, beyond twice the number that is wanted.
    """

    cluster_share: float
    spare_candidates: int


SEARCH_EFFORT = Effort(0.3, 200)
MINING_EFFORT = Effort(0.03, 16)  # there are many queries, and a missed negative costs little
DUPLICATES_EFFORT = Effort(0.004, 16)  # a duplicate is so near that it is in one of the closest clusters


def should_use_ann(vector_count: int) -> bool:
    """Decide whether a corpus with a stored index is large enough for approximate search.

    Args:
        vector_count: The number of vectors to search.

    Returns:
        Whether to search approximately. On macOS the search is always exact.
    """
    return vector_count >= MIN_VECTORS and sys.platform != "darwin"


def should_use_ann_once(query_count: int, vector_count: int) -> bool:
    """Decide whether a single job is large enough to repay clustering the vectors for it.

    Args:
        query_count: The number of queries.
        vector_count: The number of vectors to search.

    Returns:
        Whether to search approximately.
    """
    return should_use_ann(vector_count) and should_use_ann(VECTORS_PER_QUERY * query_count)


class ApproximateIndex:
    """An inverted-file index with product quantisation, at two bits for each dimension.

    Args:
        vectors: The unit vectors to search, [vectors, width].
        effort: How much of the index a query reads.
        file: Where the clusters are kept. They are read from there if they can be, and else written to it.
    """

    def __init__(self, vectors: Tensor, effort: Effort, file: Path | None = None) -> None:
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        self._vectors = vectors
        self._spare_candidates = effort.spare_candidates
        self._index: Any = _read_faiss_index(file) if file else None
        if self._index is None:
            self._index = _build_faiss_index(vectors)
            if file:
                with replacing(file) as partial:
                    partial.write_bytes(faiss.serialize_index(self._index).data)
        self._index.nprobe = max(ceil(effort.cluster_share * self._index.nlist), MIN_PROBED_CLUSTERS)

    def top_k(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Find the vectors that are most similar to each query.

        A query whose clusters hold too few vectors is answered by an exact search.

        Args:
            queries: Unit vectors, [queries, width].
            count: How many to find for each query.

        Returns:
            The exact cosines and the vectors' indices, each [queries, count], best first.
        """
        count = min(count, len(self._vectors))
        _, found = self._index.search(queries.numpy(), 2 * count + self._spare_candidates)
        candidates = torch.from_numpy(found)  # FAISS pads a list that is too short with -1

        scores = torch.empty(candidates.shape)
        batch_size = max(RESCORE_BATCH_SIZE // candidates.shape[1], 1)
        for start in range(0, len(queries), batch_size):
            batch = slice(start, start + batch_size)
            scores[batch] = (self._vectors[candidates[batch]] @ queries[batch, :, None])[:, :, 0]
        scores, best = scores.masked_fill(candidates < 0, -torch.inf).topk(count)
        indices = candidates.gather(1, best)

        has_too_few = indices[:, -1] < 0
        if has_too_few.any():
            scores[has_too_few], indices[has_too_few] = top_k(queries[has_too_few], self._vectors, count)
        return scores, indices

    def closest_pairs(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Find the pairs of a query and a vector with the largest cosines.

        Each query is first asked for a few neighbours. If even its last one makes the list, it may have more
        that would, so it is asked again for eight times as many.

        Args:
            queries: Unit vectors. If they are the indexed tensor itself, each pair of two different vectors
                is listed once.
            count: How many pairs to find.

        Returns:
            The cosines [count], best first, and the indices of each pair's query and vector [count, 2].
        """
        vector_count = len(self._vectors)
        best_scores = torch.empty(0)
        best_ids = torch.empty(0, dtype=torch.int64)  # a pair's id is query * vector_count + vector

        def score_to_beat() -> float:
            return best_scores[-1].item() if len(best_scores) == count else -torch.inf

        pending = torch.arange(len(queries))
        depth = 4
        while len(pending):
            last_scores = []
            for batch in pending.split(max(MAX_NEIGHBOURS_IN_MEMORY // depth, 1)):
                scores, seconds = self.top_k(queries[batch], depth)
                last_scores.append(scores[:, -1])
                firsts = batch[:, None].expand_as(seconds)
                if queries is self._vectors:
                    scores = scores.masked_fill(firsts == seconds, -torch.inf)
                    pair_ids = firsts.minimum(seconds) * vector_count + firsts.maximum(seconds)
                else:
                    pair_ids = firsts * vector_count + seconds

                is_better = scores > score_to_beat()
                merged_scores = torch.cat([best_scores, scores[is_better]])
                merged_ids = torch.cat([best_ids, pair_ids[is_better]])
                unique_ids, first_occurrences = np.unique(merged_ids, return_index=True)
                best_scores, kept = merged_scores[first_occurrences].topk(min(count, len(unique_ids)))
                best_ids = torch.from_numpy(unique_ids)[kept]
            if depth >= vector_count:
                break
            pending = pending[torch.cat(last_scores) > score_to_beat()]
            depth *= 8
        return best_scores, torch.stack([best_ids // vector_count, best_ids % vector_count], dim=1)


def _read_faiss_index(file: Path) -> Any:
    """Read stored clusters, or return None if the file is missing or damaged."""
    import faiss

    if not file.is_file():
        return None
    try:
        # Python opens the file, because on Windows FAISS cannot open a path with non-ASCII letters.
        with file.open("rb") as stream:
            return faiss.read_index(faiss.PyCallbackIOReader(stream.read))  # type: ignore[attr-defined]
    except RuntimeError:
        log.info(f"The clusters in {file} are damaged, and will be made again.")
        return None


def _build_faiss_index(vectors: Tensor) -> Any:
    import faiss

    count, width = vectors.shape
    log.info(
        f"Clustering {count:,} vectors for an approximate search. To be exact, use {flag('exact', True)}."
    )
    cluster_count = int(2 * sqrt(count))
    subvector_count = width // 2 if width % 2 == 0 else width
    description = f"IVF{cluster_count},PQ{subvector_count}x4fs"
    index: Any = faiss.index_factory(width, description, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = KMEANS_ITERATIONS
    index.pq.cp.niter = KMEANS_ITERATIONS

    step = max(count // (TRAINING_VECTORS_PER_CLUSTER * cluster_count), 1)
    index.train(vectors[::step].contiguous().numpy())
    for batch in vectors.split(ADD_BATCH_SIZE):
        index.add(batch.numpy())
    return index
