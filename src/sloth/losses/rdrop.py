"""R-Drop (Liang et al., 2021)."""

from torch import Tensor, nn

from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder


class RDrop(Term):
    """The divergence between two passes that differ only in their dropout masks."""

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        in_backbone = not encoder.frozen and encoder.backbone.has_dropout
        in_heads = any(isinstance(each, nn.Dropout) and each.p for each in encoder.heads.modules())
        if not (in_backbone or in_heads):
            raise SlothError("reg=rdrop compares two dropout masks, and this model has no active dropout.")
        return datasets

    def forward(self, step: Step) -> Tensor:
        return step.task.divergence(step.rerun(step.embeddings), step.outputs)
