import numpy as np
from sentence_transformers import SentenceTransformer


class Model:
    def __init__(self, folder: str) -> None:
        self.model = SentenceTransformer(folder, device="cpu")

    def __call__(self, texts: list[str]) -> np.ndarray:
        """Encode each text as the vector that the head would read, giving [texts, hidden]."""
        return self.model.encode([text.strip() for text in texts])
