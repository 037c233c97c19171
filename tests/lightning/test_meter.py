import pytest
import pytorch_lightning as pl
import torch

from sloth.lightning.meter import Meter


@pytest.mark.parametrize("cut", [0, 1, 2])
def test_a_mean_loss_does_not_depend_on_where_a_checkpoint_falls(cut):
    meter, trainer = Meter(), pl.Trainer(accelerator="cpu", barebones=True)
    losses = [1.0, 2**-25, 2**-25]  # fp32 would drop the small ones
    for step, loss in enumerate(losses):
        meter.add_losses({"total": torch.tensor(loss)})
        if step in (cut, 2):
            meter.synchronize(trainer)
    assert meter.read()["loss/total"] == sum(losses) / 3
