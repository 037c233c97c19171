"""SMART's smoothness-inducing adversarial regulariser (Jiang et al., 2020)."""

from contextlib import nullcontext

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from sloth.data.batch import Batch
from sloth.losses.term import BatchShare, Step, Term

LEAST_SIGMA_IN_BF16 = 0.1  # on BERT-base, the step then has a cosine of 0.9997 with fp32's; at 0.01, of 0.4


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
        share: BatchShare = 1.0,
    ) -> None:
        super().__init__()
        self.epsilon, self.sigma, self.eta = epsilon, sigma, eta
        self.steps = steps
        self.same_dropout, self.share = same_dropout, share

    def forward(self, step: Step) -> Tensor:
        return step.on_a_share(self.share, lambda: self._divergence(step))

    def _divergence(self, step: Step) -> Tensor:
        device = step.embeddings.device.type
        # A GPU's dropout masks depend on the precision. To share masks, the passes must share that too.
        in_fp32 = self.same_dropout and self._needs_fp32(device)
        with torch.autocast(device, enabled=False) if in_fp32 else nullcontext():
            x = step.embeddings.float() if in_fp32 else step.embeddings
            clean = step.rerun(x, same_dropout=True) if in_fp32 else step.outputs
            perturbed = x + self.perturbation(step, clean)
            step.perturbed_outputs = step.rerun(perturbed, same_dropout=self.same_dropout)
        return step.task.divergence(step.perturbed_outputs, clean)

    def perturbation(self, step: Step, clean: Tensor | None = None) -> Tensor:
        """Projected gradient ascent from Gaussian noise, away from the `clean` pass's outputs."""
        x = step.embeddings.detach().float()
        clean = (step.outputs if clean is None else clean).detach()
        delta = torch.randn_like(x) * self.sigma
        leaves_autocast = self._needs_fp32(x.device.type)
        with torch.autocast(x.device.type, enabled=False) if leaves_autocast else nullcontext():
            if leaves_autocast:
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

    def _needs_fp32(self, device: str) -> bool:
        """bf16 rounds a small δ away, and in fp16 the gradient of any δ underflows."""
        is_bf16 = torch.get_autocast_dtype(device) == torch.bfloat16
        return torch.is_autocast_enabled(device) and not (is_bf16 and self.sigma >= LEAST_SIGMA_IN_BF16)


def _unit_rows(gradient: Tensor, batch: Batch) -> Tensor:
    """Divide each example's gradient by its ∞-norm."""
    offsets = batch.row_offsets
    norms = torch.segment_reduce(gradient.abs().amax(-1), "max", offsets=offsets, unsafe=True)
    # The gradient can be 1e-12, so the guard against 0 / 0 must be far smaller still.
    norms = norms.clamp(min=torch.finfo(norms.dtype).tiny)
    return gradient / norms.repeat_interleave(offsets.diff(), output_size=len(gradient))[:, None]
