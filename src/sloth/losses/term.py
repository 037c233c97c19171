"""A training step is the task's loss plus weighted terms. This is what a term is, and what it sees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sloth.data.batch import Batch
from sloth.data.examples import Dataset
from sloth.models.encoders import Encoder
from sloth.models.layouts import Layout
from sloth.models.randomness import reseed, seeded
from sloth.models.tasks import Task

BatchShare = Annotated[float, Field(gt=0, le=1)]


@dataclass
class Step:
    """One batch, after its clean forward pass."""

    encoder: Encoder
    batch: Batch
    _embeddings: Tensor | None
    vectors: Tensor  # [sequences, hidden]
    outputs: Tensor  # [rows, task.size]
    perturbed_outputs: Tensor | None = None  # left by the adversarial term for the terms after it
    ranking_loss: Callable[["Step"], Tensor] | None = None
    # The LightningModule's own way from a batch and its embeddings to outputs. None: the encoder's.
    forward: Callable[[Batch, Tensor], Tensor] | None = None

    @classmethod
    def run(cls, encoder: Encoder, batch: Batch) -> "Step":
        # Seeding each batch makes a resumed run exact, and lets `rerun` replay the dropout masks.
        reseed(encoder.device, batch.seed)
        embeddings = None if batch.chunks else encoder.embed(batch)
        vectors = encoder.pool(batch, embeddings) if batch.vectors is None else batch.vectors
        return cls(encoder, batch, embeddings, vectors, encoder.answer(batch.task, vectors))

    @property
    def task(self) -> Task:
        return self.encoder.tasks[self.batch.task]

    @property
    def layout(self) -> Layout:
        return self.encoder.layouts[self.batch.task]

    @property
    def embeddings(self) -> Tensor:
        """[tokens, hidden]. A batch in chunks holds them only if a term asks."""
        if self._embeddings is None:
            self._embeddings = self.encoder.embed(self.batch)
        return self._embeddings

    def loss(self, vectors: Tensor | None = None) -> Tensor:
        """The task's own, for the clean pass or for other pooled vectors."""
        if vectors is not None:
            outputs = self.encoder.answer(self.batch.task, vectors)
            return replace(self, vectors=vectors, outputs=outputs).loss()
        return self.task.batch_loss(self)

    def task_loss(self, outputs: Tensor) -> Tensor:
        assert self.batch.targets is not None
        return self.task.training_loss(outputs, self.batch.targets)

    def on_a_share(self, share: float, term: Callable[[], Tensor]) -> Tensor:
        """A costly term on only some batches, weighted up to keep its mean. All terms get the same ones."""
        return term() / share if self.batch.seed % 1000 < 1000 * share else self.outputs.new_zeros(())

    def rerun(self, embeddings: Tensor, *, same_dropout: bool = False) -> Tensor:
        """The outputs for other embeddings, under new dropout masks or those of the clean pass."""
        forward = self.forward or self.encoder
        if not same_dropout:
            return forward(self.batch, embeddings)
        with seeded(self.batch.seed, self.encoder.device):
            return forward(self.batch, embeddings)


class Term(nn.Module):
    """A regulariser or an auxiliary loss. Its parameters and buffers are trained and checkpointed."""

    weight: float = 1.0  # set from the config

    def check_order(self, earlier: list["Term"]) -> None:
        """Raise SlothError if it depends on a term that does not run before it."""

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Called once before training, on its device and in its precision. May change the data, or refuse.

        `datasets` is empty where the rows come from a user's own DataLoader.
        """
        return datasets

    def applies_to(self, task: Task) -> bool:
        return True

    def forward(self, step: Step) -> Tensor:
        """A scalar, before its weight."""
        raise NotImplementedError

    def after_update(self, encoder: Encoder, progress: float) -> None:
        """Called after each optimiser update, with the share of all updates that has been made."""
