"""R-Drop (Liang et al., 2021)."""

from torch import Tensor, nn

from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder


class RDrop(Term):
    """A penalty on the divergence between two forward passes that differ only in their dropout masks."""

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Check that the model has some dropout, without which the loss would always be zero."""
        in_backbone = not encoder.frozen and encoder.backbone.has_dropout
        in_heads = any(isinstance(module, nn.Dropout) and module.p for module in encoder.heads.modules())
        if not (in_backbone or in_heads):
            raise SlothError("reg=rdrop compares two dropout masks, and this model has no active dropout.")
        return datasets

    def forward(self, step: Step) -> Tensor:
        """Run the batch again under new dropout masks, and compare the outputs."""
        second_outputs = step.rerun(step.embeddings)
        return step.task.divergence(second_outputs, step.outputs)
