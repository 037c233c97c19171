"""Masked-language modelling."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Batch
from sloth.data.examples import Label
from sloth.data.scores import UNCALIBRATED, Calibration, Scores
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError
from sloth.tasks.classification import Classification
from sloth.tasks.masking import mask_tokens


class MaskedLanguage(Classification):
    """Classification of each masked token over the vocabulary. The batch brings its own targets."""

    metric_names = ("accuracy",)
    has_classes = False
    reads_tokens = True

    def prepare(self, batch: Batch, tokenizer: Tokenizer) -> Batch:
        return mask_tokens(batch, tokenizer)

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
