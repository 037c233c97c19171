"""The DataModule for every data set, and for any mix of them."""

from dataclasses import asdict, replace
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, Any, Literal

import pytorch_lightning as pl

from sloth.console import log
from sloth.data.datasets.few_rows import with_class_names
from sloth.data.datasets.from_settings import load_datasets
from sloth.data.datasets.trained_on import TrainedOn, can_stand_for
from sloth.data.datasets.unlabelled import as_unlabelled_text
from sloth.data.examples import Dataset, Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.splits.subsets import sample_rows
from sloth.errors import SlothError, as_argument, options_spelled
from sloth.inference.search.distractors import with_distractors
from sloth.lightning.arguments import dataset_settings
from sloth.lightning.batches import Feed, SplitBatches, TrainBatches
from sloth.lightning.internals import running_trainer
from sloth.runtime.task_spec import TaskSpec

if TYPE_CHECKING:
    from sloth.lightning.module import SlothModule

TRAIN_SLICE = 256  # rows of train that are scored at each evaluation of a fit


class SlothDataModule(pl.LightningDataModule):
    """A named data set, or `train`, `dev`, `test` and `unlabelled` as files, lists or DataFrames.

    Other arguments are `dataset` keys, such as `label` or `limit`. `seed` draws `shots`; the module's seed
    shuffles the rows.
    """

    def __init__(
        self,
        dataset: Any = None,
        *,
        train: Any = None,
        dev: Any = None,
        test: Any = None,
        unlabelled: Any = None,
        batch_size: int = 32,
        objective: Literal["labels", "mlm"] = "labels",
        seed: int = 0,
        **keys: Any,
    ) -> None:
        super().__init__()
        if not (isinstance(batch_size, int) and batch_size > 0) or objective not in ("labels", "mlm"):
            raise SlothError("batch_size is a whole number above 0, and objective is 'labels' or 'mlm'.")
        self.settings, self._in_memory = dataset_settings(dataset, (train, dev, test, unlabelled), keys)
        self.batch_size, self.objective, self.seed = batch_size, objective, seed
        self.dev_limit: int | float = 1.0  # the rows of each dev set that are scored, or their share
        self.allow_zero_length_dataloader_with_multiple_devices = True  # fewer rows to predict than processes
        self.names_classes = False  # whether a fit takes each class's name for one more row of it
        self._module: SlothModule | None = None
        dataset = self.settings.model_dump()  # Lightning saves what the name holds now, and so no rows
        self.save_hyperparameters("dataset", "batch_size", "objective", "seed")

    @cached_property
    @options_spelled(as_argument)
    def loaded(self) -> list[Dataset]:
        return load_datasets(self.settings, self._in_memory, self.seed, self.objective == "labels")

    @cached_property
    def datasets(self) -> list[Dataset]:
        """Without the dev rows that the module, or a model before it, has trained on."""
        return [replace(each, dev=self._unseen(each, "dev", each.dev)) for each in self._given]

    @cached_property
    def _given(self) -> list[Dataset]:
        return [as_unlabelled_text(self.loaded)] if self.objective == "mlm" else self.loaded

    @cached_property
    def _trained_elsewhere(self) -> TrainedOn:
        """A row that this train split has too is the data's own overlap, and the same for every model."""
        known = self._module.trained_on.hashes if self._module else set()
        return TrainedOn(known - TrainedOn.of(self._given).hashes if known else set())

    def _unseen(self, dataset: Dataset, split: str, examples: Examples | None) -> Examples | None:
        rows = self._trained_elsewhere.unseen(examples, dataset.task) if examples else []
        if not examples or len(rows) == len(examples):
            return examples
        kept = examples.take(rows)
        can_score = can_stand_for(len(kept), len(examples)) and make_label_kind(dataset.task).can_score(kept)
        known = f"{len(examples) - len(kept):,} of the {len(examples):,} {split} rows"
        outcome = "only the others are scored" if can_score else f"{split} is not scored"
        log.info(f"{dataset.name}: an earlier model trained on {known}, so {outcome}.")
        return kept if can_score else None

    def _labelled_test(self, dataset: Dataset) -> Examples | None:
        return self._unseen(dataset, "test", dataset.test) if dataset.test and dataset.test.labels else None

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """The first argument of a module."""
        specs = dict.fromkeys(dataset.task for dataset in self._given)
        return [asdict(replace(spec, table_fields=())) for spec in specs]  # which no encoder reads

    def attach(self, module: "SlothModule") -> None:
        """Make batches for this module, with its tokenizer. A Trainer does this by itself."""
        for dataset in self._given:
            _check_can_read(module, dataset.task)
        if module is not self._module:
            for name in ("feed", "datasets", "_trained_elsewhere"):
                vars(self).pop(name, None)
        self._module = module

    @property
    def module(self) -> "SlothModule":
        if self._module is None:
            raise SlothError(
                "Batches need a module's tokenizer. "
                "Give the Trainer datamodule=data, or call data.attach(module)."
            )
        return self._module

    @cached_property
    def feed(self) -> Feed:
        """A fit replaces it with one that has its processes, and the rows that its loss terms have left."""
        return Feed(self, self.to_train_on())

    def to_train_on(self) -> list[Dataset]:
        return list(map(with_class_names, self.datasets)) if self.names_classes else self.datasets

    def train_dataloader(self) -> TrainBatches:
        return TrainBatches(self)

    def val_dataloader(self) -> list[SplitBatches]:
        trainer = running_trainer(self._module) if self._module else None
        loaders = []
        for dataset in self.datasets:
            if dataset.dev is not None:
                limit = self.dev_limit
                count = limit if isinstance(limit, int) else ceil(limit * len(dataset.dev))
                loaders.append(self._to_score(dataset, "dev", sample_rows(dataset.dev, count)))
                if trainer and trainer.state.fn == "fit" and not make_label_kind(dataset.task).has_queries:
                    loaders.append(
                        SplitBatches(self, dataset, "train", sample_rows(dataset.train, TRAIN_SLICE))
                    )
        return loaders

    def test_dataloader(self) -> list[SplitBatches]:
        loaders = []
        for dataset in self.datasets:
            if test := self._labelled_test(dataset):
                loaders.append(self._to_score(dataset, "test", test))
            elif dataset.dev is not None:
                log.info(f"{dataset.name} has no test labels, so its dev set is scored, under dev/.")
                loaders.append(self._to_score(dataset, "dev", dataset.dev))
        return loaders

    def _to_score(self, dataset: Dataset, split: str, examples: Examples) -> SplitBatches:
        return SplitBatches(self, dataset, split, self._as_scored(dataset, examples))

    def scored_datasets(self) -> list[Dataset]:
        return [
            replace(
                each,
                dev=each.dev and self._as_scored(each, each.dev),
                test=(test := self._labelled_test(each)) and self._as_scored(each, test),
            )
            for each in self.datasets
        ]

    def _as_scored(self, dataset: Dataset, examples: Examples) -> Examples:
        """A split, with what its queries are to choose among."""
        size = self.module.settings.ranking.dev_documents
        return with_distractors(dataset, examples, self.module.encoder.name == "cross", size)

    def predict_dataloader(self) -> list[SplitBatches]:
        """The test split of each task, or else its dev split."""
        return [
            SplitBatches(self, dataset, "test" if dataset.test else "dev", examples, in_order=True)
            for dataset in self._given
            if (examples := dataset.test or dataset.dev)
        ]


def _check_can_read(module: "SlothModule", spec: TaskSpec) -> None:
    tasks = module.encoder.tasks
    if spec.name not in tasks:
        problem = f"The data feeds the task {spec.name}, and the module has only {', '.join(tasks)}"
    elif not tasks[spec.name].can_read(spec):
        problem = f"The data's {spec.name} has other labels or texts than the module's"
    else:
        return
    raise SlothError(
        f"{problem}. Build the module from data.tasks, with init_from to start from a saved model."
    )
