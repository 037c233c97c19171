"""Bringing a module and its data together before a fit. Neither of them needs to know the other."""

import warnings
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sloth.config.settings import DatasetSettings
from sloth.data.examples import Dataset, Examples
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError, SlothWarning
from sloth.lightning import internals
from sloth.lightning.base import BaseModule
from sloth.lightning.data import SlothDataModule
from sloth.lightning.frozen_rows import Limits, cache_frozen_layers, cache_of_untuned_vectors, untuned_vectors
from sloth.lightning.loaders import EvalLoader, TrainLoader
from sloth.lightning.meter import Meter
from sloth.models.encoders import Encoder
from sloth.models.frozen_cache import FrozenCache
from sloth.models.heads import DenseHead, PrototypeHead
from sloth.models.tasks import ClassTask
from sloth.models.tasks.classification import Classification
from sloth.models.tasks.weighting import class_memberships, normalized_weights
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


class DataConnector(pl.Callback):
    """Gives the Trainer's `SlothDataModule` the module's collator, and prepares both for a fit."""

    def setup(self, trainer: pl.Trainer, module: Any, stage: str) -> None:
        """Connect the DataModule to the module at the start of any stage."""
        if trainer.precision not in PRECISIONS:
            raise SlothError(
                f"sloth keeps its weights in fp32: use a mixed precision, not {trainer.precision}."
            )
        data = trainer.datamodule  # type: ignore[attr-defined]
        # A Trainer may have been given a DataModule's loaders, without the DataModule itself.
        for loader in internals.given_loaders(trainer, stage):
            if isinstance(loader, TrainLoader | EvalLoader):
                loader.data.trainer = trainer
            if isinstance(loader, TrainLoader) and not isinstance(data, SlothDataModule):
                data = loader.data

        if isinstance(data, SlothDataModule):
            data.connect(module.collator, module.trained_on)
        else:
            data = None
        if stage == "fit" and not module.is_prepared:
            prepare_fit(trainer, module, data)
        module.is_prepared = False

    def teardown(self, trainer: pl.Trainer, module: Any, stage: str) -> None:
        """Let go of the frozen layers' cached outputs, which only a fit reads."""
        module.encoder.frozen_cache = None


def prepare_fit(
    trainer: pl.Trainer, module: BaseModule, data: SlothDataModule | None, limits: Limits | None = None
) -> None:
    """Adapt a module to its training data, set its loss terms up, and tokenize the data.

    `Trainer.fit` does this by itself. Call it earlier to learn the length of an epoch before the fit begins.

    Args:
        trainer: The Trainer that will fit.
        module: The module to train.
        data: Its DataModule, or None if the rows come from a user's own DataLoader.
        limits: The `trainer` keys that say how long the fit is, if the Trainer has not been given them yet.

    Raises:
        SlothError: If a setting or a loss term does not suit the data.
    """
    device = trainer.strategy.root_device
    trainer.strategy.accelerator.setup_device(device)  # type: ignore[union-attr]
    module.to(device).train()
    encoder = module.encoder
    _check_training_loop(trainer, module, data)

    limits = limits or trainer
    module.meter = Meter()
    encoder.frozen_cache = None

    datasets = []
    starting_datasets = []
    vector_cache = None
    if data:
        datasets = data.to_train_on()
        starting_datasets = data.to_start_from()
        _balance_classes(encoder, starting_datasets, data.settings)
        vector_cache = cache_of_untuned_vectors(trainer, module)
        if module.settings.backbone.rows_in_use:
            encoder.backbone.train_only_rows(_token_ids_in(encoder, datasets))
        module.meter.start()  # running the frozen layers counts as training time
        cache_frozen_layers(trainer, module, data, datasets, limits)
        module.meter.stop()
    while module.new_heads:
        _initialize_head(encoder, module.new_heads.pop(), starting_datasets, vector_cache)

    given_datasets = datasets
    datasets = module.setup_losses(trainer, datasets)
    module.trainable_names = {name for name, weight in encoder.named_parameters() if weight.requires_grad}
    if any(dataset.unlabelled for dataset in datasets):
        message = "This fit does not use the unlabelled rows. Add aux=distill or objective=mlm."
        warnings.warn(message, SlothWarning, stacklevel=1)
    module.trained_on.hashes |= TrainedOn.of(datasets).hashes

    # A step gives no gradient to the other tasks' heads, nor a frozen ranker's to the scale of its cosine.
    if len(encoder.tasks) > 1 or encoder.frozen or not module.automatic_optimization:
        internals.allow_unused_parameters(trainer)

    if data:
        module.meter.start()  # tokenizing counts as training time
        if datasets is not given_datasets:  # a teacher may have labelled more rows
            cache_frozen_layers(trainer, module, data, datasets, limits)
        data.start_fit(datasets, trainer.world_size, trainer.accumulate_grad_batches)
        module.meter.stop()
    module.is_prepared = True


def _check_training_loop(trainer: pl.Trainer, module: BaseModule, data: SlothDataModule | None) -> None:
    """Refuse the settings that a subclass's way of training, or joint sampling, would ignore."""
    name = type(module).__name__
    is_manual = not module.automatic_optimization
    if is_manual and trainer.accumulate_grad_batches != 1:
        raise SlothError(
            f"trainer.accumulate_grad_batches needs automatic optimisation, which {name} turns off. "
            "Leave it out, and step the optimiser after every few batches in your training_step."
        )
    scheduler = module.settings.scheduler
    if is_manual and scheduler and scheduler.resolve("scheduler") is ReduceLROnPlateau:
        raise SlothError(
            f"scheduler._target_: ReduceLROnPlateau needs automatic optimisation, which {name} turns off. "
            "Use optim.halve_after instead."
        )
    is_joint = data is not None and data.settings.sampling == "joint"
    if module.settings.optim.task_lr and (is_manual or is_joint):
        raise SlothError(
            "optim.task_lr needs each update to be of one task, which it is not with manual optimisation "
            "or dataset.sampling=joint. Weigh the tasks with dataset.weights instead."
        )
    # `runs_own_forward` means that a user's subclass overrides `forward` to compute the task's outputs.
    if module.runs_own_forward and any(task.has_queries for task in module.encoder.tasks.values()):
        raise SlothError(
            f"A ranking's loss compares the rows of a batch, and so would not run {name}.forward. "
            "Override forward_pass or pool instead."
        )


def _balance_classes(encoder: Encoder, datasets: list[Dataset], settings: DatasetSettings) -> None:
    """Weigh or oversample rare classes, as `dataset.class_weights` and `dataset.oversample` ask."""
    tasks = [task for task in encoder.tasks.values() if isinstance(task, ClassTask) and task.spec.classes]
    single_label_tasks = [task for task in tasks if isinstance(task, Classification)]
    if settings.class_weights and not tasks:
        raise SlothError("dataset.class_weights=true needs a task with classes, and this run has none.")
    if settings.oversample and not single_label_tasks:
        raise SlothError(
            "dataset.oversample=true needs a task with one class to a row, and this run has none."
        )
    if (settings.class_weights or settings.oversample) and any(task.criterion for task in tasks):
        raise SlothError(
            "dataset.class_weights and dataset.oversample are for sloth's loss, not loss._target_."
        )

    if settings.class_weights:
        for task in tasks:
            task.balance(_train_labels(datasets, task.spec.name))
    if settings.oversample:
        for task in single_label_tasks:
            task.oversample(_train_labels(datasets, task.spec.name))


@torch.no_grad()
def _initialize_head(encoder: Encoder, name: str, datasets: list[Dataset], cache: FrozenCache | None) -> None:
    """Start a new head from the train rows: prototypes at their classes' means, or biases at the prior."""
    head = encoder.head(name)
    task = encoder.tasks[name]
    labels = _train_labels(datasets, name)
    if not labels:
        return
    splits = [dataset.train for dataset in datasets if dataset.task.name == name]

    if isinstance(head, PrototypeHead):
        # The start of a long text is enough for a mean.
        rows = [encoder.tokenizer.cut(row) for row in encoder.tokenize(name, _train_texts(datasets, name))]
        vectors = untuned_vectors(encoder, name, rows, cache)
        one_hot = head.task.one_hot(task.targets(labels))
        memberships = torch.cat([class_memberships(head.task, split) for split in splits])
        device = encoder.device
        head.start_from(vectors.to(device), one_hot.to(device), memberships.to(device))
        encoder.kept.append(name)
    elif isinstance(head, DenseHead) and not head.known_classes:
        prior = task.prior(labels, _all_row_weights(splits))
        if prior is not None:
            head.output.bias.copy_(prior)


def _all_row_weights(splits: list[Examples]) -> torch.Tensor:
    """Join the row weights of some splits. A split without any has a weight of 1 for each row."""
    parts = []
    for split in splits:
        weights = normalized_weights(split)
        if weights is None:
            weights = np.ones(len(split))
        parts.append(weights)
    return torch.from_numpy(np.concatenate(parts)).float()


def _token_ids_in(encoder: Encoder, datasets: list[Dataset]) -> torch.Tensor:
    """Return the id of every token that training will meet."""
    is_used = np.zeros(encoder.backbone.words.num_embeddings, dtype=bool)
    for dataset in datasets:
        for split in filter(None, (dataset.train, dataset.unlabelled)):
            for row in encoder.tokenize(dataset.task.name, split.texts):
                is_used[np.concatenate([*row, encoder.tokenizer.join(row).ids])] = True
    return torch.from_numpy(is_used.nonzero()[0])


def _train_texts(datasets: list[Dataset], task: str) -> list[Texts]:
    return [row for dataset in datasets if dataset.task.name == task for row in dataset.train.texts]


def _train_labels(datasets: list[Dataset], task: str) -> list[Label]:
    splits = [dataset.train for dataset in datasets if dataset.task.name == task]
    return [label for split in splits for label in split.labels or []]
