# A twelve-layer MiniLM sentence encoder for about 50 languages.
name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
