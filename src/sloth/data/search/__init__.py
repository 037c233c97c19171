"""Queries, documents and judgements: reading them, BM25, and the metrics of a ranking."""
