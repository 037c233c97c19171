import pytest
import pytorch_lightning as pl
import torch

from sloth.lightning.meter import Meter


@pytest.mark.parametrize("cut", [0, 1, 2])
def test_a_mean_loss_does_not_depend_on_where_a_checkpoint_falls(cut):
    meter, trainer = Meter(), pl.Trainer(accelerator="cpu", barebones=True)
    losses = [1.0, 2**-25, 2**-25]  # fp32 would drop the small ones
    for step, loss in enumerate(losses):
        meter.add({"total": torch.tensor(loss)}, tokens=1, rate=0.1)
        if step in (cut, 2):
            meter.settle(trainer, step)
    assert meter.read()["loss/total"] == sum(losses) / 3
