import json
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder


class Model:
    def __init__(self, folder: str) -> None:
        self.about = json.loads(Path(folder, "sloth.json").read_bytes())
        self.model = CrossEncoder(folder, device="cpu", activation_fn=torch.nn.Identity())

    def __call__(self, pairs: list) -> np.ndarray:
        """Probabilities [pairs, classes], or scores [pairs, 1]."""
        pairs = [(a.strip(), b.strip()) for a, b in pairs]
        logits = self.model.predict(pairs, convert_to_tensor=True)
        if self.about["layout"] == "both_orders":
            logits = (logits + self.model.predict([(b, a) for a, b in pairs], convert_to_tensor=True)) / 2
        if "classes" not in self.about:
            low, high, activation = (self.about[key] for key in ("low", "high", "activation"))
            scores = low + (high - low) * logits.sigmoid() if activation == "sigmoid" else logits
            return (scores if activation else scores.clamp(low, high))[:, None].numpy()
        return (logits.sigmoid() if self.about["kind"] == "multilabel" else logits.softmax(-1)).numpy()
