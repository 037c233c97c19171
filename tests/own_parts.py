"""What a user might write and name with `_target_`."""

import pytorch_lightning as pl
from torch import nn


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
