"""`python ranking_script.py BACKBONE DEVICES FILE` saves the gradient of each step, and the dev score."""

import sys

import pytorch_lightning as pl
import torch
from search_data import FAQ

from sloth.lightning import build


class Gradients(pl.Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.seen.append(module.encoder.backbone.layers[0].up.weight.grad.clone())


if __name__ == "__main__":
    backbone, devices, file = sys.argv[1:]
    # Shards of uneven size, and a last step that leaves one process no row.
    rows = [{"query": q, "positive": a, "negatives": [f"No {a}"] * (len(a) % 2)} for q, a in FAQ[:17]]
    keys = {"backbone.dropout": 0, "ranking.chunk_size": 2, "batch_size": 8 // int(devices)}
    module, data = build(rows, rows, backbone=backbone, **keys)
    trainer = pl.Trainer(
        max_epochs=1,
        accelerator="cpu",
        devices=int(devices),
        callbacks=[gradients := Gradients()],
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(module, datamodule=data)
    if trainer.is_global_zero:
        torch.save((gradients.seen, trainer.callback_metrics["dev/overall"].item()), file)
