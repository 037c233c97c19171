"""PCGrad (Yu et al., 2020): where two tasks' gradients conflict, each loses its part along the other.

PYTHONPATH=examples sloth train dataset=multitask dataset.sampling=joint +module._target_=pcgrad.PCGrad
"""

from random import Random

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from sloth.lightning import CrossEncoderModule


class PCGrad(CrossEncoderModule):
    """A module that steps its own optimiser, along the sum of the tasks' projected gradients."""

    def __init__(self, tasks, **keys) -> None:
        super().__init__(tasks, **keys)
        self.automatic_optimization = False

    def training_step(self, batches, batch_idx: int) -> None:
        optimizer = self.optimizers()
        weights = [weight for weight in self.parameters() if weight.requires_grad]

        gradients = []
        for batch in batches.values():  # dataset.sampling=joint gives one batch for each task
            for weight in weights:
                weight.grad = torch.zeros_like(weight)
            self.manual_backward(self.training_loss(batch))
            gradients.append(parameters_to_vector(weight.grad for weight in weights))

        random = Random(self.global_step)  # the same in every process, unlike torch's numbers
        total = sum(without_conflicts(gradients, task, random) for task in range(len(gradients)))
        parts = total.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight)
        optimizer.step()  # sloth clips the gradient, and then moves the schedule on


def without_conflicts(gradients: list[Tensor], task: int, random: Random) -> Tensor:
    """Project one task's gradient off each other gradient that points against it, in a random order."""
    projected = gradients[task]
    for other_task in random.sample(range(len(gradients)), len(gradients)):
        other = gradients[other_task]
        agreement = projected @ other
        if other_task != task and agreement < 0:
            projected = projected - agreement / (other @ other) * other
    return projected
