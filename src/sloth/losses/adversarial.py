"""SMART's smoothness-inducing adversarial regulariser (Jiang et al., 2020)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from sloth.data.batch import Batch
from sloth.losses.term import Step, Term


class Adversarial(Term):
    """The divergence between the outputs for x and for the worst x + δ with ‖δ‖∞ ≤ ε."""

    @validate_call
    def __init__(
        self,
        *,
        epsilon: PositiveFloat,
        sigma: PositiveFloat,
        eta: NonNegativeFloat,
        steps: PositiveInt = 1,
        same_dropout: bool = True,
    ) -> None:
        super().__init__()
        self.epsilon, self.sigma, self.eta = epsilon, sigma, eta
        self.steps = steps
        self.same_dropout = same_dropout

    def forward(self, step: Step) -> Tensor:
        perturbed = step.embeddings + self.perturbation(step)
        step.perturbed_outputs = step.rerun(perturbed, same_dropout=self.same_dropout)
        return step.task.divergence(step.perturbed_outputs, step.outputs)

    def perturbation(self, step: Step) -> Tensor:
        """Projected gradient ascent from Gaussian noise."""
        x = step.embeddings.detach().float()
        clean = step.outputs.detach()
        delta = torch.randn_like(x) * self.sigma
        is_mixed = torch.is_autocast_enabled(x.device.type)
        # Always in fp32: bf16 rounds a small δ away, and its gradient underflows in fp16.
        with torch.autocast(x.device.type, enabled=False):
            if is_mixed:
                with torch.no_grad():
                    clean = step.rerun(x, same_dropout=True)
            for _ in range(self.steps):
                delta.requires_grad_()
                # With other masks the gradient would follow the dropout noise, not δ.
                divergence = step.task.divergence(step.rerun(x + delta, same_dropout=True), clean)
                (gradient,) = torch.autograd.grad(divergence, delta)  # of δ alone: no weight gradients
                ascended = delta.detach() + self.eta * _unit_rows(gradient, step.batch)
                delta = ascended.clamp(-self.epsilon, self.epsilon)
        return delta


def _unit_rows(gradient: Tensor, batch: Batch) -> Tensor:
    """Divide each example's gradient by its ∞-norm."""
    offsets = batch.row_offsets
    norms = torch.segment_reduce(gradient.abs().amax(-1), "max", offsets=offsets, unsafe=True)
    # The gradient can be 1e-12, so the guard against 0 / 0 must be far smaller still.
    norms = norms.clamp(min=torch.finfo(norms.dtype).tiny)
    return gradient / norms.repeat_interleave(offsets.diff(), output_size=len(gradient))[:, None]
