"""Weights & Biases. Nothing that goes wrong here ends a run."""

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
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.training.callbacks import StepLimits


class Tracker(WandbLogger):
    def __init__(self, run: Any, step_limits: StepLimits) -> None:
        super().__init__(experiment=run)
        self.step_limits, self.has_failed = step_limits, False
        # Online, W&B has a resumed run's history up to its stop, which may be past its checkpoint.
        self.known_step = run.summary.get("step", -1) if run.resumed else -1

    @classmethod
    @contextmanager
    def opened(
        cls, settings: Settings, folder: RunFolder, run_id: str, step_limits: StepLimits
    ) -> Iterator[list[Self]]:
        """One tracker or none. It is always closed, or the process's next run would log into it."""
        if settings.wandb.mode == "disabled" or not folder.is_writer:
            yield []
            return
        with _environment(folder.final_path.resolve() / "wandb", run_id):
            trackers, exit_code = [], 1
            try:
                folder.update(wandb_id=run_id)
                trackers.append(cls(_start(settings, folder.final_path, run_id), step_limits))
            except Exception as error:
                _give_up(error)
            try:
                yield trackers
                for tracker in trackers:
                    tracker.log_results(settings, folder.path)
                exit_code = 0
            finally:
                for tracker in trackers:
                    with tracker._guard():
                        tracker.experiment.finish(exit_code=int(exit_code or tracker.has_failed))

    def log_hyperparams(self, params: Any) -> None:
        """The run has the whole config already."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.log_row({**metrics, **self.step_limits.now()})

    def log_row(self, row: Mapping[str, Any]) -> None:
        """With our own step, since W&B's may never go back and a resumed run does."""
        if not self.has_failed and row["step"] > self.known_step:
            with self._guard():
                super().log_metrics(row)

    def log_results(self, settings: Settings, folder: Path) -> None:
        """The best scores, and for each task its confusion matrix and most confident mistakes."""
        with self._guard():
            import wandb

            from sloth.reports.tracking_tables import tracking_tables

            run = Run.read(folder)
            totals = {name: run.metrics[name] for name in ("train_seconds", "train_tokens", "best_step")}
            self.experiment.summary.update(run.final_scores() | totals)
            if (asked := settings.wandb.log_tables) is not False:
                is_named = not (settings.dataset.is_users or settings.dataset.files)
                is_public = is_named and are_published(run.config["provenance"]["data"])
                tables = tracking_tables(run, with_rows=asked or is_public).items()
                self.experiment.log({name: wandb.Table(columns, rows) for name, (columns, rows) in tables})
            if settings.wandb.log_model:
                artifact = wandb.Artifact(f"model-{self.experiment.id}", type="model")
                artifact.add_dir(str(folder / "model"))
                self.experiment.log_artifact(artifact)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                _give_up(error)
            self.has_failed = True


def _start(settings: Settings, folder: Path, run_id: str) -> Any:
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


def _give_up(error: Exception) -> None:
    log.info(f"W&B failed ({type(error).__name__}: {error}). The run goes on; history.csv has its curves.")
