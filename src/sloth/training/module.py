"""The LightningModules. One step serves every model, task and loss term."""

from dataclasses import asdict
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from sloth.data.batch import Batch
from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.losses import Step, Term
from sloth.nn.encoders import CrossEncoder, Encoder, SiameseEncoder
from sloth.settings import Settings
from sloth.training.datamodule import TaskDataModule
from sloth.training.distributed import gather
from sloth.training.optim import make_optimizer, schedule
from sloth.training.state import RunState


class FineTuner(pl.LightningModule):
    encoder_class: ClassVar[type[CrossEncoder | SiameseEncoder]]

    def __init__(self, encoder: Encoder, terms: dict[str, Term], settings: Settings, state: RunState) -> None:
        super().__init__()
        self.encoder = encoder
        self.terms = nn.ModuleDict(terms)
        self.settings, self.state = settings, state
        self.lr = 0.0
        self.scores: dict[str, dict[str, Scores]] = {}  # of the last evaluation, by split and task
        self._terms = terms
        self._outputs: list[list[tuple[list[int], Tensor]]] = []

    @property
    def data(self) -> TaskDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def training_step(self, batch: Batch) -> dict[str, Any]:
        step = Step.run(self.encoder, batch)
        parts = {batch.task: step.task_loss(step.outputs)}
        total = self.settings.task_weight * parts[batch.task]
        for name, term in self._terms.items():
            if term.applies_to(step.task):
                parts[name] = term(step)
                total = total + term.weight * parts[name]
        parts = {"total": total, **parts}
        return {"loss": batch.weight * total, "parts": {name: part.detach() for name, part in parts.items()}}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self.parameters(), self.encoder.backbone, self.settings.optim)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        optim, state, steps = self.settings.optim, self.state, self.data.timetable.steps
        task = self.data.datasets[self.data.plan.sources[state.step]].task.name
        self.lr = optim.task_lr.get(task, optim.lr) * schedule(optim, state.step, steps) * state.lr_factor
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.lr / optim.lr
        optimizer.step(closure=optimizer_closure)
        state.step += 1
        # Here, because the later hooks run after a checkpoint may have been written.
        for term in self._terms.values():
            term.after_update(self.encoder, state.step / steps)

    def on_train_start(self) -> None:
        # On a CPU, a new gradient for the embedding table costs up to a tenth of MiniLM's step.
        self.encoder.backbone.embeddings.adds_rows = self.device.type == "cpu" and not self.encoder.frozen

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        embeddings = self.encoder.backbone.embeddings
        table, kept = embeddings.words.weight, embeddings.words.weight.grad
        optimizer.zero_grad()
        if embeddings.adds_rows:
            table.grad = torch.zeros_like(table) if kept is None else kept.zero_()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip. Lightning's own clipping refuses a fused optimiser under mixed precision."""
        limit = self.settings.trainer.gradient_clip_val
        if not limit:
            return
        if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
            scaler.unscale_(optimizer)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        by_norm = self.settings.trainer.gradient_clip_algorithm == "norm"
        (nn.utils.clip_grad_norm_ if by_norm else nn.utils.clip_grad_value_)(parameters, limit)

    def on_validation_epoch_start(self) -> None:
        self._outputs = [[] for _ in self.data.scored]

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int) -> None:
        task = self.encoder.tasks[batch.task]
        outputs = self.encoder(batch)
        if self.settings.pairs.both_orders and task.spec.symmetric:
            swapped = self.encoder.pack(batch.task, [row[::-1] for row in batch.rows])
            outputs = (outputs + self.encoder(swapped.to(self.device))) / 2
        self._outputs[dataloader_idx].append((list(batch.examples), task.by_row(outputs, batch).cpu()))

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        self.scores = {"dev": {}, "train": {}}
        for scored, own in zip(self.data.scored, self._outputs, strict=True):
            outputs = torch.empty(len(scored.rows), own[0][1].shape[1])
            for examples, values in (piece for process in gather(own) for piece in process):
                outputs[examples] = values
            if not outputs.isfinite().all():
                raise diverged("outputs", self.state)
            task = self.encoder.tasks[scored.task]
            metrics = task.metrics(task.estimate(outputs), scored.examples.labels or [])
            self.scores[scored.split][scored.task] = metrics | {"rows": len(outputs)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # The step alone places the data stream; Lightning's counters would skip into it a second time.
        del checkpoint["loops"]
        checkpoint["run"] = asdict(self.state)


class CrossEncoderModule(FineTuner):
    encoder_class = CrossEncoder


class SbertModule(FineTuner):
    encoder_class = SiameseEncoder


MODULES: dict[str, type[FineTuner]] = {"cross": CrossEncoderModule, "sbert": SbertModule}


def diverged(what: str, state: RunState) -> SlothError:
    kept = f"model/ holds the best model, from step {state.best_step}." if state.best_step else ""
    return SlothError(
        f"Training diverged: non-finite {what} by step {state.step}. Lower optim.lr. "
        f"{kept or 'No model had been evaluated yet, so none is saved.'}"
    )
