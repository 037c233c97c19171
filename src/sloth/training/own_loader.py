"""Running a DataLoader from a user's DataModule, so that it repeats and resumes as sloth's loader does."""

from collections.abc import Iterator, Sized
from itertools import islice
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from sloth.errors import SlothError
from sloth.lightning.data import SlothDataModule
from sloth.models.randomness import seeded


def adopt_train_loader(trainer: pl.Trainer, data: SlothDataModule) -> int:
    """Make a DataModule's own `train_dataloader` resumable, if it has one.

    Args:
        trainer: The Trainer that will fit.
        data: The DataModule, prepared for the fit.

    Returns:
        The number of batches that each process reads in an epoch.

    Raises:
        SlothError: If the loader has no length, which a run needs for its schedule.
    """
    loader: Any = data.train_dataloader()
    is_torch_loader = isinstance(loader, DataLoader)
    is_stream = is_torch_loader and isinstance(loader.dataset, IterableDataset)
    if isinstance(loader, dict | list) or not isinstance(loader.dataset if is_stream else loader, Sized):
        raise SlothError(
            f"{type(data).__name__}.train_dataloader must return one loader that has a length. To choose "
            "each step's rows, override choose_rows. For a batch of every task, use dataset.sampling=joint."
        )
    if not is_torch_loader:
        return len(loader)
    resumable = ResumableLoader(trainer, data)
    data.train_dataloader = lambda: resumable  # type: ignore[method-assign, assignment, return-value]
    return len(resumable)


class ResumableLoader:
    """Yields the rest of the current epoch from a user's DataLoader, which is made anew for each epoch.

    Its shuffle is seeded by the epoch. All processes therefore draw the same batches, and share them out.

    Args:
        trainer: The Trainer that will fit.
        data: The DataModule whose `train_dataloader` returns the DataLoader.
    """

    def __init__(self, trainer: pl.Trainer, data: SlothDataModule) -> None:
        self.trainer = trainer
        self.make_loader: Any = data.train_dataloader
        self.name = f"{type(data).__name__}.train_dataloader"
        self.seed = data.seed

        loader: Any = self.make_loader()
        self.batch_count = len(loader)
        self.is_sharded = isinstance(loader.sampler, DistributedSampler)
        self.shards = 1 if self.is_sharded else trainer.world_size

    def __len__(self) -> int:
        return self.batch_count // self.shards

    def __iter__(self) -> Iterator[Any]:
        trainer = self.trainer
        epoch = 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]
        first = (trainer.fit_loop.batch_idx + 1) * self.shards + trainer.global_rank % self.shards
        yield from islice(self._seeded_batches(epoch), first, None, self.shards)

    def _seeded_batches(self, epoch: int) -> Iterator[Any]:
        seeds = np.random.default_rng([self.seed, epoch])
        with seeded(int(seeds.integers(2**62))):
            loader = self.make_loader()
            if self.is_sharded:
                loader.sampler.set_epoch(epoch)
            batches = iter(loader)
        if len(loader) != self.batch_count:
            raise SlothError(
                f"{self.name} had {self.batch_count:,} batches and now has {len(loader):,}, but a run's "
                "epochs must be of one length. For a curriculum, override choose_rows instead."
            )
        for _ in range(self.batch_count):
            with seeded(int(seeds.integers(2**62))):
                batch = next(batches)
            yield batch

    def state_dict(self) -> dict[str, Any]:
        """Tell Lightning that this loader resumes exactly. The Trainer's counters are all that it needs."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Do nothing, as there is no state to restore."""
