import json
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer


class Model:
    def __init__(self, folder: str) -> None:
        self.about = json.loads(Path(folder, "sloth.json").read_bytes())
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModel.from_pretrained(folder)

    @torch.inference_mode()
    def __call__(self, sequences: list) -> np.ndarray:
        """Encode each text or pair as one vector, giving [sequences, hidden]."""
        sequences = [row.strip() if isinstance(row, str) else tuple(map(str.strip, row)) for row in sequences]
        if "prompt" in self.about:
            sequences = [self.about["prompt"] + text for text in sequences]
        inputs = self.tokenizer(sequences, padding=True, truncation=True, return_tensors="pt")
        outputs = self.model(**inputs)
        hidden = outputs.last_hidden_state
        is_token = inputs["attention_mask"][:, :, None].bool()
        match self.about["pooling"]:
            case "mean":
                return ((hidden * is_token).sum(1) / is_token.sum(1)).numpy()
            case "max":
                return hidden.where(is_token, -torch.inf).amax(1).numpy()
            case "pooler":
                return outputs.pooler_output.numpy()
        return hidden[:, 0].numpy()
