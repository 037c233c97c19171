import json
import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the import reports to Microsoft

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


class Model:
    def __init__(self, folder: str, graph: str = "model.onnx") -> None:
        self.about = json.loads(Path(folder, "sloth.json").read_bytes())
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")  # it truncates and pads
        self.session = onnxruntime.InferenceSession(f"{folder}/{graph}", providers=["CPUExecutionProvider"])

    def __call__(self, rows: list) -> np.ndarray:
        """Predict [rows, classes] probabilities, or [rows, 1] scores, for texts or pairs."""
        rows = [row.strip() if isinstance(row, str) else tuple(map(str.strip, row)) for row in rows]
        if self.about["layout"] == "each_text":
            prompts = self.about.get("prompts", ["", ""])
            rows = [prompt + text for pair in rows for prompt, text in zip(prompts, pair, strict=True)]
        elif self.about["layout"] == "both_orders":
            rows = [order for a, b in rows for order in ((a, b), (b, a))]
        if "prompt" in self.about:
            rows = [self.about["prompt"] + text for text in rows]
        encodings = self.tokenizer.encode_batch(rows)
        inputs = {
            "input_ids": np.array([encoding.ids for encoding in encodings], dtype=np.int64),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings], dtype=np.int64),
            "token_type_ids": np.array([encoding.type_ids for encoding in encodings], dtype=np.int64),
        }
        return self.session.run(None, inputs)[0]
