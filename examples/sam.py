"""Sharpness-aware minimisation (Foret et al., 2021): step along the gradient of the worst weights nearby.

PYTHONPATH=examples sloth train dataset=sts +module._target_=sam.CrossEncoderSAM +module.rho=0.05
"""

from torch.nn.utils import get_total_norm

from sloth.lightning import CrossEncoderModule, SbertModule, SlothModule


class SAM(SlothModule):
    """A training step that climbs a distance of `rho` up the loss, and takes its gradient from there."""

    def __init__(self, tasks, rho: float = 0.05, **keys) -> None:
        super().__init__(tasks, **keys)
        self.rho = rho
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx: int) -> None:
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(self.training_loss(batch))

        weights = [weight for weight in self.parameters() if weight.grad is not None]
        originals = [weight.detach().clone() for weight in weights]
        scale = self.rho / (get_total_norm([weight.grad for weight in weights]) + 1e-12)
        for weight in weights:
            weight.data.add_(scale * weight.grad)

        optimizer.zero_grad()
        loss = self.losses(batch)["total"]  # with the first pass's dropout masks, and not logged
        self.manual_backward(batch.weight * batch.loss_weight * loss)
        for weight, original in zip(weights, originals, strict=True):
            weight.data.copy_(original)
        optimizer.step()  # sloth clips the gradient, and then moves the schedule on


class CrossEncoderSAM(SAM, CrossEncoderModule):
    """SAM for `model=cross`."""


class SbertSAM(SAM, SbertModule):
    """SAM for `model=sbert`."""
