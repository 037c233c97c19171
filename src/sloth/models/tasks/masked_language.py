"""Masked-language modelling."""

from collections.abc import Sequence

import numpy as np

from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.models.tasks.classification import Classification
from sloth.models.tasks.late import Batch, F, Tensor, Tokenizer, torch
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.labels import Label

MASKED_SHARE = 0.15


class MaskedLanguage(Classification):
    """Classification of each masked token over the vocabulary. The batch brings its own targets."""

    metric_names = ("accuracy",)
    has_classes = False
    reads_tokens = True
    problem_type = None

    def prepare(self, batch: Batch, tokenizer: Tokenizer) -> Batch:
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

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Each row's masked tokens: how many, how many right, and their summed loss."""
        assert batch.targets is not None and batch.masked is not None
        losses = F.cross_entropy(outputs, batch.targets, reduction="none")
        totals = torch.stack([torch.ones_like(losses), outputs.argmax(-1) == batch.targets, losses], dim=1)
        rows = torch.bucketize(batch.masked, batch.row_offsets, right=True) - 1
        return totals.new_zeros(len(batch.rows), 3).index_add(0, rows, totals)

    def estimate(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor:
        return outputs.double()

    def name(self, choices: Tensor) -> list[Label]:
        raise SlothError("A masked-language model has no labels to predict. Fine-tune it, with init_from.")

    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        count, right, loss = estimates.sum(0).tolist()
        return {"accuracy": right / count, "loss": loss / count}
