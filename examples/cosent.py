"""CoSENT (Su, 2022): a pair with a higher label must get a higher cosine than a pair with a lower one.

PYTHONPATH=examples sloth train model=sbert dataset=sts metric=spearman +loss._target_=cosent.CoSENT
"""

import torch
from torch import Tensor, nn

TOP_SCORE = 5.0  # a siamese model's score is its cosine times this


class CoSENT(nn.Module):
    """The loss log(1 + Σ exp(scale · (cosᵢ − cosⱼ))), over all pairs i and j where i has the lower label."""

    def __init__(self, scale: float = 20.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        cosines = scores / TOP_SCORE  # [rows]
        differences = self.scale * (cosines[:, None] - cosines[None, :])  # [rows, rows]
        should_be_lower = labels[:, None] < labels[None, :]
        exponents = torch.cat([differences.new_zeros(1), differences[should_be_lower]])
        return exponents.logsumexp(0)
