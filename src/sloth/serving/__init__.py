"""`sloth serve`: a model behind the HTTP interfaces of Text Embeddings Inference and OpenAI."""
