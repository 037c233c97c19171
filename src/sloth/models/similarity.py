"""Similarity functions for vectors, under the names of sentence-transformers' `similarity_fn_name`."""

import torch
from torch import Tensor

NORMS = {"euclidean": 2, "manhattan": 1}  # the order of the norm behind each distance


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


def compare_pairs(similarity: str, vectors: Tensor) -> Tensor:
    """Compute the similarity within each pair of consecutive vectors, as [pairs, 1]."""
    return compare(similarity, vectors[0::2, None], vectors[1::2, None])[:, 0]
