"""Learning one of several ordered classes, such as one to five stars."""

import torch
from torch import Tensor

from sloth.models.tasks.classification import Classification

ORDER_WEIGHT = 4.0  # of the ranked probability score, beside cross-entropy


class Ordinal(Classification):
    """A logit for each class, under a loss that grows with a mistake's distance.

    The loss is cross-entropy plus the ranked probability score, which is the squared error of
    P(class <= k), summed over k.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        true_cumulative = (targets[:, None] <= torch.arange(self.size, device=targets.device)).float()
        predicted_cumulative = self.oversampled_log_probabilities(outputs).softmax(-1).cumsum(-1)
        errors = (predicted_cumulative - true_cumulative).square().sum(-1)  # [rows]
        class_weights = self.class_weights_on(outputs.device)
        if class_weights is not None:
            errors = errors * class_weights[targets]
        return super().loss(outputs, targets) + ORDER_WEIGHT * errors.mean()
