"""Estimating how long a run will take on this machine, and fitting its epochs to a time budget."""

import time
from dataclasses import dataclass
from functools import cache
from math import ceil

import numpy as np

from sloth.config.settings import Settings
from sloth.data.splits.folds import FOLDS
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.planning.draft import Draft

# In floating-point operations a second. Small batches leave a GPU mostly idle.
CPU_SPEED = 1e11
GPU_SPEED = 1e13

TRAINING_FACTOR = 2.7  # a training step against a forward pass. It is 3.3 in fp32, and 2.1 in bf16
SECONDS_TO_START = 15.0
SECONDS_PER_FOLD = 2.0
FOLD_TRAIN_SHARE = 0.8  # of the rows
MAX_EPOCHS_FACTOR = 2  # times the usual number of epochs. More would only overfit
STATIC_TABLE_WEIGHTS = 3e5  # stands for a step's fixed cost, spread over its tokens


@dataclass(frozen=True)
class Cost:
    """An estimate of a run's work, from which its duration follows.

    Attributes:
        tokens: The number of tokens in the training rows.
        dev_tokens: The number of tokens in the dev rows.
        weights: The number of weights that each token is multiplied by.
        speed: The machine's operations a second.
        trained_share: The share of `tokens` that an epoch trains on.
    """

    tokens: float
    dev_tokens: float
    weights: float
    speed: float
    trained_share: float = 1.0

    @property
    def reading(self) -> float:
        """The seconds that one forward pass over the training rows takes."""
        return 2 * self.weights * self.tokens / self.speed

    def work(self, folds: int) -> float:
        """Estimate the work of one epoch as tokens times weights, including one epoch of each fold."""
        return self.tokens * self.trained_share * self.weights * (1 + FOLD_TRAIN_SHARE * folds)

    def seconds(self, epochs: float, folds: int = 0) -> float:
        """Estimate the duration of the whole run, with its evaluations and baselines."""
        training = 2 * self.work(folds) / self.speed * TRAINING_FACTOR * epochs
        # Train is read twice more: to initialise the head, and for the baseline of frozen embeddings.
        dev_passes = epochs + 2
        reading = self.reading * (2 + dev_passes * self.dev_tokens / max(self.tokens, 1))
        return SECONDS_TO_START + SECONDS_PER_FOLD * folds + training + reading


def multiplied_weights(architecture: Architecture) -> float:
    """Count the weights that a backbone multiplies each token by, which leaves out its embeddings."""
    if architecture.model_type == STATIC:
        return STATIC_TABLE_WEIGHTS
    return 12 * architecture.num_hidden_layers * architecture.hidden_size**2


@cache
def cpu_speed() -> float:
    """Measure this CPU's operations a second on a matrix product. It takes some hundredths of a second."""
    left = np.ones((512, 384), np.float32)
    right = np.ones((384, 1536), np.float32)
    durations = []
    for _ in range(12):
        started_at = time.perf_counter()
        left @ right
        durations.append(time.perf_counter() - started_at)
    return 2 * left.size * right.shape[1] / min(durations)


def in_words(seconds: float) -> str:
    """Write a rough duration in seconds, minutes or hours, whichever suits it."""
    if seconds < 90:
        return f"{10 * ceil(seconds / 10)} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def fit_to_budget(asked: Settings, draft: Draft, cost: Cost, folds: int) -> None:
    """Set the folds and the epochs of a run so that it takes about as long as its `budget`.

    Spare time goes first to running every fold, which chooses a blend better, and then to more epochs.
    This is only a plan: a fit that runs late shortens its schedule.
    """
    budget = asked.budget_seconds
    if not budget or not cost.tokens:
        return
    if draft.earlier:  # a resumed run keeps its choices, whatever this machine's speed is now
        for key in {"dataset.folds", "trainer.max_epochs"} & draft.earlier.keys():
            draft[key] = draft.earlier[key]
        return
    if asked.trainer.max_epochs or asked.trainer.max_steps:
        return

    usual_epochs = draft["trainer.max_epochs"]
    reason = f"for a budget of {asked.budget}"
    may_add_folds = folds > 0 and asked.dataset.is_users and asked.dataset.folds is None
    if may_add_folds and cost.seconds(usual_epochs, FOLDS) <= budget:
        folds = FOLDS
        draft.set("dataset.folds", folds, reason)

    candidates = range(1, MAX_EPOCHS_FACTOR * usual_epochs + 1)
    epochs = max((count for count in candidates if cost.seconds(count, folds) <= budget), default=0)
    if epochs < usual_epochs:
        epochs += 1  # the clock ends the last one at the right step
    draft.set("trainer.max_epochs", epochs, reason)
