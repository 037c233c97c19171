"""The curves: losses and throughput every few steps, and scores at each evaluation."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from sloth.data.batch import Batch
from sloth.data.scores import overall
from sloth.data.tables import write_table
from sloth.training.distributed import gather
from sloth.training.module import FineTuner, diverged

HistoryRow = dict[str, float]


class History(pl.Callback):
    """Losses stay on the device between rows, so that a step never waits for the GPU."""

    def __init__(self, module: FineTuner, path: Path, listeners: list[Callable[[HistoryRow], None]]) -> None:
        self.module, self.state, self.path, self.listeners = module, module.state, path, listeners
        self._losses: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._tokens = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        """The time since the last row was not spent on training."""
        self._since = time.perf_counter()

    def on_train_epoch_start(self, *_: Any) -> None:
        self.restart_clock()

    def on_train_batch_end(
        self, trainer: pl.Trainer, _: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        for name, value in outputs["parts"].items():
            self._losses[name].append(value)
        self._tokens += len(batch.tokens.ids)
        if (
            ends_update(self.module, batch_idx)
            and self.state.step % self.module.settings.trainer.log_every_n_steps == 0
        ):
            self.flush()

    def on_validation_start(self, *_: Any) -> None:
        self.flush()

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        row = {}
        for split, by_task in self.module.scores.items():
            row[f"{split}/overall"] = overall(by_task)
            for task, scores in by_task.items():
                known = {
                    name: value for name, value in scores.items() if name != "rows" and value is not None
                }
                row |= {f"{split}/{task}/{name}": value for name, value in known.items()}
        self._add(row)
        self.write()

    def flush(self) -> None:
        """Add a row for the steps since the last one, and stop the run if they went non-finite."""
        if not self._losses:
            return
        own = {name: torch.stack(values).mean().item() for name, values in self._losses.items()}
        processes = gather((own, self._tokens))
        self._losses.clear()
        self._tokens = 0
        losses = {f"loss/{name}": fmean(means[name] for means, _ in processes) for name in own}
        if not all(map(math.isfinite, losses.values())):
            raise diverged("loss", self.state)
        tokens, seconds = sum(tokens for _, tokens in processes), time.perf_counter() - self._since
        self.restart_clock()
        self.state.train_tokens += tokens
        self.state.train_seconds += seconds
        self._add({"lr": self.module.lr, "tokens_per_second": round(tokens / seconds), **losses})

    def write(self) -> None:
        if self.module.trainer.is_global_zero and self.state.history:
            columns = list(dict.fromkeys(name for row in self.state.history for name in row))
            write_table(
                self.path, columns, ([row.get(name) for name in columns] for row in self.state.history)
            )

    def _add(self, values: HistoryRow) -> None:
        epoch = round(self.state.step / self.module.data.timetable.epoch_steps, 4)
        row = {"step": self.state.step, "epoch": epoch, **values}
        self.state.history.append(row)
        for listener in self.listeners:
            listener(row)


def ends_update(module: FineTuner, batch_idx: int) -> bool:
    """False in the middle of gradient accumulation."""
    return (batch_idx + 1) % module.settings.trainer.accumulate_grad_batches == 0
