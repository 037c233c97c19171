"""Masked-language modelling."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Batch
from sloth.data.scores import Scores
from sloth.models.tasks.classification import Classification
from sloth.runtime.tokenizer import Tokenizer

MASKED_SHARE = 0.15


class MaskedLanguage(Classification):
    """Classification of each masked token over the vocabulary. The batch brings its own targets."""

    def prepare(self, batch: Batch, tokenizer: Tokenizer) -> Batch:
        """Choose 15% of each text's tokens and at least one: 80% become the mask, 10% random, 10% stay."""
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
        rolls = random.random(len(masked))
        random_tokens = random.integers(tokenizer.backend.get_vocab_size(), size=len(masked))
        ids[masked] = np.select([rolls < 0.8, rolls < 0.9], [tokenizer.mask_id, random_tokens], targets)
        masked_indices = torch.from_numpy(masked)
        weights = batch.row_weights
        if weights is not None:  # the loss has a row for each masked token
            weights = weights[torch.bucketize(masked_indices, batch.row_offsets, right=True) - 1]
        return batch._replace(
            row_weights=weights,
            tokens=batch.tokens._replace(ids=torch.from_numpy(ids)),
            targets=torch.from_numpy(targets),
            masked=masked_indices,
        )

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Sum up each row's masked tokens: how many there are, how many are right, and their loss."""
        assert batch.targets is not None and batch.masked is not None
        losses = F.cross_entropy(outputs, batch.targets, reduction="none")
        is_right = outputs.argmax(-1) == batch.targets
        by_token = torch.stack([torch.ones_like(losses), is_right, losses], dim=1)
        row_of_token = torch.bucketize(batch.masked, batch.row_offsets, right=True) - 1
        return by_token.new_zeros(len(batch.rows), 3).index_add(0, row_of_token, by_token)

    def _built_in_metrics(self, estimates: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> Scores:
        # The estimates are the sums of `by_row`, which this kind's decoder passes on unchanged.
        tokens, right_tokens, loss = estimates.sum(0).tolist()
        return {"accuracy": right_tokens / tokens, "loss": loss / tokens}
