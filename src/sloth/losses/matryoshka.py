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

DEFAULT_WIDTHS = (32, 64, 128, 256, 512, 1024, 2048, 4096)


class Matryoshka(Term):
    """The task's loss on truncated sentence vectors, which teaches a model vectors that can be shortened.

    Args:
        widths: The numbers of leading dimensions to keep. The loss is the mean over them. The default is
            every power of two from 32 that is below the model's own width.
    """

    @validate_call
    def __init__(self, *, widths: list[PositiveInt] | None = None) -> None:
        super().__init__()
        self.widths = widths or []
        self.tasks: list[str] = []

    def applies_to(self, task: Task) -> bool:
        """Return whether the task compares vectors by their cosine."""
        return task.spec.name in self.tasks

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Find the tasks with a cosine head, and choose or check the widths."""
        self.tasks = [name for name in encoder.tasks if isinstance(encoder.head(name), CosineHead)]
        if not self.tasks or encoder.head_settings.layers:
            raise SlothError(
                "aux=matryoshka shortens vectors that are compared by their cosine, so it needs model=sbert "
                "with no head.layers, on a ranking or on scored pairs."
            )
        if not self.widths:
            narrower = [width for width in DEFAULT_WIDTHS if width < encoder.width]
            self.widths = narrower or [encoder.width // 2]
        if max(self.widths) > encoder.width:
            raise SlothError(
                f"aux.matryoshka.widths: this model's vectors have only {encoder.width} dimensions."
            )
        return datasets

    def forward(self, step: Step) -> Tensor:
        """Compute the mean of the task's loss over the widths."""
        losses = [step.loss(step.vectors[:, :width]) for width in self.widths]
        return torch.stack(losses).mean()
