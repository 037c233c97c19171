"""Distilling an encoder into a static embedding table, which has one vector for each token."""

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.models.encoders import Encoder
from sloth.models.store.cache import computed_once
from sloth.models.store.hub import without_static
from sloth.models.store.identity import config_identity, weights_identity

BATCH_SIZE = 512
SIF_COEFFICIENT = 1e-3  # a token of this frequency gets half the weight (Arora et al., 2017)
SUBWORD_MARKERS = "#▁Ġ"  # of WordPiece, SentencePiece and byte-level BPE


def distil(encoder: Encoder) -> Tensor:
    """Compute a static embedding table from an encoder.

    Each token is encoded alone. The vectors are then centred, and those of frequent tokens are scaled down.

    Args:
        encoder: The model to distil, which is left in eval mode.

    Returns:
        The table, as [vocabulary, width].
    """
    encoder.eval()
    vectors = computed_once(
        lambda: _encode_vocabulary(encoder), "static", weights_identity(encoder), config_identity(encoder)
    )
    tokens = [encoder.tokenizer.backend.id_to_token(token_id) or "" for token_id in range(len(vectors))]
    weights = _sif_weights([token.lstrip(SUBWORD_MARKERS) for token in tokens])
    return (vectors - vectors.mean(0)) * weights[:, None]


@torch.no_grad()
def _encode_vocabulary(encoder: Encoder) -> Tensor:
    log.info(f"Distilling a static table from {without_static(encoder.spec.backbone)}, once.")
    task = next(iter(encoder.tasks))
    texts = np.arange(encoder.backbone.words.num_embeddings)[:, None]  # [vocabulary, 1]: one token each
    vectors = []
    with torch.autocast("cpu", enabled=False):
        for start in range(0, len(texts), BATCH_SIZE):
            rows = [(text,) for text in texts[start : start + BATCH_SIZE]]
            vectors.append(encoder.pool(encoder.pack(task, rows)))
    return torch.cat(vectors)


def _sif_weights(tokens: list[str]) -> Tensor:
    """Weight each token by its smooth inverse frequency, estimating frequencies by Zipf's law.

    A vocabulary lists the common words first, so a word's position is its rank. BERT's lists the whole
    alphabet before them, though, so single characters are taken to be rare, apart from "a" and "I".
    """
    is_word = torch.tensor([len(token) > 1 and token[0] not in "[<" for token in tokens])
    is_rare_character = torch.tensor(
        [len(token) == 1 and token.isalnum() and token not in "aiAI" for token in tokens]
    )
    frequencies = 1 / (1 + is_word.cumsum(0))
    frequencies = frequencies / frequencies[is_word].sum()
    weights = SIF_COEFFICIENT / (SIF_COEFFICIENT + frequencies)
    return weights.masked_fill(is_rare_character, 1)
