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
        """Predict [pairs, classes] probabilities, or [pairs, 1] scores."""
        first_prompt, second_prompt = self.about.get("prompts", [None, None])
        first = self.model.encode([a.strip() for a, _ in pairs], prompt=first_prompt, convert_to_tensor=True)
        second = self.model.encode(
            [b.strip() for _, b in pairs], prompt=second_prompt, convert_to_tensor=True
        )
        cosines = torch.cosine_similarity(first, second)[:, None]
        logits = cosines * torch.tensor(self.about["slope"]) + torch.tensor(self.about["intercept"])
        if "classes" in self.about:
            return logits.softmax(-1).numpy()
        if self.about["activation"]:
            return logits.numpy()
        return logits.clamp(self.about["low"], self.about["high"]).numpy()
