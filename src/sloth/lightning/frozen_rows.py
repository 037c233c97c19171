"""Deciding whether a fit caches the output of its frozen layers, and for which rows."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import pytorch_lightning as pl
import torch
from torch import Tensor

from sloth.config.settings import TrainerSettings
from sloth.data.examples import Dataset
from sloth.lightning.base import BaseModule
from sloth.lightning.data import SlothDataModule
from sloth.lightning.modes import eval_mode
from sloth.lightning.sampler import DEFAULT_NEGATIVES
from sloth.models.encoders import Encoder
from sloth.models.frozen_cache import FrozenCache, product_dtype
from sloth.models.heads import PrototypeHead
from sloth.models.torch_network import pooled_vectors
from sloth.runtime.tokenizer import Joined, TokenRow

Limits = pl.Trainer | TrainerSettings  # both have `max_epochs`, `max_steps` and the other limits of a fit


def cache_frozen_layers(
    trainer: pl.Trainer, module: BaseModule, data: SlothDataModule, datasets: list[Dataset], limits: Limits
) -> None:
    """Give a module's encoder a cache of its frozen layers, if that saves work, and fill it.

    A second call reads only the rows that are new.

    Args:
        trainer: The Trainer that will fit.
        module: The module to train, on its device.
        data: Its DataModule.
        datasets: The data to train on.
        limits: What says how long the fit is.
    """
    settings = module.settings
    encoder = module.encoder
    passes = _passes_per_process(trainer, data, datasets, limits)
    if not settings.caches_frozen_layers or passes < 1:
        return
    if encoder.frozen_cache is None:
        dtype = _training_dtype(trainer, encoder)
        encoder.frozen_cache = encoder.make_frozen_cache(settings.backbone.top_layers or 0, dtype)
    cache = encoder.frozen_cache
    if cache is None:
        return

    for dataset in datasets:
        if passes * _share_drawn(module, dataset) < 1:
            continue
        rows = encoder.tokenize(dataset.task.name, dataset.train.texts)
        if settings.pairs.swap and dataset.task.symmetric and passes >= 2:
            rows += [row[::-1] for row in rows]
        if settings.train_windows and not cache.is_pooled:
            # A longer row is cropped at random, so no step would read the same tokens as another.
            rows = [row for row in rows if encoder.tokenizer.window_count(row) <= settings.train_windows]
        cache.add(_packed_sequences(encoder, dataset.task.name, rows))

    reads_whole_dev = isinstance(limits.limit_val_batches, float) and limits.limit_val_batches == 1
    for dataset in data.scored_datasets() if reads_whole_dev else []:
        if dataset.dev:
            name = dataset.task.name
            rows = encoder.tokenize(name, dataset.dev.texts)
            cache.add(_packed_sequences(encoder, name, encoder.layouts[name].orders(rows)))


def cache_of_untuned_vectors(trainer: pl.Trainer, module: BaseModule) -> FrozenCache | None:
    """Make a cache for the vectors that new prototypes start from, or return None if they need none.

    A run's baseline of frozen embeddings and its folds read the same rows with the same weights, and so find
    them there.

    Args:
        trainer: The Trainer that will fit.
        module: The module to train, on its device and with its backbone as it was loaded.
    """
    encoder = module.encoder
    has_new_prototypes = any(isinstance(encoder.head(task), PrototypeHead) for task in module.new_heads)
    if not has_new_prototypes or module.settings.caches_frozen_layers:
        return None
    return encoder.make_frozen_cache(0, _training_dtype(trainer, encoder))


def untuned_vectors(
    encoder: Encoder, task: str, rows: Sequence[TokenRow], cache: FrozenCache | None
) -> Tensor:
    """Encode rows in evaluation mode, by way of a cache if there is one.

    Args:
        encoder: The network, before it is trained.
        task: The rows' task.
        rows: The tokenized rows.
        cache: The result of `cache_of_untuned_vectors`, which gains the rows. None uses the encoder's own.

    Returns:
        [rows, width], on the host.
    """
    own_cache = encoder.frozen_cache
    with eval_mode(encoder):
        if cache is None:
            with nullcontext() if own_cache is None else own_cache.autocast():
                return pooled_vectors(encoder, task, rows)

        cache.add(_packed_sequences(encoder, task, rows))
        encoder.frozen_cache = cache
        try:
            with cache.autocast():
                return pooled_vectors(encoder, task, rows)
        finally:
            encoder.frozen_cache = own_cache


def _training_dtype(trainer: pl.Trainer, encoder: Encoder) -> torch.dtype:
    with trainer.precision_plugin.forward_context():
        return product_dtype(encoder.device)


def _passes_per_process(
    trainer: pl.Trainer, data: SlothDataModule, datasets: list[Dataset], limits: Limits
) -> float:
    """Estimate how many times one process will read each train row. Filling the cache takes one pass."""
    if limits.fast_dev_run or limits.overfit_batches:  # type: ignore[union-attr]
        return 0
    batches = max(sum(len(dataset.train) for dataset in datasets), 1) / data.batch_size

    share_per_epoch = 1 / trainer.world_size
    if isinstance(limits.limit_train_batches, float):
        share_per_epoch *= limits.limit_train_batches
    else:
        share_per_epoch = min(share_per_epoch, limits.limit_train_batches / batches)

    # To a Trainer, -1 means that there is no limit.
    passes = math.inf
    if limits.max_epochs and limits.max_epochs > 0:
        passes = limits.max_epochs * share_per_epoch
    if limits.max_steps and limits.max_steps > 0:
        passes = min(passes, limits.max_steps * trainer.accumulate_grad_batches / batches)
    return passes


def _share_drawn(module: BaseModule, dataset: Dataset) -> float:
    """Estimate the share of a data set's rows that an epoch reads. A ranking samples its negatives."""
    task = module.encoder.tasks[dataset.task.name]
    if not task.has_queries:
        return 1
    limit = module.settings.ranking.negatives
    if limit is None:
        limit = DEFAULT_NEGATIVES
    rows_drawn = sum(1 + min(len(negatives), limit) for _, negatives in task.draws(dataset.train) or [])
    return min(rows_drawn / len(dataset.train), 1)


def _packed_sequences(encoder: Encoder, task: str, rows: Sequence[TokenRow]) -> list[Joined]:
    """List the sequences that `Encoder.pack` gives the backbone for these rows."""
    sequences = encoder.layouts[task].sequences(rows)
    if encoder.has_windows:
        sequences, _ = encoder.tokenizer.windows(sequences)
    return [encoder.tokenizer.join(sequence) for sequence in sequences]
