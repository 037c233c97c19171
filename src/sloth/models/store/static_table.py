"""Distilling an encoder into a table of token vectors."""

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.models.encoders import Encoder
from sloth.models.store.cache import computed_once
from sloth.models.store.hub import without_static
from sloth.models.store.identity import config_identity, weights_identity

AT_ONCE = 512
COMMON = 1e-3  # a token that is this frequent counts half (Arora et al., 2017)


def distil(encoder: Encoder) -> Tensor:
    """Each token's vector when it is read alone, centred, and weighed down the commoner the token is."""

    @torch.no_grad()
    def read_tokens() -> Tensor:
        log.info(f"Distilling a static table from {without_static(encoder.spec.backbone)}, once.")
        task, ids = next(iter(encoder.tasks)), np.arange(encoder.backbone.words.num_embeddings)
        batches = (
            encoder.pack(task, [(each,) for each in ids[start : start + AT_ONCE, None]])
            for start in ids[::AT_ONCE]
        )
        with torch.autocast("cpu", enabled=False):
            return torch.cat([encoder.pool(batch) for batch in batches])

    vectors = computed_once(read_tokens, "static", weights_identity(encoder.eval()), config_identity(encoder))
    tokens = map(encoder.tokenizer.backend.id_to_token, range(len(vectors)))
    return (vectors - vectors.mean(0)) * _weights([(each or "").lstrip("#▁Ġ") for each in tokens])[:, None]


def _weights(tokens: list[str]) -> Tensor:
    """By Zipf's law, since a vocabulary lists common tokens first. BERT's lists its alphabet before those."""
    is_word = torch.tensor([len(each) > 1 and each[0] not in "[<" for each in tokens])
    is_character = torch.tensor([len(each) == 1 and each.isalnum() and each not in "aiAI" for each in tokens])
    frequencies = 1 / (1 + is_word.cumsum(0))
    return (COMMON / (COMMON + frequencies / frequencies[is_word].sum())).masked_fill(is_character, 1)
