"""An L2 penalty in the loss, as opposed to AdamW's decoupled weight decay."""

from typing import Literal

from pydantic import validate_call
from torch import Tensor, nn

from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder


class L2(Term):
    """A penalty of half the sum of the squared weights of the trainable linear layers.

    Args:
        scope: "head" for the layers of the task's head, or "all" for the backbone's too.
    """

    @validate_call
    def __init__(self, *, scope: Literal["head", "all"] = "head") -> None:
        super().__init__()
        self.scope = scope

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Check that there are weights to penalise."""
        if not any(self._matrices(encoder, task) for task in encoder.tasks):
            raise SlothError(
                "reg=l2 has no weights to penalise: a plain cosine head has none. "
                "Use head.layers=1, or reg.l2.scope=all with a backbone that is not frozen."
            )
        return datasets

    def forward(self, step: Step) -> Tensor:
        """Compute the penalty for the batch's task."""
        squares = (matrix.square().sum() for matrix in self._matrices(step.encoder, step.batch.task))
        return sum(squares, step.outputs.new_zeros(())) / 2

    def _matrices(self, encoder: Encoder, task: str) -> list[Tensor]:
        parts: list[nn.Module] = [encoder.head(task)]
        if self.scope == "all":
            parts.append(encoder.backbone)
        layers = (layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear))
        return [layer.weight for layer in layers if layer.weight.requires_grad]
