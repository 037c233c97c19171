"""Distilling an encoder into a table of token vectors."""

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.nn.encoders import Encoder
from sloth.store.cache import computed_once
from sloth.store.identity import config_identity, weights_identity

AT_ONCE = 512
COMMON = 1e-3  # a token that is this frequent counts half (Arora et al., 2017)


def distil(encoder: Encoder) -> Tensor:
    """Each token's vector when it is read alone, centred, and weighed down the commoner the token is."""

    @torch.no_grad()
    def read_tokens() -> Tensor:
        log.info(f"Distilling a static table from {encoder.spec.backbone}. It is kept for the next time.")
        task, ids = next(iter(encoder.tasks)), np.arange(encoder.backbone.words.num_embeddings)
        batches = (
            encoder.pack(task, [(each,) for each in ids[start : start + AT_ONCE, None]])
            for start in ids[::AT_ONCE]
        )
        with torch.autocast("cpu", enabled=False):
            return torch.cat([encoder.pool(batch) for batch in batches])

    vectors = computed_once(read_tokens, "static", weights_identity(encoder.eval()), config_identity(encoder))
    # Zipf's law, since a vocabulary lists its common tokens first.
    frequencies = 1 / torch.arange(2, len(vectors) + 2)
    return (vectors - vectors.mean(0)) * (COMMON / (COMMON + frequencies / frequencies.sum()))[:, None]
