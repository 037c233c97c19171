"""The base class of loss terms, and the view of a training step that they are given.

A step's total loss is the task's own loss plus each term's loss times its weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sloth.data.batch import Batch
from sloth.data.examples import Dataset
from sloth.models.encoders import Encoder
from sloth.models.randomness import reseed, seeded
from sloth.models.tasks import Task
from sloth.runtime.layouts import Layout

BatchShare = Annotated[float, Field(gt=0, le=1)]


@dataclass
class Step:
    """One training batch, with the results of its clean (unperturbed) forward pass.

    Attributes:
        encoder: The network that is being trained.
        batch: The rows, their packed tokens and their targets.
        vectors: The pooled vector of each sequence, as [sequences, hidden].
        outputs: The head's outputs, as [rows, outputs].
        perturbed_outputs: The outputs for SMART's adversarial input, once that term has run.
        ranking_loss: The loss of a ranking task, which compares the rows of a batch with each other.
        forward: The module's function from a batch and embeddings to outputs. None means the encoder's.
        forward_with: The same in evaluation mode, with another encoder in place of the module's.
    """

    encoder: Encoder
    batch: Batch
    _embeddings: Tensor | None
    vectors: Tensor
    outputs: Tensor
    perturbed_outputs: Tensor | None = None
    ranking_loss: Callable[["Step"], Tensor] | None = None
    forward: Callable[[Batch, Tensor | None], Tensor] | None = None
    forward_with: Callable[[Encoder, Batch], Tensor] | None = None

    @classmethod
    def run(cls, encoder: Encoder, batch: Batch) -> "Step":
        """Build a `Step` from an encoder and a batch, for trying a loss term out without a module.

        Training does not call this. Its clean forward pass is `SlothModule._clean_pass`.

        Args:
            encoder: The network.
            batch: Labelled rows of one of its tasks.

        Returns:
            The step.
        """
        reseed(encoder.device, batch.seed)  # so that `rerun` can replay the dropout masks
        embeddings = None if batch.chunks else encoder.embed(batch)
        vectors = batch.vectors
        if vectors is None:
            vectors = encoder.pool(batch, embeddings)
        return cls(encoder, batch, embeddings, vectors, encoder.apply_head(batch.task, vectors))

    @property
    def task(self) -> Task:
        """The batch's task, which has its loss and its divergence."""
        return self.encoder.tasks[self.batch.task]

    @property
    def layout(self) -> Layout:
        """How the batch's rows were made into sequences: joined, or each text alone."""
        return self.encoder.layouts[self.batch.task]

    @property
    def embeddings(self) -> Tensor:
        """The input embeddings of the clean pass, as [tokens, hidden]."""
        if self._embeddings is None:  # a batch in chunks saves their memory unless a term asks
            self._embeddings = self.encoder.embed(self.batch)
        return self._embeddings

    def loss(self, vectors: Tensor | None = None) -> Tensor:
        """Compute the task's own loss for the batch.

        Args:
            vectors: Pooled vectors to apply the head to. By default, those of the clean pass.

        Returns:
            A scalar.
        """
        if vectors is None:
            return self.task.batch_loss(self)
        if self.forward:
            outputs = self.forward(self.batch._replace(vectors=vectors), None)
        else:
            outputs = self.encoder.apply_head(self.batch.task, vectors)
        return replace(self, vectors=vectors, outputs=outputs).loss()

    def task_loss(self, outputs: Tensor) -> Tensor:
        """Compute the task's loss of some outputs against the batch's targets.

        Args:
            outputs: One output for each row of the batch, such as `rerun` returns.

        Returns:
            The mean loss of a row, with the batch's row weights and soft labels applied.
        """
        return self.task.weighted_loss(outputs, self.batch)

    def rerun(self, embeddings: Tensor, *, same_dropout: bool = False) -> Tensor:
        """Run the model on the batch again, from other input embeddings.

        Args:
            embeddings: A changed copy of `self.embeddings`.
            same_dropout: Whether to replay the dropout masks of the clean pass, rather than draw new ones.

        Returns:
            The head's outputs, as [rows, outputs].
        """
        forward = self.forward or self.encoder
        if not same_dropout:
            return forward(self.batch, embeddings)
        with seeded(self.batch.seed, self.encoder.device):
            return forward(self.batch, embeddings)

    def outputs_of(self, teacher: Encoder) -> Tensor:
        """Run the model on the batch with other weights, and without dropout.

        Args:
            teacher: A copy of the encoder that holds those weights.

        Returns:
            The head's outputs, as [rows, outputs].
        """
        if self.forward_with:
            return self.forward_with(teacher, self.batch)
        return teacher.eval()(self.batch)

    def on_share_of_batches(self, share: float, compute_loss: Callable[[], Tensor]) -> Tensor:
        """Compute a costly loss on only some of the batches, scaled up so that its mean stays the same.

        The batch's seed decides, so terms with the same share run on the same batches.

        Args:
            share: The share of all batches to compute it on.
            compute_loss: A function that computes the loss.

        Returns:
            The scaled loss, or zero if this batch is skipped.
        """
        if self.batch.seed % 1000 < 1000 * share:
            return compute_loss() / share
        return self.outputs.new_zeros(())


class Term(nn.Module):
    """The base class of a regulariser or an auxiliary loss.

    Override `forward`, and any of the other methods. A term's parameters and buffers are trained and
    checkpointed with the model.

    Attributes:
        weight: What its loss is multiplied by. The config sets it.

    Example:
        >>> class SmallVectors(Term):
        ...     def forward(self, step):
        ...         return step.vectors.square().mean()
    """

    weight: float = 1.0

    def forward(self, step: Step) -> Tensor:
        """Compute the term's loss for one batch.

        Args:
            step: The batch and its clean forward pass.

        Returns:
            A scalar, not yet multiplied by `weight`.
        """
        raise NotImplementedError

    def applies_to(self, task: Task) -> bool:
        """Return whether the term is computed for a task's batches. By default it is, for all tasks.

        Args:
            task: One of the model's tasks.
        """
        return True

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Prepare for a fit. It is called once, on the fit's device and in its precision.

        Args:
            encoder: The network that will be trained.
            datasets: The data to train on. It is empty if the rows come from a user's own DataLoader.

        Returns:
            The data to train on, which a term may change.

        Raises:
            SlothError: If the term cannot work with this model or data.
        """
        return datasets

    def after_update(self, encoder: Encoder, progress: float) -> None:
        """React to an optimiser update, for example by moving a teacher's weights.

        Args:
            encoder: The network, with its new weights.
            progress: The share of the fit's updates that have been made, from 0 to 1.
        """

    def check_order(self, earlier: list["Term"]) -> None:
        """Check that any terms which this one depends on come before it.

        Args:
            earlier: The terms that run before it in each step.

        Raises:
            SlothError: If one is missing.
        """
