"""Logging a run to Weights & Biases. A failure here is reported, and never ends the run."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from pytorch_lightning.loggers import WandbLogger

from sloth.config.keys import flatten
from sloth.config.settings import Settings
from sloth.console import log
from sloth.data.datasets.catalog import are_published
from sloth.reports.dashboard import STOPPED_SCORE
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.training.callbacks import StepLimits
from sloth.training.pruning import Paused, score_when_stopped

KILLED = 255  # the exit code for which W&B shows a run as "killed", rather than finished or failed


class Tracker(WandbLogger):
    """Lightning's W&B logger, with sloth's steps and result tables. It gives up after its first failure.

    Args:
        run: The W&B run to log to.
        step_limits: The callback that knows the current step and epoch.
    """

    def __init__(self, run: Any, step_limits: StepLimits) -> None:
        super().__init__(experiment=run)
        self.step_limits = step_limits
        self.has_failed = False
        # Online, W&B has a resumed run's history up to its stop, which may be past its checkpoint.
        self.last_uploaded_step = -1
        if run.resumed:
            self.last_uploaded_step = run.summary.get("step", -1)
            if run.summary.get(STOPPED_SCORE) is not None:
                del run.summary[STOPPED_SCORE]

    @classmethod
    @contextmanager
    def opened(
        cls, settings: Settings, folder: RunFolder, run_id: str, step_limits: StepLimits
    ) -> Iterator[list[Self]]:
        """Start a W&B run for the block. At its end, log the results and finish the run.

        The run is finished after an error too, or the process's next run would log into it.

        Args:
            settings: The run's settings.
            folder: The run's folder, in which W&B keeps its files.
            run_id: The run's id in W&B.
            step_limits: The callback that knows the current step and epoch.

        Yields:
            A list of one tracker. It is empty if W&B is off or has failed, or if another process writes.
        """
        if settings.wandb.mode == "disabled" or not folder.is_writer:
            yield []
            return
        with _environment(folder.final_path.resolve() / "wandb", run_id):
            try:
                folder.update(wandb_id=run_id)
                tracker = cls(_start_run(settings, folder.final_path, run_id), step_limits)
            except Exception as error:
                _report_failure(error)
                tracker = None
            if tracker is None:
                yield []
                return

            exit_code = 1
            try:
                yield [tracker]
                tracker.log_results(settings, folder.path)
                if not tracker.has_failed:
                    exit_code = 0
            except Paused:
                tracker.log_stop(folder)
                exit_code = KILLED
                raise
            finally:
                with tracker._catching_failures():
                    tracker.experiment.finish(exit_code=exit_code)

    def log_hyperparams(self, params: Any) -> None:
        """Do nothing, because the W&B run has the whole config already."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log values at the current step and epoch."""
        self.log_row({**metrics, **self.step_limits.now()})

    def log_row(self, row: Mapping[str, Any]) -> None:
        """Log a row of metrics to W&B, unless its step has been uploaded already.

        W&B's step can never go back, and a resumed run's does.
        """
        if not self.has_failed and row["step"] > self.last_uploaded_step:
            with self._catching_failures():
                super().log_metrics(row)

    def log_stop(self, folder: RunFolder) -> None:
        """Tag the run as stopped by `prune`, and log its score at that time. Resuming it takes both back.

        Args:
            folder: The folder of the stopped run.
        """
        with self._catching_failures():
            self.experiment.summary[STOPPED_SCORE] = score_when_stopped(folder.metrics)
            self.experiment.tags = (*self.experiment.tags, "stopped")

    def log_results(self, settings: Settings, folder: Path) -> None:
        """Log the final scores and, as the settings say, each task's tables and the model.

        Args:
            settings: The run's settings.
            folder: The folder of the finished run.
        """
        with self._catching_failures():
            import wandb

            from sloth.reports.tracking_tables import tracking_tables

            run = Run.read(folder)
            totals = {name: run.metrics[name] for name in ("train_seconds", "train_tokens", "best_step")}
            self.experiment.summary.update(run.final_scores() | totals)

            log_tables = settings.wandb.log_tables
            if log_tables is not False:  # with None, tables show the texts of public data only
                is_named = not (settings.dataset.is_users or settings.dataset.files)
                is_public = is_named and are_published(run.config["provenance"]["data"])
                tables = tracking_tables(run, with_rows=log_tables or is_public).items()
                self.experiment.log({name: wandb.Table(columns, rows) for name, (columns, rows) in tables})
            if settings.wandb.log_model:
                artifact = wandb.Artifact(f"model-{self.experiment.id}", type="model")
                artifact.add_dir(str(folder / "model"))
                self.experiment.log_artifact(artifact)

    @contextmanager
    def _catching_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                _report_failure(error)
            self.has_failed = True


def _start_run(settings: Settings, folder: Path, run_id: str) -> Any:
    import wandb

    mode = settings.wandb.mode
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        log.info("W&B has no API key, so this run is logged offline. Run `wandb login`, then `wandb sync`.")
        mode = "offline"
    # A resumed run logs its history again. A killed run's own file may lack the end, or break `wandb sync`.
    for superseded in folder.glob(f"wandb/offline-run-*-{run_id}"):
        shutil.rmtree(superseded)
    run = wandb.init(
        **settings.wandb.model_dump(include={"project", "entity", "group"}),
        name=settings.wandb.name or folder.resolve().name,
        tags=[*settings.wandb.tags, settings.model.name, settings.dataset.name],
        config=flatten(settings.as_dict()),
        dir=folder,
        id=run_id,
        mode=mode,
        resume="allow" if mode == "online" else None,
        reinit="create_new",
        settings=wandb.Settings(console="off", save_code=False),
    )
    run.define_metric("*", step_metric="step")
    if mode == "online":
        log.info(f"W&B: {run.url}")
    return run


@contextmanager
def _environment(folder: Path, run_id: str) -> Iterator[None]:
    """Set the options that W&B reads only from environment variables, unless the user has set them."""
    wanted = {
        "WANDB_SILENT": "true",
        # Or it would stage dev texts and weights in the home folder.
        "WANDB_DATA_DIR": str(folder / f"data-run-{run_id}"),
        "WANDB_CACHE_DIR": str(folder / f"cache-run-{run_id}"),
    }
    with ExitStack() as undo:
        for name in wanted.keys() - os.environ.keys():
            os.environ[name] = wanted[name]
            undo.callback(os.environ.pop, name, None)
        yield


def _report_failure(error: Exception) -> None:
    log.info(f"W&B failed ({type(error).__name__}: {error}). The run goes on; history.csv has its curves.")
