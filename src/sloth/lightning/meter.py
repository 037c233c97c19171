"""Mean losses and throughput since they were last logged."""

import time
from collections import defaultdict
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from sloth.errors import SlothError


class Diverged(SlothError):
    @classmethod
    def at(cls, step: int, what: str) -> "Diverged":
        return cls(f"Training diverged: non-finite {what} by step {step}. Lower optim.lr.")


class Meter:
    """Losses stay on the device until they are wanted, so that a step never waits for the GPU."""

    def __init__(self) -> None:
        self.tokens, self.seconds = 0, 0.0  # of the whole fit, without evaluation and checkpoints
        self.logged_at = (0, 0.0)  # those two at the last `read`
        self.losses: dict[str, tuple[float, float]] = {}  # sum and count, over all processes
        self.rate = 0.0
        self._own_losses: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._own_tokens = 0
        self._since: float | None = None

    def start(self) -> None:
        self._since = self._since or time.perf_counter()

    def stop(self) -> None:
        self.seconds += time.perf_counter() - self._since if self._since else 0.0
        self._since = None

    def add(self, losses: dict[str, Tensor], tokens: int, rate: float) -> None:
        for name, loss in losses.items():
            self._own_losses[name].append(loss.detach().float())
        self._own_tokens += tokens
        self.rate = rate

    def settle(self, trainer: pl.Trainer, step: int) -> None:
        """Stop the clock and add up all processes, each of which must call this."""
        if self._own_losses:
            # In fp32 a mean would depend on where checkpoints cut its sum. Apple's GPUs have no fp64.
            exact = torch.float32 if trainer.strategy.root_device.type == "mps" else torch.float64
            rows = []
            for values in (torch.stack(each).to(exact) for each in self._own_losses.values()):
                finite = values.isfinite()
                rows.append(torch.stack([values.where(finite, 0).sum(), finite.sum(), (~finite).sum()]))
            totals = trainer.strategy.reduce(torch.stack(rows), reduce_op="sum").tolist()
            tokens = torch.tensor(self._own_tokens, device=trainer.strategy.root_device)
            self.tokens += int(trainer.strategy.reduce(tokens, reduce_op="sum"))
            for name, (total, count, _) in zip(self._own_losses, totals, strict=True):
                earlier_total, earlier_count = self.losses.get(name, (0.0, 0.0))
                self.losses[name] = earlier_total + total, earlier_count + count
            self._own_losses, self._own_tokens = defaultdict(list), 0
            # In fp16 the scaler skips an update that overflowed and halves its scale. Only a streak is fatal.
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            if any(overflows for *_, overflows in totals) and not (scaler and scaler.get_scale() >= 1):
                raise Diverged.at(step, "loss")
        self.stop()

    def read(self) -> dict[str, float]:
        """What has been settled since the last time, if anything."""
        if not self.losses:
            return {}
        tokens, seconds = self.tokens - self.logged_at[0], self.seconds - self.logged_at[1]
        means = {f"loss/{name}": total / count for name, (total, count) in self.losses.items() if count}
        self.losses, self.logged_at = {}, (self.tokens, self.seconds)
        return {"lr": self.rate, "tokens_per_second": float(round(tokens / max(seconds, 1e-9))), **means}

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
