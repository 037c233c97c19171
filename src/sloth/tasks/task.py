"""What labels mean: the loss, divergence, decoding and metrics of each kind of task.

A head gives `outputs`: logits, or a score on the 0 to 5 scale. A task turns them into `estimates`,
class probabilities or a score on the user's scale, which can be averaged across models.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

from sloth.data.batch import Batch
from sloth.data.examples import Label, TaskSpec
from sloth.data.scores import Scores


class Task(ABC):
    size: int  # of a head's output

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    @abstractmethod
    def targets(self, labels: Sequence[Label]) -> Tensor: ...

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """How far apart two outputs are, symmetrically, averaged over the batch."""

    @abstractmethod
    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """The loss against another model's estimates."""

    @abstractmethod
    def estimate(self, outputs: Tensor, temperature: float = 1.0) -> Tensor: ...

    @abstractmethod
    def decode(self, estimates: Tensor, threshold: float = 0.5) -> list[Label]: ...

    @abstractmethod
    def metrics(self, estimates: Tensor, labels: Sequence[Label]) -> Scores: ...

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """What evaluation keeps of a batch's outputs: one small vector for each row."""
        return outputs
