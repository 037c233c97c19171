"""Semantic search, hard-negative mining and duplicate detection.

`searcher` ranks a corpus for each query: by dense vectors (`documents`, `passages`), by BM25 (`lexical`), by
both, and optionally with a reranker. `mining` uses a searcher to find hard negatives. `duplicates` and
`matching` compare texts with each other. `neighbours` and `approximate` find nearest neighbours for them all.
"""
