"""Running totals of a fit's losses, tokens and time."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from sloth.errors import SlothError

GRADIENT_NORM = "/grad_norm"  # its key among the losses, which no task or term can have


class Diverged(SlothError):
    """A loss, an output or a weight has become infinite or NaN."""

    @classmethod
    def at(cls, step: int, what: str) -> "Diverged":
        """Return the error for finding `what`, such as "loss", not finite at this step."""
        return cls(f"Training diverged: non-finite {what} by step {step}. Lower optim.lr.")


class Meter:
    """Accumulates losses and throughput between two logging steps.

    Losses stay on the device until `synchronize`, so that a training step never waits for the GPU.
    Checkpoints store the public attributes under these names.

    Attributes:
        tokens: The tokens that all processes have trained on in this fit.
        seconds: The time spent training, without evaluations and checkpoints.
        logged_at: The values of `tokens` and `seconds` at the last `read`.
        losses: The sum and the count of each loss since the last `read`, over all processes.
        rate: The learning rate of the backbone's top layer in the latest step.
    """

    def __init__(self) -> None:
        self.tokens = 0
        self.seconds = 0.0
        self.logged_at = (0, 0.0)
        self.losses: dict[str, tuple[float, float]] = {}
        self.rate = 0.0
        self._local_losses: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._local_tokens = 0
        self._started_at: float | None = None

    def start(self) -> None:
        """Start the clock, unless it is running."""
        if self._started_at is None:
            self._started_at = time.perf_counter()

    def stop(self) -> None:
        """Stop the clock, if it is running."""
        if self._started_at is not None:
            self.seconds += time.perf_counter() - self._started_at
        self._started_at = None

    def add_losses(self, losses: Mapping[str, Tensor]) -> None:
        """Record a batch's losses, by name."""
        for name, loss in losses.items():
            self._local_losses[name].append(loss.detach().float())

    def add_gradient_norm(self, norm: Tensor) -> None:
        """Record the norm of an update's gradient. It is averaged like a loss."""
        self.add_losses({GRADIENT_NORM: norm})

    def add_tokens(self, count: int) -> None:
        """Record how many tokens a batch had."""
        self._local_tokens += count

    def synchronize(self, trainer: pl.Trainer) -> None:
        """Add up what all processes have recorded, and stop the clock. Every process must call this.

        Raises:
            Diverged: If a loss was not finite.
        """
        if self._local_tokens:
            tokens = torch.tensor(self._local_tokens, device=trainer.strategy.root_device)
            self.tokens += int(trainer.strategy.reduce(tokens, reduce_op="sum"))
            self._local_tokens = 0
        if self._local_losses:
            self._sum_losses(trainer)
        self.stop()

    def _sum_losses(self, trainer: pl.Trainer) -> None:
        # In fp32 a mean would depend on where checkpoints cut its sum. Apple's GPUs have no fp64.
        dtype = torch.float32 if trainer.strategy.root_device.type == "mps" else torch.float64
        local_totals = []
        for losses in self._local_losses.values():
            values = torch.stack(losses).to(dtype)
            is_finite = values.isfinite()
            total = values.where(is_finite, 0).sum()
            local_totals.append(torch.stack([total, is_finite.sum(), (~is_finite).sum()]))
        totals = trainer.strategy.reduce(torch.stack(local_totals), reduce_op="sum").tolist()

        overflows = 0
        for name, (total, count, not_finite) in zip(self._local_losses, totals, strict=True):
            earlier_total, earlier_count = self.losses.get(name, (0.0, 0.0))
            self.losses[name] = (earlier_total + total, earlier_count + count)
            if name != GRADIENT_NORM:
                overflows += not_finite
        self._local_losses.clear()

        # In fp16 the scaler skips an update that overflowed, and halves its scale. Only a streak is fatal.
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        if overflows and not (scaler and scaler.get_scale() >= 1):
            raise Diverged.at(trainer.global_step, "loss")

    def read(self) -> dict[str, float]:
        """Return the values to log for the steps synchronized since the last call, if there were any."""
        if not self.losses:
            return {}
        tokens = self.tokens - self.logged_at[0]
        seconds = self.seconds - self.logged_at[1]
        means = {f"loss/{name}": total / count for name, (total, count) in self.losses.items() if count}
        if f"loss/{GRADIENT_NORM}" in means:
            means["grad_norm"] = means.pop(f"loss/{GRADIENT_NORM}")
        self.losses = {}
        self.logged_at = (self.tokens, self.seconds)
        return {"lr": self.rate, "tokens_per_second": float(round(tokens / max(seconds, 1e-9))), **means}

    def state_dict(self) -> dict[str, Any]:
        """Return the public attributes, for a checkpoint."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore those attributes that a checkpoint has."""
        vars(self).update(state)
