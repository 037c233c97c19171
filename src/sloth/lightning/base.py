"""What a module does besides training: it reads, scores, predicts and saves."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from sloth.config.settings import ModuleSettings
from sloth.data.batch import Batch
from sloth.data.datasets.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.lightning import assembly, scoring
from sloth.lightning.collating import check_batch, collate, with_targets
from sloth.lightning.meter import Diverged
from sloth.models.encoders import Encoder
from sloth.models.store.saved import SavedModel
from sloth.models.store.starting import blueprint_of
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.labels import for_python

CHECKPOINT_FORMAT = 2


class BaseModule(pl.LightningModule):
    encoder: Encoder
    settings: ModuleSettings
    trained_on: TrainedOn

    def __init__(self) -> None:
        super().__init__()
        self.scores: scoring.SplitScores = {}  # of the last evaluation
        self.calibration: dict[str, Calibration] = {}  # fitted on the last dev set
        self._answers: list[scoring.Answers] = []
        self._is_scored = False
        self._logged: list[str] = []

    def collate(self, rows: Sequence[Any], task: str | None = None) -> Batch:
        """The `collate_fn` for a DataLoader of (text, label), (first, second, label), dicts or bare texts."""
        return collate(self.encoder, self.settings, rows, task)

    def forward(self, batch: Batch) -> Tensor:
        """[rows, outputs]: logits, or a score on the scale 0 to 5. Two classes share one logit."""
        check_batch(encoder := self.encoder, batch)
        if self.training or not (layout := encoder.layouts[batch.task]).both_orders:
            return encoder(batch)
        both = encoder.pack(batch.task, layout.orders(batch.rows))
        return layout.mean_over_orders(encoder(both.to(encoder.device)))

    # Saving

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder for `sloth.load`."""
        saved = self.as_saved(Path(folder).expanduser())
        saved.check_folder_is_ours()
        assembly.check_survives_saving(self, saved)
        saved.write()

    def as_saved(self, folder: Path) -> SavedModel:
        saved = SavedModel.of(self.encoder, folder, self.settings.backbone.name)
        saved.spec.calibration, saved.trained_on = dict(self.calibration), self.trained_on
        return saved

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"]["blueprint"] = blueprint_of(self.encoder)
        checkpoint |= {
            "format": CHECKPOINT_FORMAT,
            "calibration": {task: each.model_dump() for task, each in self.calibration.items()},
            "trained_on": torch.tensor(sorted(self.trained_on.hashes), dtype=torch.int64),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("format", 1) > CHECKPOINT_FORMAT:
            raise SlothError(
                f"The checkpoint has format {checkpoint['format']}, from a newer sloth. Upgrade sloth."
            )
        thresholds = {task: {"threshold": at} for task, at in checkpoint.get("thresholds", {}).items()}
        stored = checkpoint.get("calibration", thresholds)  # which is all that the second release kept
        self.calibration = {task: Calibration(**each) for task, each in stored.items()}
        self.trained_on.hashes.update(checkpoint.get("trained_on", torch.empty(0)).tolist())

    # Scoring and predicting

    def on_validation_start(self) -> None:
        self._answers, self._own_loaders, self._is_scored = [], scoring.OwnLoaders(), False

    on_test_start = on_validation_start

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._answer(batch, "dev", dataloader_idx, self.trainer.val_dataloaders)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._answer(batch, "test", dataloader_idx, self.trainer.test_dataloaders)

    def on_validation_epoch_end(self) -> None:
        self.score_answers()
        if not self.trainer.sanity_checking:
            self._log(scoring.by_name(self.scores))

    def on_test_epoch_end(self) -> None:
        self.score_answers()
        self._log(scoring.by_name(self.scores))

    def score_answers(self) -> None:
        """Set `scores`, once for each evaluation: a callback hears of its end before the module does."""
        is_partial = self.trainer.sanity_checking and self.trainer.num_sanity_val_steps != math.inf
        if self._is_scored or is_partial:
            return
        answers, self._answers = scoring.from_all_processes(self._answers, self.trainer.world_size), []
        if not all(each.outputs.isfinite().all() for each in answers):
            raise Diverged.at(self.global_step, "outputs")
        self.scores, self.calibration = scoring.score(answers, self.encoder, self.calibration)
        self._is_scored = True

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> list[Any]:
        """A label, a list of labels or a score for each row, in the user's own terms."""
        outputs, task = self._finite(self, batch), self.encoder.tasks[batch.task]
        fitted = self.calibration.get(batch.task, UNCALIBRATED)
        labels = task.decode(task.estimate(outputs.cpu(), fitted), fitted.threshold)
        return list(map(for_python, labels))

    def _finite(self, read: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        outputs = read(batch)
        if outputs.isfinite().all():
            return outputs
        with torch.autocast(self.device.type, enabled=False):  # fp16 overflows where the model is sound
            return read(batch)

    def _answer(self, batch: Batch, split: str, number: int, loaders: Any) -> None:
        batch = with_targets(self.encoder, batch)
        if not batch.split:
            batch = self._own_loaders.placed(batch, split, number, loaders)
        task = self.encoder.tasks[batch.task]
        outputs = self._finite(self.encoder.for_ranking if task.has_queries else self, batch)
        self._answers.append(scoring.Answers.of(batch, task.by_row(outputs, batch).cpu()))

    def _log(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.log(
                name, value, prog_bar=name in ("loss/total", "dev/overall"), batch_size=1, sync_dist=True
            )
        self._logged = list({*self._logged, *values})
