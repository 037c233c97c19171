"""A checkpoint with random weights, for checks and benchmarks on machines with no network."""

import re
import string
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel, BertTokenizer

from sloth.data.datasets.catalog import SAMPLE_DIR

VOCABULARY_SIZE = 30522


def write_random_backbone(
    folder: Path,
    hidden: int,
    layers: int,
    texts: Iterable[str] = (),
    family: str = "bert",
    head_size: int = 64,
) -> None:
    """With BERT's vocabulary size. Its words are those of `texts`, or of the sample data."""
    text = " ".join(texts) or " ".join(
        file.read_text(encoding="utf-8") for file in sorted(SAMPLE_DIR.glob("*.csv"))
    )
    characters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *string.punctuation]
    vocabulary += [f"##{character}" for character in characters]
    words = Counter(re.findall("[a-z0-9]{2,}", text.lower()))
    vocabulary += [word for word, _ in words.most_common(VOCABULARY_SIZE - len(vocabulary))]
    vocabulary += [f"[unused{number}]" for number in range(VOCABULARY_SIZE - len(vocabulary))]

    torch.manual_seed(0)
    shape = {
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_attention_heads": hidden // head_size,
    }
    if family == "modernbert":  # with a window that the sample's texts go beyond
        shape |= {"local_attention": 8} | dict.fromkeys(
            (f"{role}_token_id" for role in ("pad", "bos", "eos", "cls", "sep")), 0
        )
    config = AutoConfig.for_model(family, vocab_size=VOCABULARY_SIZE, num_hidden_layers=layers, **shape)
    AutoModel.from_config(config).save_pretrained(folder)
    BertTokenizer({token: number for number, token in enumerate(vocabulary)}).save_pretrained(folder)
