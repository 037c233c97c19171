import json
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


class Model:
    def __init__(self, folder: str) -> None:
        self.about = json.loads(Path(folder, "sloth.json").read_bytes())
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSequenceClassification.from_pretrained(folder)

    @torch.inference_mode()
    def __call__(self, rows: list) -> np.ndarray:
        """Predict [rows, classes] probabilities, or [rows, 1] scores, for texts or pairs."""
        rows = [row.strip() if isinstance(row, str) else tuple(map(str.strip, row)) for row in rows]
        logits = self.logits(rows)
        if self.about["layout"] == "both_orders":
            logits = (logits + self.logits([(b, a) for a, b in rows])) / 2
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
        return scores.numpy()

    def logits(self, rows: list) -> torch.Tensor:
        inputs = self.tokenizer(rows, padding=True, truncation=True, return_tensors="pt")
        return self.model(**inputs).logits
