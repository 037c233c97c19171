"""How two vectors are compared, under the names of sentence-transformers' `similarity_fn_name`."""

import torch
from torch import Tensor

NORMS = {"euclidean": 2, "manhattan": 1}


def compare(similarity: str, queries: Tensor, vectors: Tensor) -> Tensor:
    """[..., queries, vectors], higher for the more alike. For a cosine, they have length 1 already."""
    if similarity in NORMS:
        return -torch.cdist(queries, vectors, NORMS[similarity], "donot_use_mm_for_euclid_dist")
    return queries @ vectors.mT


def compare_pairs(similarity: str, vectors: Tensor) -> Tensor:
    """[pairs, 1], of vectors that come two by two."""
    return compare(similarity, vectors[0::2, None], vectors[1::2, None])[:, 0]
