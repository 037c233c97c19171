"""What the automatic training loop does around an update, for a module that steps its own optimiser."""

import warnings
from typing import Any

import pytorch_lightning as pl
import torch
from torch.optim import Optimizer
from torch.optim.swa_utils import SWALR

from sloth.errors import SlothError, SlothWarning
from sloth.lightning import internals
from sloth.lightning.optim import Schedule, total_steps


class ManualOptimization(pl.Callback):
    """A callback for manual optimisation that clips gradients and steps the schedule and loss terms.

    A module may step its optimiser several times in a batch, or once in several batches. So the schedule
    follows the share of the fit that is done, and not the number of updates.

    Args:
        counts_batches: Whether to make `trainer.global_step` count batches, in place of optimiser steps.
            A run does so, because its limits, curves and checkpoints need steps of a known length.

    Attributes:
        is_mid_update: Whether the last batch ended without an update, so that its gradients are still
            pending. A checkpoint would lose them.
    """

    def __init__(self, counts_batches: bool = False) -> None:
        self.counts_batches = counts_batches
        self.is_mid_update = False
        self._updates = 0
        self._updates_before_batch = 0
        self._hooks: list[Any] = []

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Start counting updates. The hook is torch's, so it also sees steps that bypass Lightning."""
        if module.automatic_optimization:
            return
        self._updates = 0
        self._updates_before_batch = 0
        self._hooks = [optimizer.register_step_post_hook(self._count) for optimizer in trainer.optimizers]
        if trainer.ckpt_path:  # the restored schedule may be a batch behind the restored counters
            self._move_schedulers(trainer, module)

    def on_before_optimizer_step(self, trainer: pl.Trainer, module: Any, optimizer: Optimizer) -> None:
        """Clip the gradients, which Lightning does only in automatic optimisation."""
        if not module.automatic_optimization:
            module.configure_gradient_clipping(optimizer)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        """Move the schedule on, and tell the loss terms if the batch has changed the weights."""
        if module.automatic_optimization:
            return
        if self.counts_batches:
            internals.set_manual_step_count(trainer, internals.batches_done(trainer))
        self.is_mid_update = self._updates == self._updates_before_batch
        self._updates_before_batch = self._updates
        if not self.is_mid_update:
            module.update_terms(_position(trainer))
        self._move_schedulers(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Stop counting, and warn if the module has never stepped an optimiser."""
        if self._hooks and not self._updates:
            warnings.warn(
                f"{type(module).__name__} has automatic_optimization=False, and never stepped its optimiser. "
                "Call self.optimizers().step() in its training_step.",
                SlothWarning,
                stacklevel=1,
            )
        while self._hooks:
            self._hooks.pop().remove()
        self.is_mid_update = False

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Under manual optimisation, check that all processes have equal weights, and step SWA's rate."""
        if module.automatic_optimization:
            return
        if trainer.world_size > 1:
            _check_processes_agree(module)
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, SWALR):
                config.scheduler.step()

    def _count(self, *_: Any) -> None:
        self._updates += 1

    def _move_schedulers(self, trainer: pl.Trainer, module: Any) -> None:
        """Bring the schedulers that sloth made up to date. Any others are the module's to step."""
        position = _position(trainer)
        for config in trainer.lr_scheduler_configs:
            scheduler = config.scheduler
            if isinstance(scheduler, Schedule):
                scheduler.move_to(position)
                continue
            if not module.settings.scheduler or isinstance(scheduler, SWALR):
                continue
            if scheduler.last_epoch > position:
                raise SlothError(
                    f"{type(module).__name__} steps scheduler._target_ more than once in a batch, so the "
                    "schedule would end early. Remove its call of step(): sloth steps the scheduler."
                )
            while self._updates and scheduler.last_epoch < position:
                scheduler.step()


@torch.no_grad()
def _check_processes_agree(module: Any) -> None:
    """Raise `SlothError` if the processes of a fit have different weights. Every process must call this."""
    sums = torch.stack([weight.sum() for weight in module.encoder.parameters()])
    all_sums = module.all_gather(sums)  # [processes, weights]
    if not torch.allclose(all_sums, all_sums[0], rtol=1e-6, atol=1e-6, equal_nan=True):
        raise SlothError(
            f"{type(module).__name__}.training_step has left the processes with different weights. Compute "
            "gradients with self.manual_backward, which averages them, and seed any random choice that "
            "changes them with self.global_step."
        )


def _position(trainer: pl.Trainer) -> int:
    """Return how many of the schedule's steps are done, going by whichever of the fit's limits is nearer."""
    batches = internals.batches_done(trainer)
    shares = []
    if trainer.max_steps > 0:
        shares.append(trainer.global_step / trainer.max_steps)
    if trainer.max_epochs and trainer.max_epochs > 0:
        shares.append(batches / (trainer.max_epochs * trainer.num_training_batches))
    steps = total_steps(trainer)
    if steps == float("inf"):
        return batches
    return round(steps * min(max(shares), 1))
