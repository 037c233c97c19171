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
        """Predict [pairs, classes] probabilities, or [pairs, 1] scores."""
        pairs = [(a.strip(), b.strip()) for a, b in pairs]
        logits = self.model.predict(pairs, convert_to_tensor=True)
        if self.about["layout"] == "both_orders":
            logits = (logits + self.model.predict([(b, a) for a, b in pairs], convert_to_tensor=True)) / 2
        if self.about["kind"] == "multilabel":
            return logits.sigmoid().numpy()
        if "classes" in self.about:
            return logits.softmax(-1).numpy()

        low = self.about["low"]
        high = self.about["high"]
        scores = logits
        if self.about["activation"] == "sigmoid":
            scores = low + (high - low) * logits.sigmoid()
        elif self.about["activation"] is None:
            scores = logits.clamp(low, high)
        return scores[:, None].numpy()
