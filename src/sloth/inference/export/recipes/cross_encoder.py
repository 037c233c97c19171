import json
from pathlib import Path

import numpy as np
from sentence_transformers import CrossEncoder


class Model:
    def __init__(self, folder: str) -> None:
        self.about = json.loads(Path(folder, "sloth.json").read_bytes())
        self.model = CrossEncoder(folder, device="cpu")

    def __call__(self, pairs: list) -> np.ndarray:
        """Probabilities [pairs, classes], or scores [pairs, 1]."""
        logits = self.model.predict(pairs, convert_to_tensor=True)
        if self.about["layout"] == "both_orders":
            logits = (logits + self.model.predict([(b, a) for a, b in pairs], convert_to_tensor=True)) / 2
        if self.about["kind"] == "regression":
            return logits[:, None].clamp(self.about["low"], self.about["high"]).numpy()
        return logits.softmax(-1).numpy()
