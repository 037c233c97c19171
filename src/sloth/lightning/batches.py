"""The DataModule's loaders. Packing a batch takes far less than a step, so they need no workers."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from sloth.config.settings import ModuleSettings
from sloth.data.batch import Batch
from sloth.data.examples import Dataset, Examples
from sloth.data.sampling import StepPlan
from sloth.inference.predictor import by_length, pooled_vectors
from sloth.lightning.collating import chunking_for
from sloth.lightning.internals import running_trainer
from sloth.lightning.optim import total_steps
from sloth.models.encoders import Encoder
from sloth.runtime.tokenizer import TokenRow

if TYPE_CHECKING:
    from sloth.lightning.data import SlothDataModule

NEGATIVES = 15  # of a query's own, beside each of its positives
MOST_FEATURE_BYTES = 2**31  # of the host's memory, for each process


class FrozenFeatures:
    """A frozen backbone gives a row the same vectors in every epoch, so they are computed once."""

    def __init__(self, encoder: Encoder, datasets: list[Dataset], rows: list[list[TokenRow]]) -> None:
        self.encoder, self.datasets, self.rows = encoder, datasets, rows
        self._vectors: dict[int, Tensor] = {}  # for each data set, [rows, sequences in a row, hidden]

    def pay_off(self, settings: ModuleSettings, rows_read: float) -> bool:
        """Whether they can stand in for the backbone and save work, if a process reads so many rows."""
        backbone = self.encoder.backbone
        inputs_vary = settings.pairs.swap or any(task.reads_tokens for task in self.encoder.tasks.values())
        sequences = sum(
            len(rows) * len(self._sequences(source, rows[:1])) for source, rows in enumerate(self.rows)
        )
        return (
            self.encoder.frozen
            and not any(parameter.requires_grad for parameter in backbone.parameters())
            and not (inputs_vary or self.encoder.pooling)
            and not settings.reg  # a term's pass must round as the clean one does
            and rows_read >= 2 * sum(map(len, self.rows))
            and 4 * sequences * self.encoder.width <= MOST_FEATURE_BYTES
        )

    def of(self, source: int, examples: list[int]) -> Tensor:
        """[sequences, hidden] for these rows of a data set."""
        if source not in self._vectors:
            # All at once, in batches that no step decides, so that a resumed run gets the very same numbers.
            rows = self.rows[source]
            vectors = pooled_vectors(
                self.encoder, self.datasets[source].task.name, self._sequences(source, rows)
            )
            self._vectors[source] = vectors.unflatten(0, (len(rows), -1))
        return self._vectors[source][examples].flatten(0, 1)

    def _sequences(self, source: int, rows: list[TokenRow]) -> list[TokenRow]:
        return self.encoder.layouts[self.datasets[source].task.name].sequences(rows)


class Feed:
    """The train rows of one fit. An update's rows are drawn once and dealt out to its processes and
    accumulation steps, so any way of splitting a batch gives the same gradient.
    """

    def __init__(
        self, data: "SlothDataModule", datasets: list[Dataset], processes: int = 1, accumulate: int = 1
    ) -> None:
        self.data, self.datasets, self.processes, self.accumulate = data, datasets, processes, accumulate
        self.encoder, self.settings = data.module.encoder, data.module.settings
        self.rows = [self.encoder.tokenize(each.task.name, each.train.texts) for each in datasets]
        self.draws = [self.encoder.tasks[each.task.name].draws(each.train) for each in datasets]
        self.sizes = [len(draws or rows) for draws, rows in zip(self.draws, self.rows, strict=True)]
        self.targets = [
            None
            if each.train.labels is None
            else self.encoder.tasks[each.task.name].targets(each.train.labels)
            for each in datasets
        ]
        self.features = FrozenFeatures(self.encoder, datasets, self.rows)
        self.weighs_draws = data.settings.weigh_by == "draws"

    @property
    def rows_per_step(self) -> int:
        return self.data.batch_size * self.processes * self.accumulate

    @property
    def steps_over_data(self) -> int:
        """Rows that are drawn several times make an epoch no longer."""
        sizes = map(min, self.sizes, map(len, self.rows))
        return sum(ceil(size / self.rows_per_step) for size in sizes)

    def batches(self, epoch: int, numbers: range, steps: float, rank: int) -> Iterator[Batch]:
        """`numbers` are places in an epoch, up to its end. `steps` is the length of the fit."""
        epoch_steps = ceil(numbers.stop / self.accumulate)
        plan = StepPlan(
            self.sizes,
            self.rows_per_step,
            self.data.settings.sampling,
            self.settings.seed,
            epoch_steps,
            steps,
            [dataset.weight for dataset in self.datasets] if self.weighs_draws else None,
        )
        uses_features = self.features.pay_off(self.settings, steps * self.data.batch_size * self.accumulate)
        for number in numbers:
            step, part = divmod(epoch * epoch_steps * self.accumulate + number, self.accumulate)
            yield self._batch(step, *plan[step], part * self.processes + rank, uses_features)

    def _batch(self, step: int, source: int, drawn: np.ndarray, shard: int, uses_features: bool) -> Batch:
        dataset, targets = self.datasets[source], self.targets[source]
        shards = self.accumulate * self.processes
        examples = drawn[shard::shards].tolist()
        share = len(examples) * shards / len(drawn)
        # A shard left with no rows must still take the step: it gets one, with no weight.
        examples = examples or drawn[:1].tolist()

        queries = len(examples) if self.encoder.tasks[dataset.task.name].has_queries else 0
        if draws := self.draws[source]:
            examples = [row for each in examples for row in self._with_negatives(step, *draws[each])]
        taken = dataset.train.take(examples)
        random = np.random.default_rng([self.settings.seed, step, shard, 1])
        rows = [self.rows[source][example] for example in examples]
        if self.settings.pairs.swap and dataset.task.symmetric:
            rows = [row[::-1] if random.random() < 0.5 else row for row in rows]
        if (count := self.settings.train_windows) and not uses_features:
            rows = [self.encoder.tokenizer.stretch(row, count, random) for row in rows]
        task = dataset.task.name
        return self.encoder.pack(
            task,
            rows,
            None if uses_features else chunking_for(self.encoder, self.settings, task, rows, queries),
            targets=None if targets is None else targets[examples],
            vectors=self.features.of(source, examples) if uses_features else None,
            labels=taken.labels or (),
            queries=taken.queries or (),
            dataset=dataset.name,
            split="train",
            examples=examples,
            weight=share,
            loss_weight=1.0 if self.weighs_draws else dataset.weight,
            seed=int(random.integers(2**62)),
        )

    def _with_negatives(self, step: int, row: int, negatives: Sequence[int]) -> list[int]:
        most = NEGATIVES if self.settings.ranking.negatives is None else self.settings.ranking.negatives
        if len(negatives) > most:
            random = np.random.default_rng([self.settings.seed, step, row, 2])
            negatives = [negatives[place] for place in random.choice(len(negatives), most, replace=False)]
        return [row, *negatives]


class TrainBatches:
    """The rest of the epoch that the Trainer is in. With no Trainer, each pass is the next epoch."""

    def __init__(self, data: "SlothDataModule") -> None:
        self.data, self.passes = data, 0

    def __len__(self) -> int:
        return self.data.feed.steps_over_data * self.data.feed.accumulate

    def __iter__(self) -> Iterator[Batch]:
        # A generator, since Lightning opens a loader before it restores its counters.
        feed, trainer = self.data.feed, running_trainer(self.data.module)
        if trainer and trainer.training:
            numbers = range(trainer.fit_loop.batch_idx + 1, int(trainer.num_training_batches))
            epoch = 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]
            yield from feed.batches(epoch, numbers, total_steps(trainer), trainer.global_rank)
        else:
            self.passes += 1
            yield from feed.batches(self.passes - 1, range(len(self)), feed.steps_over_data, rank=0)

    # These tell Lightning that it resumes exactly. The Trainer's counters are all the state that it needs.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class SplitBatches:
    """This process's share of a split: in batches of similar rows, or `in_order`."""

    def __init__(
        self,
        data: "SlothDataModule",
        dataset: Dataset,
        split: str,
        examples: Examples,
        in_order: bool = False,
    ) -> None:
        self.data, self.dataset, self.split, self.examples = data, dataset, split, examples
        self.in_order = in_order

    @cached_property
    def rows(self) -> list[TokenRow]:
        return self.data.module.encoder.tokenize(self.dataset.task.name, self.examples.texts)

    def __len__(self) -> int:
        return len(self._share())

    def __iter__(self) -> Iterator[Batch]:
        name = self.dataset.task.name
        for number, places in self._share():
            taken = self.examples.take(places)
            yield self.data.module.encoder.pack(
                name,
                [self.rows[place] for place in places],
                labels=taken.labels or (),
                queries=taken.queries or (),
                texts=taken.texts if self.data.module.encoder.tasks[name].has_queries else (),
                dataset=self.dataset.name,
                split=self.split,
                examples=places,
                seed=number,
            )

    def _share(self) -> list[tuple[int, list[int]]]:
        trainer = running_trainer(self.data.module)
        rank, processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        if self.in_order:
            own, size = np.array_split(np.arange(len(self.rows)), processes)[rank], self.data.batch_size
            return [(0, own[start : start + size].tolist()) for start in range(0, len(own), size)]
        batches = list(enumerate(by_length(self.data.module.encoder, self.rows)))
        # Scores count each example once, so a process with no batch of its own can repeat the first.
        return batches[rank::processes] or batches[:1]
