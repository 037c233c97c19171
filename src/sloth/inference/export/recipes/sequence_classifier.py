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
        """Probabilities [rows, classes], or scores [rows, 1]."""
        rows = [row.strip() if isinstance(row, str) else tuple(map(str.strip, row)) for row in rows]
        logits = self.logits(rows)
        if self.about["layout"] == "both_orders":
            logits = (logits + self.logits([(b, a) for a, b in rows])) / 2
        if "classes" not in self.about:
            low, high, activation = (self.about[key] for key in ("low", "high", "activation"))
            scores = low + (high - low) * logits.sigmoid() if activation == "sigmoid" else logits
            return (scores if activation else scores.clamp(low, high)).numpy()
        return (logits.sigmoid() if self.about["kind"] == "multilabel" else logits.softmax(-1)).numpy()

    def logits(self, rows: list) -> torch.Tensor:
        return self.model(**self.tokenizer(rows, padding=True, truncation=True, return_tensors="pt")).logits
