"""Finding a query's documents: by vectors, by BM25, by both, and with a reranker."""
