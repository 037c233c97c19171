import json
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer


class Model:
    def __init__(self, folder: str) -> None:
        self.about = json.loads(Path(folder, "sloth.json").read_bytes())
        self.model = SentenceTransformer(folder, device="cpu")

    def __call__(self, pairs: list) -> np.ndarray:
        """Probabilities [pairs, classes], or scores [pairs, 1]."""
        vectors = self.model.encode([text for pair in pairs for text in pair], convert_to_tensor=True)
        cosines = torch.cosine_similarity(vectors[0::2], vectors[1::2])[:, None]
        logits = cosines * torch.tensor(self.about["slope"]) + torch.tensor(self.about["intercept"])
        if self.about["kind"] == "regression":
            return logits.clamp(self.about["low"], self.about["high"]).numpy()
        return logits.softmax(-1).numpy()
