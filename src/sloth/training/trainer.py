"""Lightning's Trainer, with the callbacks and loggers that turn a fit into a run folder."""

import logging
import math
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger, MLFlowLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from sloth.config.instantiating import instantiate
from sloth.config.settings import Settings
from sloth.console import log, stderr
from sloth.data.examples import Dataset
from sloth.errors import Interrupted
from sloth.lightning.data import SlothDataModule
from sloth.lightning.manual_optimization import ManualOptimization
from sloth.lightning.meter import Diverged
from sloth.lightning.module import SlothModule
from sloth.lightning.preparation import prepare_fit
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.training.averaging import FinalWeights, check_has_epochs_to_average
from sloth.training.callbacks import BestModel, History, StepLimits
from sloth.training.checkpoints import Checkpoints, SafeCheckpointIO
from sloth.training.clock import time_callbacks
from sloth.training.hardware import refusals_explained
from sloth.training.progress import EpochLogger, ProgressLines, TerminalBar
from sloth.training.tracking import Tracker

# The other trainer keys are carried out by `StepLimits`, the module or a callback.
PASSED_ON = {
    "accumulate_grad_batches",
    "num_sanity_val_steps",
    "log_every_n_steps",
    "enable_model_summary",
    "deterministic",
    "detect_anomaly",
    "benchmark",
    "inference_mode",
    "sync_batchnorm",
    "reload_dataloaders_every_n_epochs",
    "enable_autolog_hparams",
}
PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}
PRINTED_PROFILE_LINES = 30
PROFILE_FILES = "fit-profile*.txt"  # one for each process


class RunTrainer(pl.Trainer):
    """The Trainer of `sloth train`, which saves the best model, the curves and checkpoints in a run folder.

    Building it and calling `prepare` write nothing, so a run that they refuse leaves its folder as it was.

    Args:
        settings: The run's settings.
        hardware: The Trainer's arguments for its devices, strategy and precision.
        folder: The run's folder.

    Raises:
        SlothError: If a user's callback or logger cannot be built, or Lightning refuses the `trainer` keys.
    """

    def __init__(self, settings: Settings, hardware: dict[str, Any], folder: RunFolder) -> None:
        self.settings = settings
        self.folder = folder
        self.logs_path = folder.final_path.resolve() / "logs"
        self.step_limits = StepLimits(settings.trainer)
        self.best_model = BestModel(folder)
        self.checkpoints = Checkpoints(settings, folder, self.step_limits)
        history = History(folder, self.step_limits)
        users_callbacks = _build_callbacks(settings, folder.final_path / "checkpoints")
        self.users_loggers = _build_loggers(settings, self.logs_path)

        with refusals_explained():
            timing = time_callbacks(settings.trainer.max_time)

        callbacks = [
            ManualOptimization(counts_batches=True),
            *timing,
            self.step_limits,
            history,
            EpochLogger(),
            self.best_model,
            *users_callbacks,
            FinalWeights(self.best_model),
        ]
        has_bar = any(isinstance(callback, ProgressBar) for callback in users_callbacks)
        if settings.trainer.enable_progress_bar and not has_bar:
            has_bar = stderr.is_terminal
            callbacks.append(TerminalBar() if has_bar else ProgressLines())

        with refusals_explained():
            super().__init__(
                **settings.trainer.model_dump(include=PASSED_ON),
                **hardware,
                callbacks=[*callbacks, self.checkpoints],
                logger=[*self.users_loggers, history],
                plugins=[SafeCheckpointIO()],
                profiler=_build_profiler(settings, self.logs_path),
                enable_progress_bar=has_bar,
                default_root_dir=folder.final_path,
            )
        cluster = getattr(self.strategy, "cluster_environment", None)
        if isinstance(cluster, SLURMEnvironment):
            cluster.auto_requeue = False  # it would resume from a checkpoint of its own

    def prepare(self, module: SlothModule, data: SlothDataModule) -> None:
        """Set the module, the data and the step limits up, and find the checkpoint to resume from.

        Args:
            module: The module to train.
            data: Its DataModule.

        Raises:
            SlothError: If the settings do not suit the data or each other.
        """
        prepare_fit(self, module, data, self.settings.trainer)
        self.step_limits.apply(self, data)
        check_has_epochs_to_average(self)
        self.ckpt_to_resume = None
        if self.settings.resume:
            self.ckpt_to_resume = self.checkpoints.find_resume_point()

        if _pairs_texts_with_themselves(data.datasets):
            log.info("Every dev row pairs a text with itself, so model/ will hold the last model.")
            self.best_model.keeps_latest = True
            return
        # A model that gives useful answers before training is scored first, and kept if nothing beats it.
        has_ranking = any(task.has_queries for task in module.encoder.tasks.values())
        if (module.encoder.kept or has_ranking) and not self.ckpt_to_resume:
            self.num_sanity_val_steps = math.inf

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """Log to W&B within the block. At its end, send the saved model's scores to every logger."""
        tracking_id = self.checkpoints.tracking_id
        with Tracker.opened(self.settings, self.folder, tracking_id, self.step_limits) as trackers:
            self.loggers = [*self.loggers, *trackers]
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
        """Train the module from the start or from the checkpoint, and then free its weights.

        Args:
            module: The module that `prepare` was given. It cannot be used afterwards.
            data: Its DataModule.

        Raises:
            Diverged: If a loss, an output or a weight is not finite.
            Interrupted: If a signal stops the fit.
        """
        if self.settings.trainer.profiler and self.folder.is_writer:
            for earlier_profile in self.logs_path.glob(PROFILE_FILES):  # Lightning would append to it
                earlier_profile.unlink()
        try:
            self.fit(module, datamodule=data, ckpt_path=self.ckpt_to_resume, weights_only=True)
        except SIGTERMException:  # it came before the first step
            raise Interrupted(signal.SIGTERM) from None
        except Diverged as error:
            raise Diverged(f"{error} {self.best_model.describe_saved()}") from None
        self.best_model.record(self, module)
        if self.settings.trainer.profiler and self.folder.is_writer:
            self._print_profile()

        # Scoring loads the best model, which can have the memory of this one.
        for optimizer in self.optimizers:
            optimizer.state.clear()
        for weights in module.encoder.backbone.parameters():
            weights.grad = None
            weights.data = weights.new_empty(0)

    def _print_profile(self) -> None:
        file = min(self.logs_path.glob(PROFILE_FILES))  # the first process's
        lines = file.read_text(encoding="utf-8").splitlines()
        log.info("\n".join(lines[:PRINTED_PROFILE_LINES]))
        log.info(f"The whole profile is in {file}.")


def _build_callbacks(settings: Settings, checkpoints_path: Path) -> list[pl.Callback]:
    return [
        instantiate(component, f"callbacks.{name}", pl.Callback, dirpath=checkpoints_path / name)
        for name, component in settings.callbacks.items()
    ]


def _build_loggers(settings: Settings, logs_path: Path) -> list[Logger]:
    # MLflow has retired its file store, which Lightning would choose.
    database = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(logs_path / 'mlflow.db'))}"
    return [
        instantiate(component, f"loggers.{name}", Logger, save_dir=str(logs_path), tracking_uri=database)  # type: ignore[type-abstract]
        for name, component in settings.loggers.items()
    ]


def _build_profiler(settings: Settings, logs_path: Path) -> Profiler | None:
    if settings.trainer.profiler is None:
        return None
    return PROFILERS[settings.trainer.profiler](dirpath=logs_path, filename="profile")


def _pairs_texts_with_themselves(datasets: list[Dataset]) -> bool:
    """Whether there are dev rows, and each pairs a text with itself as in SimCSE.

    Any model gets such rows right.
    """
    rows = [row for dataset in datasets if dataset.dev for row in dataset.dev.texts]
    return bool(rows) and all(len(row) == 2 and row[0] == row[1] for row in rows)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide Lightning's tips within the block, since they are about a Trainer that the user did not write.

    Afterwards it restores the loggers' levels, and torch's deterministic mode, which a Trainer may set.
    """
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")  # Lightning's DDP causes it
        warnings.filterwarnings("ignore", "Total length of `list`")  # the run has no dev set
        warnings.filterwarnings(
            "ignore", "SWA is currently only supported every epoch"
        )  # it swaps schedulers
        for package in ("pytorch_lightning", "lightning_fabric"):
            for name in (package, f"{package}.utilities.rank_zero"):
                logger = logging.getLogger(name)
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.WARNING)

        was_deterministic = torch.are_deterministic_algorithms_enabled()
        only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
        undo.callback(torch.use_deterministic_algorithms, was_deterministic, warn_only=only_warned)
        yield
