"""Weights & Biases. Nothing that goes wrong here ends a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sloth.console import notice
from sloth.runs.reading import Run, flatten
from sloth.settings import Settings


class Tracker:
    def __init__(self, settings: Settings, folder: Path, run_id: str, enabled: bool) -> None:
        self.settings, self.folder = settings.wandb, folder
        self.run: Any = None
        if enabled and settings.wandb.mode != "disabled":
            with self._guard():
                self.run = self._start(flatten(settings.as_dict()), run_id)

    def log(self, row: dict[str, float]) -> None:
        if self.run:
            with self._guard():
                self.run.log(dict(row))

    def log_results(self) -> None:
        """The best scores, and for each task its confusion matrix and most confident mistakes."""
        if not self.run:
            return
        with self._guard():
            import wandb

            from sloth.analysis.tracking_tables import tracking_tables

            run = Run.read(self.folder)
            best = {
                f"best/{task}/{name}": value for task in run.tasks for name, value in run.scores(task).items()
            }
            totals = {name: run.metrics[name] for name in ("train_seconds", "train_tokens", "best_step")}
            self.run.summary.update(best | totals | {"best/overall": run.metrics["overall"]})
            if self.settings.log_tables:
                tables = tracking_tables(run)
                self.run.log(
                    {
                        name: wandb.Table(columns=columns, data=rows)
                        for name, (columns, rows) in tables.items()
                    }
                )
            if self.settings.log_model:
                artifact = wandb.Artifact(f"model-{self.run.id}", type="model")
                artifact.add_dir(str(self.folder / "model"))
                self.run.log_artifact(artifact)

    def finish(self, *, succeeded: bool) -> None:
        """Must be called, or the next run in this process would log into this one."""
        if self.run:
            with self._guard():
                self.run.finish(exit_code=0 if succeeded else 1)
            self.run = None

    def _start(self, config: dict[str, Any], run_id: str) -> Any:
        os.environ.setdefault("WANDB_SILENT", "true")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # offline must mean offline
        import wandb

        mode = self.settings.mode
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            notice("W&B has no API key, so this run is logged offline. Run `wandb login`, then `wandb sync`.")
            mode = "offline"
        run = wandb.init(
            **self.settings.model_dump(include={"project", "entity", "group"}),
            name=self.settings.name or self.folder.resolve().name,
            tags=[*self.settings.tags, config["model.name"], config["dataset.name"]],
            config=config,
            dir=self.folder,
            id=run_id,
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(console="off", save_code=False),
        )
        # Our own step, since W&B's may never go back and a resumed run does.
        run.define_metric("*", step_metric="step")
        if mode == "online":
            notice(f"W&B: {run.url}")
        return run

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            notice(
                f"W&B failed ({type(error).__name__}: {error}). The run goes on; history.csv has its curves."
            )
            run, self.run = self.run, None
            if run:
                with self._guard():
                    run.finish(exit_code=1)
