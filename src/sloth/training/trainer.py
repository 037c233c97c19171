"""Lightning's Trainer, with the callbacks and loggers that turn a fit into a run folder."""

import logging
import math
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import quote

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger, MLFlowLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from sloth.config.instantiating import instantiate
from sloth.config.settings import Settings
from sloth.console import stderr
from sloth.errors import Interrupted
from sloth.lightning.data import SlothDataModule
from sloth.lightning.meter import Diverged
from sloth.lightning.module import SlothModule
from sloth.lightning.preparation import prepare_fit
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.training.callbacks import BestModel, History, StepLimits
from sloth.training.checkpoints import Checkpoints, SafeCheckpointIO
from sloth.training.clock import OnTime
from sloth.training.hardware import refusals_explained
from sloth.training.progress import EpochLogger, ProgressLines, TerminalBar
from sloth.training.tracking import Tracker

# The other trainer keys are carried out by `StepLimits`, the module or a callback.
PASSED_ON = {
    "max_time",
    "accumulate_grad_batches",
    "num_sanity_val_steps",
    "log_every_n_steps",
    "enable_model_summary",
    "deterministic",
    "detect_anomaly",
    "profiler",
}


class RunTrainer(pl.Trainer):
    """Making and preparing one writes nothing, and refuses any combination that makes no sense."""

    def __init__(self, settings: Settings, hardware: dict[str, Any], folder: RunFolder) -> None:
        self.settings, self.folder = settings, folder
        self.step_limits = StepLimits(settings.trainer)
        self.best_model = BestModel(folder)
        self.checkpoints = Checkpoints(settings, folder, self.step_limits)
        history = History(folder, self.step_limits)
        checkpoints = folder.final_path / "checkpoints"
        callbacks = [
            instantiate(each, f"callbacks.{name}", pl.Callback, dirpath=checkpoints / name)
            for name, each in settings.callbacks.items()
        ]
        logs = folder.final_path.resolve() / "logs"
        # MLflow has retired its file store, which Lightning would choose.
        database = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(logs / 'mlflow.db'))}"
        self.users_loggers = loggers = [
            instantiate(each, f"loggers.{name}", Logger, save_dir=str(logs), tracking_uri=database)  # type: ignore[type-abstract]
            for name, each in settings.loggers.items()
        ]
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if settings.trainer.enable_progress_bar and not has_bar:
            has_bar = stderr.is_terminal
            callbacks.append(TerminalBar() if has_bar else ProgressLines())
        first = OnTime(), self.step_limits, history, EpochLogger(), self.best_model
        with refusals_explained():
            super().__init__(
                **settings.trainer.model_dump(include=PASSED_ON),
                **hardware,
                callbacks=[*first, *callbacks, self.checkpoints],
                logger=[*loggers, history],
                plugins=[SafeCheckpointIO()],
                enable_progress_bar=has_bar,
                default_root_dir=folder.final_path,
            )
        if isinstance(cluster := getattr(self.strategy, "cluster_environment", None), SLURMEnvironment):
            cluster.auto_requeue = False  # it would resume from a checkpoint of its own

    def prepare(self, module: SlothModule, data: SlothDataModule) -> None:
        prepare_fit(self, module, data)
        self.step_limits.apply(self, data)
        self.ckpt_to_resume = self.checkpoints.find_resume_point() if self.settings.resume else None
        is_to_beat = module.encoder.kept or any(task.has_queries for task in module.encoder.tasks.values())
        if is_to_beat and not self.ckpt_to_resume:
            self.num_sanity_val_steps = math.inf

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """The loggers get the curves of a fit in this block, and the results that the block writes."""
        with Tracker.opened(
            self.settings, self.folder, self.checkpoints.tracking_id, self.step_limits
        ) as found:
            self.loggers = [*self.loggers, *found]
            yield
        self.checkpoints.drop_previous()
        if self.folder.is_writer:
            self._log_saved_scores()

    def _log_saved_scores(self) -> None:
        run = Run.read(self.folder.path)
        for logger in self.users_loggers:
            # MLflow lists a run by the last value of each curve, which must be the saved model's.
            last = run.named_scores("dev") if isinstance(logger, MLFlowLogger) else {}
            logger.log_metrics(run.final_scores() | last, step=self.global_step)
            logger.finalize("success")

    def fit_or_resume(self, module: SlothModule, data: SlothDataModule) -> None:
        try:
            self.fit(module, datamodule=data, ckpt_path=self.ckpt_to_resume, weights_only=True)
        except SIGTERMException:  # it came before the first step
            raise Interrupted(signal.SIGTERM) from None
        except Diverged as error:
            raise Diverged(f"{error} {self.best_model.whereabouts()}") from None
        self.best_model.record(self, module)
        # Scoring loads the best model, which can have the room of this one.
        for optimizer in self.optimizers:
            optimizer.state.clear()
        for weights in module.encoder.backbone.parameters():
            weights.grad, weights.data = None, weights.new_empty(0)


@contextmanager
def quietly() -> Iterator[None]:
    """Without Lightning's tips, which are about a Trainer that the user did not write. Puts all back."""
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*|Total length of `list`")  # the second: no dev set
        for package in ("pytorch_lightning", "lightning_fabric"):
            for logger in map(logging.getLogger, (package, f"{package}.utilities.rank_zero")):
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.WARNING)
        if torch.are_deterministic_algorithms_enabled():
            warns = torch.is_deterministic_algorithms_warn_only_enabled()
            undo.callback(torch.use_deterministic_algorithms, True, warn_only=warns)
        else:
            undo.callback(torch.use_deterministic_algorithms, False)
        yield
