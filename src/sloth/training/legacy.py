"""Resuming from a checkpoint of the first release.

This belongs with `sloth.config.legacy`, and is here because it needs the Trainer and the module.
"""

from typing import Any

import pytorch_lightning as pl
import torch

from sloth.lightning.internals import loops_after
from sloth.lightning.module import SlothModule
from sloth.lightning.optim import Plateau


def upgrade_checkpoint(
    checkpoint: dict[str, Any], trainer: pl.Trainer, module: SlothModule, epoch_steps: int
) -> None:
    """Bring a run's checkpoint up to date in place, before Lightning restores its callbacks and loops.

    Format 1 keeps every part's state under `run`, and has none of Lightning's counters.

    Args:
        checkpoint: The checkpoint, of any format.
        trainer: The Trainer that resumes from it.
        module: The module that is trained, whose throughput meter is restored here.
        epoch_steps: The number of updates in an epoch.
    """
    if checkpoint["format"] > 1:
        return
    run = checkpoint["run"]
    checkpoint["loops"] = loops_after(trainer, run["step"], epoch_steps)
    checkpoint["lr_schedulers"] = [{"last_epoch": run["step"], "factor": run["lr_factor"]}]

    tokens = run["train_tokens"]
    seconds = run["train_seconds"]
    module.meter.load_state_dict({"tokens": tokens, "seconds": seconds, "logged_at": (tokens, seconds)})

    states = checkpoint["callbacks"]
    states["History"] = {"rows": run["history"]}
    states["BestModel"] = {"step": run["best_step"], "scores": run["best_scores"]}
    for callback in trainer.early_stopping_callbacks:
        if isinstance(callback, Plateau) and run["best_overall"] is not None:
            waited = {"wait_count": run["stale_evaluations"], "best_score": torch.tensor(run["best_overall"])}
            states[callback.state_key] = callback.state_dict() | waited
