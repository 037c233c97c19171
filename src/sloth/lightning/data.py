"""The DataModule for a user's own data, for any named data set, and for any mix of them."""

from dataclasses import asdict, replace
from functools import cached_property
from math import ceil
from typing import Any, ClassVar, Literal

import numpy as np
import pytorch_lightning as pl

from sloth.console import log
from sloth.data.datasets.catalog import download_named
from sloth.data.datasets.few_rows import with_class_names
from sloth.data.datasets.from_settings import load_datasets
from sloth.data.datasets.unlabelled import as_unlabelled_text
from sloth.data.examples import Dataset, Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.splits.subsets import sample_rows
from sloth.data.splits.trained_on import TrainedOn, can_stand_for
from sloth.data.withheld import WithheldRows
from sloth.errors import SlothError, as_argument, options_spelled
from sloth.inference.search.distractors import with_distractors
from sloth.lightning.arguments import dataset_settings
from sloth.lightning.collating import Collator
from sloth.lightning.internals import running_trainer
from sloth.lightning.loaders import EvalLoader, TrainLoader
from sloth.lightning.sampler import TrainBatchSampler

TRAIN_SAMPLE_ROWS = 256  # of train, scored at each evaluation of a fit to show overfitting


class SlothDataModule(pl.LightningDataModule):
    """Serves your own files, lists or DataFrames, a named data set, or a mix of data sets.

    It is also the base of `SSTDataModule` and the other data sets of the papers.

    Example:
        >>> data = SlothDataModule(train="tickets.csv", label="queue", batch_size=16)
        >>> module = CrossEncoderModule(data.tasks, backbone="minilm")
        >>> pl.Trainer(max_epochs=3).fit(module, datamodule=data)

    Attributes:
        settings: The `dataset` keys, checked and with every default filled in.
        dev_limit: How many rows of each dev set are scored during a fit, or as a float their share.
        withheld: With `one_fit`, the train rows that a run keeps out of its fit until it has scored them.
    """

    presets: ClassVar[
        tuple[str, ...]
    ] = ()  # those in conf/dataset/ that a subclass serves, its default first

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
        collator: Collator | None = None,
        **keys: Any,
    ) -> None:
        """Check the arguments. No data is read until it is needed.

        Args:
            dataset: A preset of conf/dataset/, such as "sts" or "multitask", or a dict of `dataset` keys.
                Anything else is taken as `train`.
            train: The rows to train on: a file, a DataFrame, or a list of tuples or dicts.
            dev: The rows to validate on, in the same forms. By default they are held out of `train`.
            test: The rows to test or predict, with or without labels.
            unlabelled: Further rows without labels, for `aux="distill"` or `objective="mlm"`.
            batch_size: The rows in a training batch, for each process.
            objective: "labels", or "mlm" for masked-language modelling on the data's texts.
            seed: The seed that draws `shots`. The module's own seed shuffles the rows.
            collator: A module's `collator`, to iterate over the loaders yourself. A Trainer supplies it.
            **keys: Any other `dataset` key, such as `text`, `label` or `limit`.

        Raises:
            SlothError: If an argument is unknown or invalid.
        """
        super().__init__()
        if not (isinstance(batch_size, int) and batch_size > 0) or objective not in ("labels", "mlm"):
            raise SlothError("batch_size is a whole number above 0, and objective is 'labels' or 'mlm'.")
        if self.presets:
            dataset = self._own_preset(dataset, has_rows=any(rows is not None for rows in (train, dev, test)))
        self.settings, self._in_memory = dataset_settings(dataset, train, dev, test, unlabelled, keys)
        self.batch_size = batch_size
        self.objective = objective
        self.seed = seed
        self.dev_limit: int | float = 1.0
        self.withheld: WithheldRows | None = None
        self.allow_zero_length_dataloader_with_multiple_devices = True  # fewer rows to predict than processes

        self._collator = collator
        self._trained_on = TrainedOn()
        self._loaded: list[Dataset] | None = None
        self._sampler: TrainBatchSampler | None = None
        self._adds_class_names = False

        dataset = self.settings.model_dump()  # Lightning saves what this variable holds now, and so no rows
        self.save_hyperparameters("dataset", "batch_size", "objective", "seed")

    def _own_preset(self, dataset: Any, has_rows: bool) -> Any:
        """Return the data set that a subclass such as `SSTDataModule` serves, and refuse any other."""
        is_preset = isinstance(dataset, str) and dataset in self.presets
        if has_rows or not (dataset is None or is_preset or isinstance(dataset, dict)):
            raise SlothError(
                f"{type(self).__name__} serves only {' and '.join(self.presets)}. "
                "For other data, use SlothDataModule."
            )
        if isinstance(dataset, dict) and "name" in dataset:  # complete settings, from a run or a checkpoint
            return dataset
        if isinstance(dataset, dict):
            raise SlothError(f"Give {type(self).__name__} its keys as keyword arguments, such as limit=100.")
        return dataset or self.presets[0]

    # Lightning's hooks

    def prepare_data(self) -> None:
        """Download the named data sets that are not on disk. Lightning calls this once on each machine."""
        if self._loaded is not None:
            return
        for name in self.settings.weights:
            if name not in self.settings.files:
                download_named(name)

    def setup(self, stage: str | None = None) -> None:
        """Read and split the data, unless that has been done. Lightning calls this in every process.

        Args:
            stage: "fit", "validate", "test" or "predict". Every stage reads all splits.
        """
        if self._loaded is None:
            with options_spelled(as_argument):
                needs_labels = self.objective == "labels"
                self._loaded = load_datasets(self.settings, self._in_memory, self.seed, needs_labels)

    def train_dataloader(self) -> TrainLoader:
        """Return one loader for all data sets. A batch is from one of them, or is a dict of all tasks."""
        return TrainLoader(self)

    def val_dataloader(self) -> list[EvalLoader]:
        """Return a loader for each dev set, and during a fit also one for a sample of its train split."""
        trainer = running_trainer(self)
        is_fitting = trainer is not None and trainer.state.fn == "fit"
        loaders = []
        for dataset in self.datasets:
            if dataset.dev is None:
                continue
            row_count = self.dev_limit
            if isinstance(row_count, float):
                row_count = ceil(row_count * len(dataset.dev))
            loaders.append(self._scoring_loader(dataset, "dev", sample_rows(dataset.dev, row_count)))
            if is_fitting and not make_label_kind(dataset.task).has_queries:
                sample = sample_rows(dataset.train, TRAIN_SAMPLE_ROWS)
                loaders.append(EvalLoader(self, dataset, "train", sample))
        return loaders

    def test_dataloader(self) -> list[EvalLoader]:
        """Return a loader for each labelled test split, or else for that data set's dev split."""
        loaders = []
        for dataset in self.datasets:
            test = self._labelled_test(dataset)
            if test:
                loaders.append(self._scoring_loader(dataset, "test", test))
            elif dataset.dev is not None:
                log.info(f"{dataset.name} has no test labels, so its dev set is scored, under dev/.")
                loaders.append(self._scoring_loader(dataset, "dev", dataset.dev))
        return loaders

    def predict_dataloader(self) -> list[EvalLoader]:
        """Return a loader for each test split, or else for that data set's dev split, in the rows' order."""
        loaders = []
        for dataset in self._complete_datasets:
            if dataset.test:
                loaders.append(EvalLoader(self, dataset, "test", dataset.test, in_order=True))
            elif dataset.dev:
                loaders.append(EvalLoader(self, dataset, "dev", dataset.dev, in_order=True))
        return loaders

    # The data

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """A description of each task, to pass to a module as its first argument. It reads the data."""
        specs = dict.fromkeys(dataset.task for dataset in self._complete_datasets)
        # No encoder reads the categories and numbers, or depends on how a column is parsed.
        return [asdict(replace(spec, table_fields=(), typed_fields=())) for spec in specs]

    @cached_property
    def datasets(self) -> list[Dataset]:
        """The data sets, without the dev rows that the module or a model before it has trained on."""
        return [
            replace(dataset, dev=self._unseen(dataset, "dev", dataset.dev))
            for dataset in self._complete_datasets
        ]

    def use_datasets(self, datasets: list[Dataset], adds_class_names: bool = False) -> None:
        """Serve data sets that have been read and split already, in place of reading them in `setup`.

        Args:
            datasets: The data sets. Give them before any other use of the DataModule.
            adds_class_names: Whether each class's name is trained on as one more row of that class.
        """
        self._loaded = datasets
        self._adds_class_names = adds_class_names

    def to_train_on(self) -> list[Dataset]:
        """Return the data sets to train on, before a loss such as distillation adds or removes rows."""
        if self._adds_class_names:
            return [with_class_names(dataset) for dataset in self.datasets]
        return self.datasets

    def to_start_from(self) -> list[Dataset]:
        """Return the data sets whose labels may shape the model before its first step."""
        datasets = self.to_train_on()
        if self.withheld is None:
            return datasets
        (dataset,) = datasets
        return [replace(dataset, train=dataset.train.without(self.withheld.rows))]

    def scored_datasets(self) -> list[Dataset]:
        """Return the data sets with their dev and labelled test splits as they are scored."""
        scored = []
        for dataset in self.datasets:
            dev = dataset.dev
            if dev:
                dev = self._with_distractors(dataset, dev)
            test = self._labelled_test(dataset)
            if test:
                test = self._with_distractors(dataset, test)
            scored.append(replace(dataset, dev=dev, test=test))
        return scored

    @cached_property
    def _complete_datasets(self) -> list[Dataset]:
        """The data sets with all their rows, or only their texts for masked-language modelling."""
        if self._loaded is None:
            self.setup("fit")
        assert self._loaded is not None, "setup must call super().setup or use_datasets"
        if self.objective == "mlm":
            return [as_unlabelled_text(self._loaded)]
        return self._loaded

    def _scoring_loader(self, dataset: Dataset, split: str, examples: Examples) -> EvalLoader:
        return EvalLoader(self, dataset, split, self._with_distractors(dataset, examples))

    def _with_distractors(self, dataset: Dataset, examples: Examples) -> Examples:
        """Add the documents that a ranking's queries choose among. Any other split stays as it is."""
        settings = self.collator.settings
        is_reranker = not settings.model.is_siamese
        return with_distractors(dataset, examples, is_reranker, settings.ranking.dev_documents)

    # Rows that an earlier model trained on are never scored

    @cached_property
    def _trained_elsewhere(self) -> TrainedOn:
        """The rows that the module has trained on before, apart from those in this data's train splits.

        A dev row that this train split has too is the data's own overlap, and the same for every model.
        """
        if not self._trained_on.hashes:
            return TrainedOn()
        return TrainedOn(self._trained_on.hashes - TrainedOn.of(self._complete_datasets).hashes)

    def _unseen(self, dataset: Dataset, split: str, examples: Examples | None) -> Examples | None:
        """Return the rows that no earlier model trained on, or None if too few are left to score."""
        if not examples:
            return examples
        indices = self._trained_elsewhere.unseen(examples, dataset.task)
        if len(indices) == len(examples):
            return examples

        unseen = examples.take(indices)
        seen = f"{len(examples) - len(unseen):,} of the {len(examples):,} {split} rows"
        if can_stand_for(len(unseen), len(examples)) and make_label_kind(dataset.task).can_score(unseen):
            log.info(f"{dataset.name}: an earlier model trained on {seen}, so only the others are scored.")
            return unseen
        log.info(f"{dataset.name}: an earlier model trained on {seen}, so {split} is not scored.")
        return None

    def _labelled_test(self, dataset: Dataset) -> Examples | None:
        if dataset.test and dataset.test.labels:
            return self._unseen(dataset, "test", dataset.test)
        return None

    # Making batches

    @property
    def collator(self) -> Collator:
        """The collator that makes the batches. It raises `SlothError` if there is none yet."""
        if self._collator is None:
            raise SlothError(
                "Batches need a module's tokenizer. Give the Trainer datamodule=data, "
                "or call data.connect(module.collator)."
            )
        return self._collator

    def connect(self, collator: Collator, trained_on: TrainedOn | None = None) -> None:
        """Use a module's collator to make the batches from now on. A Trainer does this by itself.

        Args:
            collator: The module's `collator`. One that was given for the same module before is kept.
            trained_on: The module's `trained_on`, whose rows are then left out of dev and test.

        Raises:
            SlothError: If the module's tasks are not this data's.
        """
        for dataset in self._complete_datasets:
            collator.check_can_read(dataset.task)
        if self._collator is None or self._collator.encoder is not collator.encoder:
            self._collator = collator
            self._sampler = None
        if trained_on is not None and trained_on is not self._trained_on:
            self._trained_on = trained_on
            for cached in ("datasets", "_trained_elsewhere"):
                vars(self).pop(cached, None)

    def choose_rows(
        self, dataset: Dataset, rows: np.ndarray, progress: float, random: np.random.Generator
    ) -> np.ndarray:
        """Choose the train rows of one update. Override it for a curriculum, or any sampling of your own.

        If the choice depends only on the arguments, a fit resumes exactly and all processes agree.

        Args:
            dataset: The data set whose turn it is.
            rows: The indices in `dataset.train` of the rows that shuffling has drawn.
            progress: The share of the fit's updates that have been made, from 0 to 1.
            random: A generator that is seeded for this update.

        Returns:
            The indices of the rows to train on. By default, `rows`.
        """
        return rows

    @property
    def sampler(self) -> TrainBatchSampler:
        """The source of the training batches. Outside a fit, it is that of a single process."""
        if self._sampler is None:
            self._sampler = TrainBatchSampler(
                self.to_train_on(), self.collator, self.settings, self.batch_size, self.choose_rows
            )
        return self._sampler

    def start_fit(self, datasets: list[Dataset], processes: int, accumulate: int) -> None:
        """Tokenize the rows of a fit, and draw its batches from them.

        Args:
            datasets: The result of `to_train_on`, as the module's loss terms have left it.
            processes: The number of processes that train together.
            accumulate: The number of batches whose gradients each process accumulates for an update.
        """
        self._sampler = TrainBatchSampler(
            datasets,
            self.collator,
            self.settings,
            self.batch_size,
            self.choose_rows,
            processes,
            accumulate,
            self.withheld,
        )
