"""Putting the parts of a run together, and training."""

import signal
import time
from pathlib import Path

from pytorch_lightning.utilities.exceptions import SIGTERMException

from sloth.console import notice
from sloth.data.examples import Dataset
from sloth.data.inspection import brief
from sloth.errors import Interrupted, SlothError, suggest
from sloth.inference.saved import SavedModel
from sloth.losses.term import Term, make_terms
from sloth.nn.encoders import Encoder
from sloth.runs.folder import RunFolder
from sloth.settings import Settings
from sloth.training.assembly import build_encoder
from sloth.training.checkpoints import PREVIOUS, Checkpoints, find_resume_point
from sloth.training.datamodule import TaskDataModule
from sloth.training.history import History
from sloth.training.memory import reuse_freed_memory
from sloth.training.module import MODULES
from sloth.training.progress import ProgressBar
from sloth.training.results import write_results
from sloth.training.selection import Selection
from sloth.training.state import RunState
from sloth.training.tracking import Tracker
from sloth.training.trainer import describe_hardware, make_trainer


class Session:
    """Building one writes nothing, and refuses any combination that makes no sense."""

    def __init__(self, settings: Settings, datasets: list[Dataset], folder: RunFolder) -> None:
        self.settings, self.folder = settings, folder
        terms = make_terms({"reg": settings.reg, "aux": settings.aux})
        module_class = MODULES[settings.model.name]
        encoder = build_encoder(module_class.encoder_class, settings, datasets)
        self.datasets = datasets
        self.trainer = make_trainer(settings, skips_parameters=len(encoder.tasks) > 1)
        with self.trainer.precision_plugin.forward_context():  # a teacher can cost more than the training
            for term in terms.values():
                datasets = term.setup(encoder, datasets)
        _check_tasks(settings, encoder, terms)

        self.checkpoint: Path | None = None
        self.state = RunState()
        if settings.resume:
            self.checkpoint, self.state = find_resume_point(
                folder.path / "checkpoints", tidy=folder.is_writer
            )
        self.module = module_class(encoder, terms, settings, self.state)
        started = time.perf_counter()
        self.data = TaskDataModule(datasets, encoder, settings, self.state, self.trainer.world_size)
        self.state.train_seconds += time.perf_counter() - started  # tokenising is part of batching

    def run(self) -> None:
        reuse_freed_memory()
        self._introduce()
        tracker = Tracker(self.settings, self.folder.path, self.state.tracking_id, self.folder.is_writer)
        try:
            if not self.state.is_done:
                self._fit(tracker)
            if self.folder.is_writer:
                self._record_progress()
                write_results(self.folder, self.datasets, str(self.trainer.strategy.root_device))
                (self.folder.path / "checkpoints" / PREVIOUS).unlink(missing_ok=True)
                tracker.log_results()
            tracker.finish(succeeded=True)
        finally:
            tracker.finish(succeeded=False)

    def _fit(self, tracker: Tracker) -> None:
        module, path = self.module, self.folder.path
        bar = ProgressBar(module)
        history = History(module, path / "history.csv", [bar.show, tracker.log])
        callbacks = [
            history,
            bar,
            Selection(module, self._save_best),
            Checkpoints(module, history, path / "checkpoints"),
        ]
        self.trainer.callbacks[:0] = callbacks  # type: ignore[attr-defined]
        try:
            self.trainer.fit(module, self.data, ckpt_path=self.checkpoint, weights_only=True)
        except SIGTERMException:  # it came before the first step
            raise Interrupted(signal.SIGTERM) from None
        except SlothError:
            history.write()
            raise
        # Scoring loads the best model, which can have the room of the gradients and moments.
        for optimizer in self.trainer.optimizers:
            optimizer.zero_grad()
            optimizer.state.clear()

    def _save_best(self) -> None:
        settings = self.settings
        path = self.folder.path / "model"
        SavedModel.of(self.module.encoder, path, settings.backbone.name, settings.pairs.both_orders).write()
        self._record_progress()

    def _record_progress(self) -> None:
        state = self.state
        self.folder.update(
            **state.best_scores,
            overall=state.best_overall,
            best_step=state.best_step,
            steps=state.step,
            train_seconds=round(state.train_seconds, 3),
            train_tokens=state.train_tokens,
            hardware=describe_hardware(self.trainer),
        )

    def _introduce(self) -> None:
        settings, encoder = self.settings, self.module.encoder
        for dataset, rows in zip(self.data.datasets, self.data.rows, strict=True):
            lengths = [encoder.longest_sequence(row) for row in rows]
            notice("\n".join(brief(dataset, lengths, encoder.tokenizer.max_length)))
        hardware = describe_hardware(self.trainer)
        notice(
            f"Training {settings.model.name} on {settings.backbone.name}: "
            f"{self.data.timetable.steps:,} steps at lr {settings.optim.lr:g} "
            f"on {hardware['processes']} x {hardware['device']}, {hardware['precision']}."
        )


def _check_tasks(settings: Settings, encoder: Encoder, terms: dict[str, Term]) -> None:
    for name in settings.optim.task_lr.keys() - encoder.tasks.keys():
        raise SlothError(f"optim.task_lr.{name}: this run has no such task. {suggest(name, encoder.tasks)}")
    for name in terms.keys() & {"total", *encoder.tasks}:
        raise SlothError(f"A loss term cannot be named {name}: history.csv has a loss of that name already.")
    pairs = settings.pairs
    if (pairs.swap or pairs.both_orders) and not any(task.spec.symmetric for task in encoder.tasks.values()):
        raise SlothError(
            "pairs.swap and pairs.both_orders need pairs whose order does not matter, and this run has none. "
            "For your own file, say so with dataset.symmetric=true."
        )
    for name, task in encoder.tasks.items():
        if not settings.task_weight and not any(terms[aux].applies_to(task) for aux in settings.aux):
            raise SlothError(
                f"With task_weight=0 and no aux loss for it, nothing would teach the task {name}."
            )
