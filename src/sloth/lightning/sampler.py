"""Drawing the training batches of a fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
import torch

from sloth.config.settings import DatasetSettings
from sloth.data.batch import Batch
from sloth.data.examples import Dataset, Examples
from sloth.data.sampling import JointPlan, StepPlan
from sloth.data.withheld import WithheldRows, WithholdingPlan
from sloth.errors import SlothError
from sloth.lightning.collating import Collator
from sloth.models.tasks.classification import Classification
from sloth.models.tasks.weighting import class_probabilities, normalized_weights
from sloth.runtime.tokenizer import TokenRow

DEFAULT_NEGATIVES = 15  # the most of a query's own negatives that go with each of its positives
# These keep the random streams apart.
BATCH_STREAM = 1
NEGATIVES_STREAM = 2
CHOICE_STREAM = 3

ChooseRows = Callable[[Dataset, np.ndarray, float, np.random.Generator], np.ndarray]


class TrainBatchSampler:
    """Holds the tokenized train rows of one fit, and makes the batch for any step of it.

    A batch depends only on the seed and the step, so a fit can resume anywhere. The rows of an update are
    drawn once, and then dealt out to its shards: one for each process and each accumulation step. So every
    way of splitting an update gives the same gradient.

    Args:
        datasets: The data sets to train on.
        collator: The module's collator.
        settings: How to choose among the data sets, and what their weights scale.
        batch_size: The rows in one shard.
        choose_rows: The DataModule's `choose_rows`, which may replace the rows that were drawn.
        processes: The number of processes that train together.
        accumulate: The number of batches whose gradients each process accumulates for an update.
        withheld: Rows of the only data set that no step may draw until they are released.
    """

    def __init__(
        self,
        datasets: list[Dataset],
        collator: Collator,
        settings: DatasetSettings,
        batch_size: int,
        choose_rows: ChooseRows,
        processes: int = 1,
        accumulate: int = 1,
        withheld: WithheldRows | None = None,
    ) -> None:
        self.datasets = datasets
        self.collator = collator
        self.batch_size = batch_size
        self.choose_rows = choose_rows
        self.processes = processes
        self.accumulate = accumulate
        self.withheld = withheld
        self.sampling = settings.sampling
        self.weighs_draws = settings.weigh_by == "draws"

        # Each of these lists has an entry for each data set.
        self.tasks = [collator.encoder.tasks[dataset.task.name] for dataset in datasets]
        self.rows = [collator.tokenize(dataset.task.name, dataset.train.texts) for dataset in datasets]
        # What a task draws in place of plain rows, if anything: a ranking draws a positive with its
        # negatives, and oversampling lists a rare class's rows several times.
        self.draws = []
        self.targets = []
        for task, dataset in zip(self.tasks, datasets, strict=True):
            labels = dataset.train.labels
            self.draws.append(task.draws(dataset.train))
            self.targets.append(None if labels is None else task.targets(labels))
        self.row_weights = [normalized_weights(dataset.train) for dataset in datasets]
        self.sizes = [len(draws or rows) for draws, rows in zip(self.draws, self.rows, strict=True)]
        self.negatives = [dict(draws or ()) for draws in self.draws]

    @property
    def rows_per_step(self) -> int:
        """The rows of one update, over all its shards."""
        return self.batch_size * self.processes * self.accumulate

    @property
    def steps_per_epoch(self) -> int:
        """The updates in one pass over the data. Oversampling makes an epoch no longer."""
        steps_of_task: Counter[str] = Counter()
        for dataset, size, rows in zip(self.datasets, self.sizes, self.rows, strict=True):
            steps_of_task[dataset.task.name] += ceil(min(size, len(rows)) / self.rows_per_step)
        if self.sampling == "joint":  # the smaller tasks repeat until the largest is through
            return max(steps_of_task.values())
        return steps_of_task.total()

    @property
    def _reads_cached_vectors(self) -> bool:
        """Whether a cache stands in for the whole backbone."""
        cache = self.collator.encoder.frozen_cache
        return cache is not None and cache.is_pooled

    def batches(
        self, epoch: int, batch_indices: range, total_steps: float, rank: int
    ) -> Iterator[Batch | dict[str, Batch]]:
        """Yield one process's batches for the rest of an epoch.

        Args:
            epoch: The epoch's number, from 0.
            batch_indices: The positions in the epoch to yield, up to the epoch's end.
            total_steps: The number of updates in the whole fit, which may be infinite.
            rank: The process's global rank.

        Yields:
            A batch, or with joint sampling a dict with a batch for each task.
        """
        epoch_steps = ceil(batch_indices.stop / self.accumulate)
        plan = self._plan(epoch_steps, total_steps)

        for batch_index in batch_indices:
            step_in_epoch, accumulation_step = divmod(batch_index, self.accumulate)
            step = epoch * epoch_steps + step_in_epoch
            shard = accumulation_step * self.processes + rank
            batches = []
            for dataset_index, drawn in plan.draws_at(step):
                rows = self._chosen_rows(step, dataset_index, drawn, progress=min(step / total_steps, 1.0))
                batches.append(self._batch(step, dataset_index, rows, shard))
            if self.sampling == "joint":
                yield {batch.task: batch for batch in batches}
            else:
                yield batches[0]

    def _plan(self, epoch_steps: int, total_steps: float) -> StepPlan | JointPlan | WithholdingPlan:
        seed = self.collator.settings.seed
        if self.withheld is not None:
            row_of_draw = list(range(self.sizes[0]))
            if self.draws[0]:
                row_of_draw = [row for row, _ in self.draws[0]]
            return WithholdingPlan(self.withheld, row_of_draw, self.rows_per_step, seed)

        weights = [dataset.weight for dataset in self.datasets] if self.weighs_draws else None
        if self.sampling == "joint":
            tasks = [dataset.task.name for dataset in self.datasets]
            return JointPlan(tasks, self.sizes, self.rows_per_step, seed, weights)
        return StepPlan(
            self.sizes, self.rows_per_step, self.sampling, seed, epoch_steps, total_steps, weights
        )

    def _chosen_rows(self, step: int, dataset_index: int, drawn: np.ndarray, progress: float) -> np.ndarray:
        """Return the row indices of a training step, which the DataModule's `choose_rows` may replace."""
        dataset = self.datasets[dataset_index]
        draws = self.draws[dataset_index]
        if draws:
            drawn = np.array([draws[index][0] for index in drawn])
        random = np.random.default_rng([self.collator.settings.seed, step, dataset_index, CHOICE_STREAM])
        rows = np.asarray(self.choose_rows(dataset, drawn, progress, random))

        is_list_of_indices = rows.ndim == 1 and len(rows) > 0 and rows.dtype.kind in "iu"
        if not (is_list_of_indices and rows.min() >= 0 and rows.max() < len(dataset.train)):
            raise SlothError("choose_rows must return the indices of one or more rows of dataset.train.")
        if self.tasks[dataset_index].has_queries and not self.negatives[dataset_index].keys() >= set(rows):
            raise SlothError("In a ranking, choose_rows must return rows whose document is relevant.")
        return rows

    def _loss_weight(self, dataset: Dataset) -> float:
        if not self.weighs_draws:
            return dataset.weight
        if self.sampling == "joint":  # every task is drawn in every step, so only its loss can carry a weight
            return max(other.weight for other in self.datasets if other.task.name == dataset.task.name)
        return 1.0

    def _batch(self, step: int, dataset_index: int, drawn: np.ndarray, shard: int) -> Batch:
        """Make one shard's batch, out of all the rows that an update has drawn from a data set."""
        dataset = self.datasets[dataset_index]
        shard_count = self.accumulate * self.processes
        indices = drawn[shard::shard_count].tolist()
        weight = len(indices) * shard_count / len(drawn)
        if not indices:  # the shard must still take the step, so it gets a row with no weight
            indices = drawn[:1].tolist()

        query_count = 0
        if self.tasks[dataset_index].has_queries:
            query_count = len(indices)
            negatives = self.negatives[dataset_index]
            indices = [
                row for index in indices for row in self._with_negatives(step, index, negatives[index])
            ]

        stream = [self.collator.settings.seed, step, shard, BATCH_STREAM]
        if self.sampling == "joint":
            stream.append(dataset_index)
        random = np.random.default_rng(stream)
        rows = [self.rows[dataset_index][index] for index in indices]
        rows = self._augmented(rows, dataset, random)

        examples = dataset.train.take(indices)
        targets = self.targets[dataset_index]
        fields = {
            "targets": None if targets is None else targets[indices],
            "labels": examples.labels or (),
            "queries": examples.queries or (),
            "dataset": dataset.name,
            "split": "train",
            "examples": indices,
            "weight": weight,
            "loss_weight": self._loss_weight(dataset),
            "seed": int(random.integers(2**62)),
            **self._weighting(dataset_index, indices, examples),
        }
        if self._reads_cached_vectors:  # which leave no activations to divide into chunks
            return self.collator.pack(dataset.task.name, rows, **fields)
        return self.collator.pack_in_chunks(dataset.task.name, rows, query_count, **fields)

    def _weighting(self, dataset_index: int, indices: list[int], examples: Examples) -> dict[str, Any]:
        """Make the batch's fields for row weights and soft labels, where the rows have them."""
        fields: dict[str, Any] = {}
        weights = self.row_weights[dataset_index]
        if weights is not None:
            fields["row_weights"] = torch.from_numpy(weights[indices]).float()
        task = self.tasks[dataset_index]
        probabilities = class_probabilities(task, examples)
        if probabilities is not None and isinstance(task, Classification):
            targets = task.targets(examples.labels or [])
            fields["soft_targets"] = task.soft_targets(torch.from_numpy(probabilities).float(), targets)
        return fields

    def _augmented(
        self, rows: list[TokenRow], dataset: Dataset, random: np.random.Generator
    ) -> list[TokenRow]:
        """Swap symmetric pairs and crop long texts at random, as `pairs.swap` and `train_windows` ask."""
        settings = self.collator.settings
        if settings.pairs.swap and dataset.task.symmetric:
            rows = [row[::-1] if random.random() < 0.5 else row for row in rows]
        if settings.train_windows and not self._reads_cached_vectors:  # a crop would cost more than it saves
            tokenizer = self.collator.encoder.tokenizer
            rows = [tokenizer.stretch(row, settings.train_windows, random) for row in rows]
        return rows

    def _with_negatives(self, step: int, row: int, negatives: Sequence[int]) -> list[int]:
        """Return a row's index, followed by those of a random sample of its negatives."""
        settings = self.collator.settings
        limit = settings.ranking.negatives
        if limit is None:
            limit = DEFAULT_NEGATIVES
        if len(negatives) > limit:
            random = np.random.default_rng([settings.seed, step, row, NEGATIVES_STREAM])
            negatives = [negatives[index] for index in random.choice(len(negatives), limit, replace=False)]
        return [row, *negatives]
