"""Matryoshka representation learning (Kusupati et al., 2022)."""

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder
from sloth.models.heads import CosineHead
from sloth.models.tasks import Task

NARROWEST = 32


class Matryoshka(Term):
    """The mean of the task's loss on the first few dimensions of each vector, over several such widths."""

    @validate_call
    def __init__(self, *, widths: list[PositiveInt] | None = None) -> None:
        super().__init__()
        self.widths = widths or []
        self.tasks: list[str] = []

    def applies_to(self, task: Task) -> bool:
        return task.spec.name in self.tasks

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        self.tasks = [name for name in encoder.tasks if isinstance(encoder.head(name), CosineHead)]
        if not self.tasks or encoder.head_settings.layers:
            raise SlothError(
                "aux=matryoshka shortens vectors that are compared by their cosine, so it needs model=sbert "
                "with no head.layers, on a ranking or on scored pairs."
            )
        usual = [NARROWEST << step for step in range(8) if NARROWEST << step < encoder.width]
        self.widths = self.widths or usual or [encoder.width // 2]
        if max(self.widths) > encoder.width:
            raise SlothError(
                f"aux.matryoshka.widths: this model's vectors have only {encoder.width} dimensions."
            )
        return datasets

    def forward(self, step: Step) -> Tensor:
        return torch.stack([step.loss(step.vectors[:, :width]) for width in self.widths]).mean()
