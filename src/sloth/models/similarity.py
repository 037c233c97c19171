"""Similarity functions for vectors, under the names of sentence-transformers' `similarity_fn_name`."""

import torch
from torch import Tensor

from sloth.runtime.vectors import NORMS


def compare(similarity: str, queries: Tensor, vectors: Tensor) -> Tensor:
    """Compute the similarity of every query to every vector. A distance is negated, so higher is closer.

    Args:
        similarity: "cosine", "dot", "euclidean" or "manhattan". For a cosine, pass normalised vectors.
        queries: [..., queries, width].
        vectors: [..., vectors, width].

    Returns:
        The similarities, as [..., queries, vectors].
    """
    if similarity in NORMS:
        return -torch.cdist(queries, vectors, NORMS[similarity], "donot_use_mm_for_euclid_dist")
    return queries @ vectors.mT
