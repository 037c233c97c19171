"""After each evaluation: keep the best model, halve the rate on a plateau, and know when to stop."""

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl

from sloth.console import notice
from sloth.data.scores import overall
from sloth.training.module import FineTuner


class Selection(pl.Callback):
    def __init__(self, module: FineTuner, save_best: Callable[[], None]) -> None:
        self.module, self.save_best = module, save_best

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        state, optim, scores = self.module.state, self.module.settings.optim, self.module.scores
        score = overall(scores["dev"])
        if state.best_overall is None or score > state.best_overall:
            state.best_overall, state.best_step, state.best_scores = score, state.step, scores
            state.stale_evaluations = 0
            if trainer.is_global_zero:
                self.save_best()
        else:
            state.stale_evaluations += 1
            if state.stale_evaluations == optim.stop_after:
                notice(f"No gain on dev in {optim.stop_after} evaluations: stopping early.")
                trainer.should_stop = True
            elif optim.halve_after and state.stale_evaluations % optim.halve_after == 0:
                notice(f"No gain on dev in {optim.halve_after} evaluations: halving the learning rate.")
                state.lr_factor /= 2
        trainer.should_stop = state.is_done = (
            trainer.should_stop or state.step >= self.module.data.timetable.steps
        )
