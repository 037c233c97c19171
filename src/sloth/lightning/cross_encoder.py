"""The cross-encoder: one pass of the backbone over both texts of a pair."""

from torch import Tensor

from sloth.data.batch import Batch
from sloth.lightning.base import ModelOutput
from sloth.lightning.modes import full_precision
from sloth.lightning.module import SlothModule


class CrossEncoderModule(SlothModule):
    """A model that reads a pair as one pre-concatenated sequence.

        [CLS] first [SEP] second [SEP] -> backbone -> pooling -> head -> logits or a score

    Every token attends to both texts, which usually makes it more accurate than `SbertModule`. In return,
    a text has no vector of its own, so each new pair costs a pass of the backbone. A task of single texts
    is read in the same way, without the second text.

    `SlothModule` has the training step, and describes the constructor's arguments.

    Example:
        >>> data = QuoraDataModule(batch_size=32)
        >>> module = CrossEncoderModule(data.tasks, backbone="bert-base", reg="smart")
        >>> pl.Trainer(max_epochs=2).fit(module, datamodule=data)
    """

    model_name = "cross"

    def forward_pass(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        """Pool each row's one sequence into a vector, and apply the task's head to it.

        Args:
            batch: Rows of one task. The collator has joined each pair already (see `layouts.JoinedPair`).
            embeddings: Input embeddings [tokens, hidden] to use in place of the batch's own. SMART passes
                perturbed ones.

        Returns:
            One vector for each row, and the task's outputs.
        """
        head = self.encoder.head(batch.task)
        vectors = self.pool(batch, embeddings)  # [rows, hidden]
        with full_precision(self.device):
            outputs = head(vectors)  # [rows, outputs]
        return ModelOutput(vectors, outputs)
