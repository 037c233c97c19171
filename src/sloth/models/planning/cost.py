"""How long a run will take, by its tokens, its backbone and this machine, and fitting that to a budget."""

import time
from dataclasses import dataclass
from functools import cache
from math import ceil

import numpy as np

from sloth.config.settings import Settings
from sloth.data.splits.folds import FOLDS
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.planning.draft import Draft

CPU_SPEED, GPU_SPEED = 1e11, 1e13  # operations a second. Small batches leave a GPU mostly idle
TRAINING = 2.7  # what a pass costs with its gradients and the update: 3.3 in fp32, and 2.1 in bf16
SECONDS_TO_START, SECONDS_FOR_A_FOLD = 15.0, 2.0
MOST_EPOCHS = 2  # times the usual number. More would only overfit
IN_A_FOLD = 0.8  # the share of the rows that it trains on


@dataclass(frozen=True)
class Cost:
    tokens: float  # of train
    dev_tokens: float
    weights: float  # that each token is multiplied by
    speed: float
    trained_share: float = 1.0  # of the tokens, in an epoch

    @property
    def reading(self) -> float:
        """Seconds for one pass over train."""
        return 2 * self.weights * self.tokens / self.speed

    def work(self, folds: int) -> float:
        """Tokens times weights in an epoch, and in one of each fold."""
        return self.tokens * self.trained_share * self.weights * (1 + IN_A_FOLD * folds)

    def seconds(self, epochs: float, folds: int = 0) -> float:
        """With two passes more: for the head's start, and for the baseline of frozen embeddings."""
        fit = 2 * self.work(folds) / self.speed * TRAINING * epochs
        others = self.reading * (2 + (epochs + 2) * self.dev_tokens / max(self.tokens, 1))
        return SECONDS_TO_START + SECONDS_FOR_A_FOLD * folds + fit + others


def weights_of(architecture: Architecture) -> float:
    if architecture.model_type == STATIC:  # with a step's fixed cost, spread over its tokens
        return 3e5
    return 12 * architecture.num_hidden_layers * architecture.hidden_size**2


@cache
def cpu_speed() -> float:
    """Measured, in some hundredths of a second."""
    left, right, times = np.ones((512, 384), np.float32), np.ones((384, 1536), np.float32), []
    for _ in range(12):
        began = time.perf_counter()
        left @ right
        times.append(time.perf_counter() - began)
    return 2 * left.size * right.shape[1] / min(times)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{10 * ceil(seconds / 10)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def fit_to_budget(asked: Settings, draft: Draft, cost: Cost, folds: int) -> None:
    """Time that is left goes to every fold, which chooses a blend better, and then to more epochs.

    The clock has the last word: a fit shortens its schedule if it runs late.
    """
    if not (budget := asked.budget_seconds) or not cost.tokens:
        return
    if draft.earlier:  # whatever this machine's speed is now
        for key in {"dataset.folds", "trainer.max_epochs"} & draft.earlier.keys():
            draft[key] = draft.earlier[key]
        return
    if asked.trainer.max_epochs or asked.trainer.max_steps:
        return
    usual, reason = draft["trainer.max_epochs"], f"for a budget of {asked.budget}"
    if (
        folds
        and asked.dataset.is_users
        and asked.dataset.folds is None
        and cost.seconds(usual, FOLDS) <= budget
    ):
        draft.set("dataset.folds", folds := FOLDS, reason)
    fitting = (
        epochs for epochs in range(1, MOST_EPOCHS * usual + 1) if cost.seconds(epochs, folds) <= budget
    )
    # One more than fits, if that is no more than usual: the clock then ends it at the right step.
    epochs = max(fitting, default=0)
    draft.set("trainer.max_epochs", epochs + (epochs < usual), reason)
