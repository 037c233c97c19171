# Static token embeddings with no transformer layers: much faster, and less accurate.
name: auto
static: true
