"""What a user might write and name with `_target_`."""

import pytorch_lightning as pl
import torch
import torchmetrics
from torch import nn

from sloth.lightning import CrossEncoderModule


class GatedHead(nn.Module):
    def __init__(self, inputs, outputs, hidden=8, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(inputs, 2 * hidden), nn.GLU(), nn.Linear(hidden, outputs)
        )

    def forward(self, vectors):
        return self.layers(vectors)


class Recorder(pl.Callback):
    """Keeps each batch that is trained on."""

    def __init__(self):
        self.batches = []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.batches.append(batch)


class Holder(pl.Callback):
    def __init__(self, held, note):
        self.held, self.note = held, note


class AttentionPooling(nn.Module):
    """Twice as wide as the backbone, with a buffer that training moves."""

    def __init__(self, width):
        super().__init__()
        self.score, self.norm = nn.Linear(width, 1), nn.BatchNorm1d(width)

    def forward(self, states, mask):
        weights = self.score(states).masked_fill(~mask[..., None], -1e9).softmax(1)
        return torch.cat([self.norm((weights * states).sum(1)), states[:, 0]], dim=1)


class CarelessPooling(nn.Module):
    def forward(self, states, mask):
        return states.mean(1)


class ScaledLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return nn.functional.cross_entropy(self.scale * logits, targets)


class Doubling(CrossEncoderModule):
    def __init__(self, tasks, factor, **keys):
        super().__init__(tasks, **keys)
        self.factor = factor

    def training_step(self, batch, batch_idx):
        self.log("factor", float(self.factor), batch_size=1)
        return self.factor * super().training_step(batch, batch_idx)


class StopsOnce(pl.Callback):
    """Fails before a step, unless the run has been resumed."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step and not trainer.ckpt_path:
            raise RuntimeError("planted")


class Undecided(torchmetrics.MeanAbsoluteError):
    higher_is_better = None
