"""Keeping the model with the best dev score in the run's folder."""

from typing import Any

import pytorch_lightning as pl

from sloth.console import log
from sloth.data.scores import Scores, overall
from sloth.lightning.module import SlothModule
from sloth.lightning.scoring import SplitScores
from sloth.runs.folder import RunFolder
from sloth.training.hardware import describe_hardware


class BestModel(pl.Callback):
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.step = 0
        self.scores: SplitScores = {}
        self.untouched: dict[str, Scores] = {}  # on dev, where the starting point was scored

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """No later: a callback that averages weights puts the scored ones away in this hook."""
        module.score_answers()
        if not module.scores:  # after a sanity check of a few batches
            return
        if trainer.sanity_checking:
            self.untouched = module.scores["dev"]
        if not self.scores or overall(module.scores["dev"]) > overall(self.scores["dev"]):
            self.step, self.scores = trainer.global_step, module.scores
            if trainer.is_global_zero:
                module.as_saved(self.folder.path / "model").write()
            self.record(trainer, module)

    def record(self, trainer: pl.Trainer, module: SlothModule) -> None:
        splits = self.scores | {"untouched": self.untouched}
        self.folder.update(
            **{split: _brief(scores) for split, scores in splits.items() if scores},
            **{"overall": overall(self.scores["dev"])} if self.scores else {},
            best_step=self.step,
            steps=trainer.global_step,
            train_seconds=round(module.meter.seconds, 3),
            train_tokens=module.meter.tokens,
            hardware=describe_hardware(trainer),
        )

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not self.scores:  # there is no dev set to choose by
            self.step = trainer.global_step
            module.as_saved(self.folder.path / "model").write()
        elif self.step == 0:
            log.info(
                "No evaluation beat the starting point on dev, so model/ holds that. Try a lower optim.lr."
            )

    def whereabouts(self) -> str:
        if self.scores:
            return f"model/ holds the best model, from step {self.step}."
        return "No model had been evaluated yet, so none is saved."

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "scores": self.scores, "untouched": self.untouched}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.scores = state["step"], state["scores"]
        self.untouched = state.get("untouched", {})


def _brief(by_task: dict[str, Scores]) -> dict[str, Scores]:
    return {task: {k: v for k, v in scores.items() if k != "by_query"} for task, scores in by_task.items()}
