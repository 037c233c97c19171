"""SMART's Bregman proximal term, with a momentum teacher (Jiang et al., 2020)."""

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

EARLY_SHARE = 0.1


class Bregman(Term):
    """The divergence from a teacher whose weights are a moving average of the model's."""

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
        self.early_beta, self.beta = early_beta, beta
        self.perturbed, self.share = perturbed, share

    def check_order(self, earlier: list[Term]) -> None:
        if self.perturbed and not any(
            isinstance(term, Adversarial) and term.share >= self.share for term in earlier
        ):
            raise SlothError(
                "reg.bregman.perturbed=true needs the adversarial term before it, on as many batches. "
                "Use reg=smart."
            )

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        # What never changes is shared, not copied.
        constant = [encoder.tokenizer, *(each for each in encoder.parameters() if not each.requires_grad)]
        self.teacher = copy.deepcopy(encoder, {id(each): each for each in constant}).requires_grad_(False)
        return datasets

    def forward(self, step: Step) -> Tensor:
        return step.on_a_share(self.share, lambda: self._divergence(step))

    def _divergence(self, step: Step) -> Tensor:
        outputs = step.perturbed_outputs if self.perturbed else step.outputs
        assert outputs is not None
        with torch.no_grad():
            target = self.teacher.eval()(step.batch)
        return step.task.divergence(outputs, target)

    @torch.no_grad()
    def after_update(self, encoder: Encoder, progress: float) -> None:
        beta = self.early_beta if progress <= EARLY_SHARE else self.beta
        pairs = zip(self.teacher.parameters(), encoder.parameters(), strict=True)
        averages, currents = zip(*((old, new) for old, new in pairs if new.requires_grad), strict=True)
        torch._foreach_lerp_(averages, currents, 1 - beta)
