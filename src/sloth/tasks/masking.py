"""BERT's corruption of a batch for masked-language modelling."""

import numpy as np
import torch

from sloth.data.batch import Batch
from sloth.data.tokenizer import Tokenizer

MASKED_SHARE = 0.15


def mask_tokens(batch: Batch, tokenizer: Tokenizer) -> Batch:
    """Choose 15% of each text's tokens, at least one: 80% become the mask, 10% random, 10% stay."""
    random = np.random.default_rng(batch.seed)
    offsets = batch.tokens.offsets.numpy()
    chosen = []
    for start, length in zip(offsets[:-1], np.diff(offsets), strict=True):
        words = max(length - 2, 1)  # between the first and last special token
        count = max(round(MASKED_SHARE * words), 1)
        chosen.append(start + 1 + np.sort(random.choice(words, count, replace=False)))
    masked = np.concatenate(chosen)

    ids = batch.tokens.ids.numpy().copy()
    targets = ids[masked]
    fate = random.random(len(masked))
    any_token = random.integers(tokenizer.backend.get_vocab_size(), size=len(masked))
    ids[masked] = np.select([fate < 0.8, fate < 0.9], [tokenizer.mask_id, any_token], targets)
    return batch._replace(
        tokens=batch.tokens._replace(ids=torch.from_numpy(ids)),
        targets=torch.from_numpy(targets),
        masked=torch.from_numpy(masked),
    )
