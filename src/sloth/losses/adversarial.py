"""The first half of SMART (Jiang et al., 2020): its smoothness-inducing adversarial regulariser."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from sloth.data.batch import Batch
from sloth.losses.term import BatchShare, Step, Term
from sloth.models.pooling import reduce_sequences

# On BERT-base, bf16's ascent direction has a cosine of 0.9997 with fp32's at this σ, and of 0.4 at 0.01.
MIN_SIGMA_IN_BF16 = 0.1

# `torch.set_float32_matmul_precision` lets these round the inputs of fp32 products to TF32 or bf16.
MATMUL_BACKENDS: dict[str, Any] = {
    "cuda": torch.backends.cuda.matmul,
    "cpu": torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
}


class Adversarial(Term):
    """A penalty on how far the outputs move under the worst small change to the input embeddings.

    The loss is ℓ(f(x + δ), f(x)), where ℓ is the symmetric KL divergence for classes and the squared error
    for scores. δ starts as Gaussian noise, and gradient ascent on ℓ moves it within the ball ‖δ‖∞ ≤ ε.
    Each ascent step costs a forward and a backward pass, and the loss itself one more of each.

    The config calls this term `siar`, for smoothness-inducing adversarial regularisation. `reg=siar` turns it
    on alone, `reg=smart` adds the Bregman term, and its arguments are keys such as `reg.siar.epsilon`.

    Args:
        epsilon: The radius ε of the ball.
        sigma: The standard deviation of the noise that δ starts from.
        eta: The size of an ascent step.
        steps: The number of ascent steps.
        same_dropout: Whether the final perturbed pass replays the clean pass's dropout masks. If not, the
            loss also measures dropout noise, as R-Drop does.
        share: The share of batches that the term is computed on.
    """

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
        self.epsilon = epsilon
        self.sigma = sigma
        self.eta = eta
        self.steps = steps
        self.same_dropout = same_dropout
        self.share = share

    def forward(self, step: Step) -> Tensor:
        """Compute the divergence between the perturbed and the clean outputs."""
        return step.on_share_of_batches(self.share, lambda: self._divergence(step))

    def _divergence(self, step: Step) -> Tensor:
        x = step.embeddings  # [tokens, hidden]
        clean_outputs = step.outputs  # [rows, outputs]

        # A GPU's dropout masks depend on the precision. To share masks, the passes must share that too.
        in_fp32 = self.same_dropout and self._needs_fp32(x)
        with _exact_fp32_if(in_fp32, x):
            if in_fp32:
                x = x.float()
                clean_outputs = step.rerun(x, same_dropout=True)
            delta = self.perturbation(step, clean_outputs)
            step.perturbed_outputs = step.rerun(x + delta, same_dropout=self.same_dropout)
        return step.task.divergence(step.perturbed_outputs, clean_outputs)

    def perturbation(self, step: Step, clean_outputs: Tensor | None = None) -> Tensor:
        """Find the δ that moves the outputs furthest, by projected gradient ascent.

        Where the current precision would spoil the ascent, it runs in fp32. The clean outputs are then
        computed again in fp32, and those replace the `clean_outputs` argument.

        Args:
            step: The batch and its clean forward pass.
            clean_outputs: The outputs to move away from, unless they are recomputed. By default, the step's.

        Returns:
            δ as [tokens, hidden], with no gradient.
        """
        x = step.embeddings.detach().float()
        if clean_outputs is None:
            clean_outputs = step.outputs
        clean_outputs = clean_outputs.detach()
        delta = torch.randn_like(x) * self.sigma

        in_fp32 = self._needs_fp32(x)
        with _exact_fp32_if(in_fp32, x):
            if in_fp32:
                with torch.no_grad():
                    clean_outputs = step.rerun(x, same_dropout=True)
            for _ in range(self.steps):
                delta.requires_grad_()
                # With other dropout masks, the gradient would follow their noise and not δ.
                outputs = step.rerun(x + delta, same_dropout=True)
                divergence = step.task.divergence(outputs, clean_outputs)
                (gradient,) = torch.autograd.grad(divergence, delta)  # of δ alone, not of the weights
                delta = delta.detach() + self.eta * _normalize_each_row(gradient, step.batch)
                delta = delta.clamp(-self.epsilon, self.epsilon)
        return delta

    def _needs_fp32(self, x: Tensor) -> bool:
        """Return whether the current precision would spoil the ascent.

        bf16 and TF32 round a small δ away, and in fp16 the gradient underflows.
        """
        device_type = x.device.type
        is_autocast = torch.is_autocast_enabled(device_type)
        if is_autocast and torch.get_autocast_dtype(device_type) == torch.float16:
            return True
        backend = MATMUL_BACKENDS.get(device_type)
        rounds_products = backend is not None and backend.fp32_precision in ("tf32", "bf16")
        return (is_autocast or rounds_products) and self.sigma < MIN_SIGMA_IN_BF16


@contextmanager
def _exact_fp32_if(condition: bool, x: Tensor) -> Iterator[None]:
    """If the condition holds, turn off autocast and TF32 on the device of x for the block."""
    with ExitStack() as restore:
        backend = MATMUL_BACKENDS.get(x.device.type)
        if condition:
            restore.enter_context(torch.autocast(x.device.type, enabled=False))
        if condition and backend is not None:
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        yield


def _normalize_each_row(gradient: Tensor, batch: Batch) -> Tensor:
    """Divide the gradient of each example's tokens by that example's ∞-norm."""
    offsets = batch.row_offsets
    norms = reduce_sequences(gradient.abs().amax(-1), "max", offsets)  # [rows]
    # The gradient can be as small as 1e-12, so the guard against 0 / 0 must be far smaller still.
    norms = norms.clamp(min=torch.finfo(norms.dtype).tiny)
    norm_of_token = norms.repeat_interleave(offsets.diff(), output_size=len(gradient))
    return gradient / norm_of_token[:, None]
