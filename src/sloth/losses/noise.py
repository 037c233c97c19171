"""The uniform-noise regulariser of Chin, Socana and Chiruvolu (2023)."""

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor

from sloth.losses.term import Step, Term


class Noise(Term):
    """The task's loss computed a second time, on input embeddings with uniform noise added.

    Args:
        radius: The noise is drawn from the range between minus this and this.
    """

    @validate_call
    def __init__(self, *, radius: PositiveFloat) -> None:
        super().__init__()
        self.radius = radius

    def forward(self, step: Step) -> Tensor:
        """Compute the task's loss on the noisy embeddings."""
        noise = torch.empty_like(step.embeddings).uniform_(-self.radius, self.radius)
        vectors = step.encoder.pool(step.batch, step.embeddings + noise)
        return step.loss(vectors)
