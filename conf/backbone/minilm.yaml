# MiniLM: a fast, six-layer English sentence encoder.
name: sentence-transformers/all-MiniLM-L6-v2
