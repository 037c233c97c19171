"""A DataModule's loaders. Packing a batch takes far less time than a step, so they need no workers."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pytorch_lightning as pl

from sloth.data.batch import Batch
from sloth.data.examples import Dataset, Examples
from sloth.lightning.collating import Collator
from sloth.lightning.internals import running_trainer
from sloth.lightning.optim import total_steps
from sloth.lightning.sampler import TrainBatchSampler
from sloth.models.torch_network import batches_by_length
from sloth.runtime.tokenizer import TokenRow


class BatchSource(Protocol):
    """The part of a DataModule that its loaders use: the batch size, Trainer, collator and sampler.

    A loader asks for them only when it is iterated, since a fit sets them up late.
    """

    batch_size: int
    trainer: pl.Trainer | None

    @property
    def collator(self) -> Collator:
        """The collator of the module that will read the batches."""

    @property
    def sampler(self) -> TrainBatchSampler:
        """The source of the training batches."""


class TrainLoader:
    """Yields the rest of the epoch that the Trainer is in. With no Trainer, each pass is the next epoch.

    Args:
        data: The DataModule that it belongs to.
    """

    def __init__(self, data: BatchSource) -> None:
        self.data = data
        self._passes = 0

    def __len__(self) -> int:
        return self.data.sampler.steps_per_epoch * self.data.sampler.accumulate

    def __iter__(self) -> Iterator[Batch | dict[str, Batch]]:
        # This must stay a generator: Lightning opens a loader before it restores its counters.
        sampler = self.data.sampler
        trainer = running_trainer(self.data)
        if trainer and trainer.training:
            remaining = range(trainer.fit_loop.batch_idx + 1, int(trainer.num_training_batches))
            epoch = 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]
            yield from sampler.batches(epoch, remaining, total_steps(trainer), trainer.global_rank)
        else:
            epoch = self._passes
            self._passes += 1
            yield from sampler.batches(epoch, range(len(self)), sampler.steps_per_epoch, rank=0)

    def state_dict(self) -> dict[str, Any]:
        """Tell Lightning that this loader resumes exactly. The Trainer's counters are all that it needs."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Do nothing, as there is no state to restore."""


class EvalLoader:
    """Yields this process's share of a split, for scoring or predicting.

    Args:
        data: The DataModule that it belongs to.
        dataset: The data set that the split is from.
        split: The split's name, such as "dev".
        examples: The split's rows.
        in_order: Whether to keep the rows' order. If not, rows of similar length share a batch.
    """

    def __init__(
        self, data: BatchSource, dataset: Dataset, split: str, examples: Examples, in_order: bool = False
    ) -> None:
        self.data = data
        self.dataset = dataset
        self.split = split
        self.examples = examples
        self.in_order = in_order

    @cached_property
    def rows(self) -> list[TokenRow]:
        """The tokenized rows."""
        return self.data.collator.tokenize(self.dataset.task.name, self.examples.texts)

    def __len__(self) -> int:
        return len(self._local_batches())

    def __iter__(self) -> Iterator[Batch]:
        collator = self.data.collator
        task = self.dataset.task.name
        needs_texts = collator.encoder.tasks[task].has_queries  # a ranking is scored by query and document
        for seed, indices in self._local_batches():
            examples = self.examples.take(indices)
            yield collator.pack(
                task,
                [self.rows[index] for index in indices],
                labels=examples.labels or (),
                queries=examples.queries or (),
                texts=examples.texts if needs_texts else (),
                dataset=self.dataset.name,
                split=self.split,
                examples=indices,
                seed=seed,
            )

    def _local_batches(self) -> list[tuple[int, list[int]]]:
        """Return the seed and the row indices of each of this process's batches."""
        trainer = running_trainer(self.data)
        rank = trainer.global_rank if trainer else 0
        processes = trainer.world_size if trainer else 1
        if self.in_order:
            indices = np.array_split(np.arange(len(self.rows)), processes)[rank].tolist()
            size = self.data.batch_size
            return [(0, indices[start : start + size]) for start in range(0, len(indices), size)]
        batches = list(enumerate(batches_by_length(self.data.collator.encoder, self.rows)))
        # Scores count each row once, so a process with no batch of its own can repeat the first.
        return batches[rank::processes] or batches[:1]
