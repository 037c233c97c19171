"""The second half of SMART (Jiang et al., 2020): its Bregman proximal term."""

import copy

import torch
from pydantic import validate_call
from torch import Tensor

from sloth.config.settings import Share
from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.losses.adversarial import Adversarial
from sloth.losses.term import BatchShare, Step, Term
from sloth.models.encoders import Encoder

EARLY_SHARE = 0.1  # of the updates, during which the teacher follows the model faster


class Bregman(Term):
    """A penalty on straying from a teacher, whose weights are a moving average of the model's own.

    The loss is ℓ(f(x; θ), f(x; θ̃)), with the same ℓ as in `Adversarial`. After each update,
    θ̃ ← β·θ̃ + (1 − β)·θ. This keeps any one update from changing the model's answers too much.
    With both β at 0, the teacher is the previous iterate, as in the vanilla method that Miao and Hou use.

    Args:
        early_beta: β for the first tenth of the updates.
        beta: β for the rest.
        perturbed: Whether the model reads the adversarial input x + δ, as in Miao and Hou's equation 8.
            Jiang et al. use the clean input.
        share: The share of batches that the term is computed on.
    """

    @validate_call
    def __init__(
        self,
        *,
        early_beta: Share = 0.99,
        beta: Share = 0.999,
        perturbed: bool = False,
        share: BatchShare = 1.0,
    ) -> None:
        super().__init__()
        self.early_beta = early_beta
        self.beta = beta
        self.perturbed = perturbed
        self.share = share

    def check_order(self, earlier: list[Term]) -> None:
        """Check that the adversarial term runs first, if the Bregman term reads its perturbed outputs."""
        has_adversarial = any(isinstance(term, Adversarial) and term.share >= self.share for term in earlier)
        if self.perturbed and not has_adversarial:
            raise SlothError(
                "reg.bregman.perturbed=true needs the adversarial term before it, on as many batches. "
                "Use reg=smart."
            )

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Start the teacher as a copy of the model."""
        # What never changes is shared with the model, not copied.
        frozen = [parameter for parameter in encoder.parameters() if not parameter.requires_grad]
        shared = {id(part): part for part in [encoder.tokenizer, *frozen]}
        self.teacher = copy.deepcopy(encoder, shared).requires_grad_(False)
        return datasets

    def forward(self, step: Step) -> Tensor:
        """Compute the divergence between the model's outputs and the teacher's."""
        return step.on_share_of_batches(self.share, lambda: self._divergence(step))

    def _divergence(self, step: Step) -> Tensor:
        outputs = step.perturbed_outputs if self.perturbed else step.outputs
        assert outputs is not None
        with torch.no_grad():
            teacher_outputs = step.outputs_of(self.teacher)
        return step.task.divergence(outputs, teacher_outputs)

    @torch.no_grad()
    def after_update(self, encoder: Encoder, progress: float) -> None:
        """Move the teacher's weights towards the model's."""
        beta = self.early_beta if progress <= EARLY_SHARE else self.beta
        averages: list[Tensor] = []
        weights: list[Tensor] = []
        for average, weight in zip(self.teacher.parameters(), encoder.parameters(), strict=True):
            if weight.requires_grad:
                averages.append(average)
                weights.append(weight)
        torch._foreach_lerp_(averages, weights, 1 - beta)
