"""The uniform-noise regulariser of Chin, Socana and Chiruvolu (2023)."""

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor

from sloth.losses.term import Step, Term


class Noise(Term):
    """The task's loss again, on embeddings with noise drawn from ±radius."""

    @validate_call
    def __init__(self, *, radius: PositiveFloat) -> None:
        super().__init__()
        self.radius = radius

    def forward(self, step: Step) -> Tensor:
        noise = torch.empty_like(step.embeddings).uniform_(-self.radius, self.radius)
        return step.loss(step.encoder.pool(step.batch, step.embeddings + noise))
