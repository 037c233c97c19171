"""Where a run stands. With the weights and the optimiser, this is all that a resume needs."""

from dataclasses import dataclass, field
from math import ceil
from secrets import token_hex

from sloth.data.scores import Scores
from sloth.settings import TrainerSettings


@dataclass
class RunState:
    """Primitives only, so that a checkpoint loads without running code."""

    step: int = 0
    is_done: bool = False
    best_step: int = 0
    best_overall: float | None = None
    best_scores: dict[str, dict[str, Scores]] = field(default_factory=dict)  # by split, then task
    stale_evaluations: int = 0
    lr_factor: float = 1.0
    train_seconds: float = 0.0
    train_tokens: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    tracking_id: str = field(default_factory=lambda: token_hex(6))


@dataclass(frozen=True)
class Timetable:
    """Lightning's limits and intervals, counted in optimiser updates."""

    epoch_steps: int
    steps: int
    evaluate_every: int

    @classmethod
    def of(cls, trainer: TrainerSettings, steps_over_data: int) -> "Timetable":
        def updates(batches: int | float, whole: int) -> int:
            return ceil(
                batches / trainer.accumulate_grad_batches if isinstance(batches, int) else batches * whole
            )

        epoch = min(updates(trainer.limit_train_batches, steps_over_data), steps_over_data)
        limits = (int(trainer.fast_dev_run), trainer.max_steps, epoch * (trainer.max_epochs or 0))
        every = updates(trainer.val_check_interval, epoch) * trainer.check_val_every_n_epoch
        return cls(epoch, min(filter(None, limits)), every)

    def next_evaluation(self, step: int) -> int:
        return min((step // self.evaluate_every + 1) * self.evaluate_every, self.steps)
