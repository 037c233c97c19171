"""Approximate nearest neighbours by faiss, for vectors of length 1. Candidates are scored again exactly."""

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

FEWEST_VECTORS = 100_000  # fewer are scanned in a minute, and for one query in a few milliseconds
ROWS_FOR_A_CLUSTER = 40  # that k-means learns from
AT_ONCE = 2**14  # candidates


class Effort(NamedTuple):
    share: float  # of the clusters, that a query reads
    spare: int  # candidates, beyond twice those that are wanted


WIDE = Effort(0.3, 200)  # for a search
MEDIUM = Effort(0.03, 16)  # for the negatives of many queries, which lie further off
NARROW = Effort(0.004, 16)  # to find what is very near, for each of many vectors


def should_use_ann(vectors: int) -> bool:
    return vectors >= FEWEST_VECTORS and sys.platform != "darwin"


class Approximate:
    """Clusters of vectors at two bits for each dimension. `file` keeps them for the next time."""

    def __init__(self, vectors: Tensor, effort: Effort, file: Path | None = None) -> None:
        import faiss

        self.vectors, self.spare, (count, width) = vectors, effort.spare, vectors.shape
        faiss.omp_set_num_threads(torch.get_num_threads())
        if file and file.is_file():
            self.index: Any = faiss.read_index(str(file))
        else:
            log.info(f"Clustering {count:,} vectors, for a search that is not {flag('exact', True)}.")
            clusters, parts = int(2 * sqrt(count)), width // 2 if width % 2 == 0 else width
            self.index = faiss.index_factory(
                width, f"IVF{clusters},PQ{parts}x4fs", faiss.METRIC_INNER_PRODUCT
            )
            self.index.cp.niter = self.index.pq.cp.niter = 8
            self.index.train(
                vectors[:: max(count // (ROWS_FOR_A_CLUSTER * clusters), 1)].contiguous().numpy()
            )
            for part in vectors.split(2**16):
                self.index.add(part.numpy())
            if file:
                with replacing(file) as partial:
                    partial.write_bytes(faiss.serialize_index(self.index).data)
        self.index.nprobe = max(ceil(effort.share * self.index.nlist), 8)

    def top_k(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """As the exact `top_k`, which answers a query whose clusters hold too few."""
        count = min(count, len(self.vectors))
        candidates = torch.from_numpy(self.index.search(queries.numpy(), 2 * count + self.spare)[1])
        scores, size = torch.empty(candidates.shape), max(AT_ONCE // candidates.shape[1], 1)
        for own, places, found in zip(
            *(each.split(size) for each in (queries, candidates, scores)), strict=True
        ):
            found[:] = (self.vectors[places] @ own[:, :, None])[:, :, 0]
        scores, best = scores.masked_fill(candidates < 0, -torch.inf).topk(count)
        places = candidates.gather(1, best)
        if (lacks := places[:, -1] < 0).any():
            scores[lacks], places[lacks] = top_k(queries[lacks], self.vectors, count)
        return scores, places

    def closest_pairs(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """As the exact `closest_pairs`. A row whose neighbours all make the list is asked for more."""
        rows, depth, size = torch.arange(len(queries)), 4, len(self.vectors)
        best, cells = torch.empty(0), torch.empty(0, dtype=torch.int64)
        while len(rows):
            lasts = []
            for part in rows.split(max(2**17 // depth, 1)):
                scores, places = self.top_k(queries[part], depth)
                lasts.append(scores[:, -1])
                firsts = part[:, None].expand_as(places)
                if queries is self.vectors:
                    scores = scores.masked_fill(firsts == places, -torch.inf)
                    firsts, places = firsts.minimum(places), firsts.maximum(places)
                enters = scores > (best[-1] if len(best) == count else -torch.inf)
                distinct, once = np.unique(
                    torch.cat([cells, (firsts * size + places)[enters]]), return_index=True
                )
                best, kept = torch.cat([best, scores[enters]])[once].topk(min(count, len(once)))
                cells = torch.from_numpy(distinct)[kept]
            floor = best[-1] if len(best) == count else -torch.inf
            rows, depth = rows[(torch.cat(lasts) > floor) & (depth < size)], 8 * depth
        return best, torch.stack([cells // size, cells % size], dim=1)
