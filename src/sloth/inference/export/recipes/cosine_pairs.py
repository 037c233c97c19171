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
        pairs = [(a.strip(), b.strip()) for a, b in pairs]
        first, second = (
            self.model.encode([pair[side] for pair in pairs], prompt=prompt, convert_to_tensor=True)
            for side, prompt in enumerate(self.about.get("prompts", [None, None]))
        )
        cosines = torch.cosine_similarity(first, second)[:, None]
        logits = cosines * torch.tensor(self.about["slope"]) + torch.tensor(self.about["intercept"])
        if "classes" not in self.about:
            return (
                logits if self.about["activation"] else logits.clamp(self.about["low"], self.about["high"])
            ).numpy()
        return logits.softmax(-1).numpy()
