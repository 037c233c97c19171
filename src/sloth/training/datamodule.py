"""The DataModule for every data set, and for any mix of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch

from sloth.data.batch import Batch
from sloth.data.examples import Dataset, Examples
from sloth.data.loading import sample_rows
from sloth.data.sampling import StepPlan
from sloth.data.tokenizer import Row
from sloth.inference.predictor import by_length
from sloth.nn.encoders import Encoder
from sloth.settings import Settings
from sloth.training.features import FrozenFeatures
from sloth.training.state import RunState, Timetable

TRAIN_SLICE = 256  # rows of train that are scored at each evaluation


class ScoredSplit(NamedTuple):
    """A task's dev set, or its slice of train."""

    split: str
    task: str
    examples: Examples
    rows: list[Row]


@dataclass
class Batches:
    """Packs each batch as it is asked for. That takes far less than a step, so it needs no workers."""

    numbers: range
    make: Callable[[int], Batch]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.make, self.numbers)


class TaskDataModule(pl.LightningDataModule):
    """Training is one flat stream of updates. Lightning sees the stretch up to each evaluation as an epoch.

    An update's rows are drawn once and dealt out to processes and accumulation steps, so any way of
    splitting a batch gives the same gradient.
    """

    def __init__(
        self, datasets: list[Dataset], encoder: Encoder, settings: Settings, state: RunState, processes: int
    ) -> None:
        super().__init__()
        self.datasets, self.encoder, self.settings, self.state = datasets, encoder, settings, state
        self.processes = processes
        self.accumulate = settings.trainer.accumulate_grad_batches
        self.rows = [encoder.tokenizer.tokenize(each.train.texts) for each in datasets]
        self.targets = [
            None if each.train.labels is None else encoder.tasks[each.task.name].targets(each.train.labels)
            for each in datasets
        ]

        sizes = [len(each.train) for each in datasets]
        rows_per_step = settings.batch_size * processes * self.accumulate
        self.timetable = Timetable.of(settings.trainer, sum(ceil(size / rows_per_step) for size in sizes))
        self.plan = StepPlan(
            sizes,
            rows_per_step,
            settings.dataset.sampling,
            settings.seed,
            self.timetable.epoch_steps,
            self.timetable.steps,
        )
        self.features = FrozenFeatures(encoder, datasets, self.rows)
        self.uses_features = self.features.pay_off(
            settings, self.timetable.steps * settings.batch_size * self.accumulate
        )
        self.scored = [split for dataset in datasets for split in self._scored_splits(dataset)]

    def train_dataloader(self) -> Batches:
        start, stop = self.state.step, self.timetable.next_evaluation(self.state.step)
        return Batches(range(start * self.accumulate, stop * self.accumulate), self._train_batch)

    def val_dataloader(self) -> list[Batches]:
        return [self._evaluation_batches(split) for split in self.scored]

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)

    @property
    def rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    def _train_batch(self, number: int) -> Batch:
        step, part = divmod(number, self.accumulate)
        source, step_examples = self.plan[step]
        dataset, targets = self.datasets[source], self.targets[source]
        shard, shards = part * self.processes + self.rank, self.accumulate * self.processes
        examples = step_examples[shard::shards].tolist()
        share = len(examples) * shards / len(step_examples)
        # A shard left with no rows must still take the step: it gets one, with no weight.
        examples = examples or step_examples[:1].tolist()

        random = np.random.default_rng([self.settings.seed, step, shard, 1])
        rows = [self.rows[source][example] for example in examples]
        if self.settings.pairs.swap and dataset.task.symmetric:
            rows = [row[::-1] if random.random() < 0.5 else row for row in rows]
        return self.encoder.pack(
            dataset.task.name,
            rows,
            targets=None if targets is None else targets[examples],
            vectors=self.features.of(source, examples) if self.uses_features else None,
            dataset=dataset.name,
            examples=examples,
            weight=dataset.weight * share,
            seed=int(random.integers(2**62)),
        )

    def _evaluation_batches(self, scored: ScoredSplit) -> Batches:
        places = list(by_length(self.encoder, scored.rows))

        def make(number: int) -> Batch:
            rows = [scored.rows[place] for place in places[number]]
            return self.encoder.pack(scored.task, rows, examples=places[number], seed=number)

        # Results are gathered by example, so a process with no batch of its own can repeat the first.
        return Batches(range(self.rank, len(places), self.processes) or range(1), make)

    def _scored_splits(self, dataset: Dataset) -> Iterator[ScoredSplit]:
        if dataset.dev is None:
            return
        limit = int(self.settings.trainer.fast_dev_run) or self.settings.trainer.limit_val_batches
        count = limit * self.settings.batch_size if isinstance(limit, int) else ceil(limit * len(dataset.dev))
        splits = {"dev": sample_rows(dataset.dev, count), "train": sample_rows(dataset.train, TRAIN_SLICE)}
        for name, examples in splits.items():
            yield ScoredSplit(
                name, dataset.task.name, examples, self.encoder.tokenizer.tokenize(examples.texts)
            )
