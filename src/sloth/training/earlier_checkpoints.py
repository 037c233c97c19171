"""Checkpoints of earlier formats, brought up to date as they are loaded."""

from typing import Any

import pytorch_lightning as pl
import torch

from sloth.lightning.internals import loops_after
from sloth.lightning.module import SlothModule
from sloth.lightning.optim import Plateau


def upgrade(checkpoint: dict[str, Any], trainer: pl.Trainer, module: SlothModule, epoch_steps: int) -> None:
    if checkpoint["format"] > 1:
        return
    # Format 1 keeps every part's state in `run`, and has none of Lightning's counters.
    run, states = checkpoint["run"], checkpoint["callbacks"]
    checkpoint["loops"] = loops_after(trainer, run["step"], epoch_steps)
    checkpoint["lr_schedulers"] = [{"last_epoch": run["step"], "factor": run["lr_factor"]}]
    tokens, seconds = run["train_tokens"], run["train_seconds"]
    module.meter.load_state_dict({"tokens": tokens, "seconds": seconds, "logged_at": (tokens, seconds)})
    states["History"] = {"rows": run["history"]}
    states["BestModel"] = {"step": run["best_step"], "scores": run["best_scores"]}
    for callback in trainer.early_stopping_callbacks:
        if isinstance(callback, Plateau) and run["best_overall"] is not None:
            waited = {"wait_count": run["stale_evaluations"], "best_score": torch.tensor(run["best_overall"])}
            states[callback.state_key] = callback.state_dict() | waited
