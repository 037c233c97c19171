"""What a module does besides training: it evaluates, predicts and saves itself."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from torch import Tensor

from sloth.config.legacy.checkpoints import stored_calibration, stored_row_hashes
from sloth.config.settings import ModuleSettings
from sloth.data.batch import Batch
from sloth.data.examples import Dataset
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.lightning import own_forward, scoring
from sloth.lightning.collating import Collator
from sloth.lightning.meter import Diverged, Meter
from sloth.lightning.modes import full_precision
from sloth.models.encoders import Encoder
from sloth.models.store.saved import SavedModel, check_folder_is_ours
from sloth.models.store.starting import blueprint_of
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.labels import for_python

CHECKPOINT_FORMAT = 2
IN_PROGRESS_BAR = ("loss/total", "dev/overall")


class ModelOutput(NamedTuple):
    """The result of a forward pass."""

    vectors: Tensor  # [sequences, hidden], which losses such as MNRL compare
    outputs: Tensor  # [rows, outputs]: logits, or a score


class BaseModule(pl.LightningModule):
    """The part of `SlothModule` that evaluates, predicts and saves."""

    encoder: Encoder
    settings: ModuleSettings
    collator: Collator

    def __init__(self) -> None:
        super().__init__()
        self.scores: scoring.SplitScores = {}  # of the last evaluation
        self.calibration: dict[str, Calibration] = {}  # fitted on the last dev set
        self.trained_on = TrainedOn()  # the rows that it or its ancestors have seen, which are never scored
        self.meter = Meter()
        self.new_heads: list[str] = []  # the tasks whose heads the next fit initialises from the data
        self.trainable_names: set[str] = set()  # the encoder's weights that the settings leave trainable
        self.is_prepared = False  # whether `prepare_fit` has been called ahead of the next fit
        self._answers: list[scoring.Answers] = []
        self._own_loaders = scoring.OwnLoaders()
        self._is_scored = False

    def forward_pass(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        """Compute a batch's pooled vectors and outputs. Each model defines it in its own file."""
        raise NotImplementedError

    def setup_losses(self, trainer: pl.Trainer, datasets: list[Dataset]) -> list[Dataset]:
        """Set the losses up for a fit, and return the data to train on. `SlothModule` defines it."""
        raise NotImplementedError

    # Running the model

    def collate(self, rows: Sequence[Any], task: str | None = None) -> Batch:
        """Make a batch of rows. Give this to a DataLoader as its `collate_fn`.

        Args:
            rows: Tuples (text, label) or (first, second, label), dicts, or bare texts. Labels are optional.
            task: The rows' task. It is needed only if the module has several.

        Returns:
            A batch for this module.

        Raises:
            SlothError: If a row or a label does not suit the task.
        """
        return self.collator(rows, task)

    def forward(self, batch: Batch) -> Tensor:
        """Compute a batch's outputs. With `pairs.both_orders`, evaluation mode averages a pair's two orders.

        Args:
            batch: Rows from `collate` or from a `SlothDataModule`.

        Returns:
            A tensor [rows, outputs]: a logit for each class, one logit for two classes, or a score of 0 to 5.
        """
        return self._standard_forward(batch)

    @cached_property
    def runs_own_forward(self) -> bool:
        """Whether a user's subclass overrides `forward` to compute the task's outputs.

        If so, training and scoring call that `forward` in place of `forward_pass`. A `forward` that returns
        something else, such as sentence vectors, does not count.
        """
        return type(self).forward is not BaseModule.forward and own_forward.forward_gives_outputs(self)

    def scored_outputs(self, batch: Batch) -> Tensor:
        """Compute a batch's outputs for evaluation, by `forward` unless a subclass has repurposed it."""
        if self.runs_own_forward or type(self).forward is BaseModule.forward:
            return self(batch)
        return self._standard_forward(batch)

    def _standard_forward(self, batch: Batch) -> Tensor:
        self.collator.check_batch(batch)
        layout = self.encoder.layouts[batch.task]
        if self.training or not layout.both_orders:
            return self.forward_pass(batch).outputs
        both_orders = self.collator.pack(batch.task, layout.orders(batch.rows)).to(self.encoder.device)
        return layout.mean_over_orders(self.forward_pass(both_orders).outputs)

    def pool(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Run the backbone, and pool each sequence's token states into one vector.

        Args:
            batch: The sequences to read.
            embeddings: Input embeddings [tokens, hidden] to use in place of the batch's own.

        Returns:
            A tensor [sequences, hidden] in fp32.
        """
        if batch.vectors is not None and embeddings is None:  # a loss term has changed them
            return batch.vectors
        return self.encoder.pool(batch, embeddings)

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> list[Any]:
        """Return a label, a list of labels or a score for each row, in the user's own terms."""
        outputs = self._without_overflow(self.scored_outputs, batch)
        task = self.encoder.tasks[batch.task]
        calibration = self.calibration.get(batch.task, UNCALIBRATED)
        estimates = task.predict_proba(outputs, calibration)
        labels = task.decoder.predict_labels(estimates, calibration.threshold)
        return [for_python(label) for label in labels]

    def _without_overflow(self, model: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Run the model, and again in fp32 if needed: fp16 can overflow where the weights are sound."""
        outputs = model(batch)
        if outputs.isfinite().all():
            return outputs
        with full_precision(self.device):
            return model(batch)

    # Evaluation. Outputs are collected over a whole split, and scored at its end.

    def on_validation_start(self) -> None:
        """Forget the last evaluation's outputs."""
        self._answers = []
        self._own_loaders = scoring.OwnLoaders()
        self._is_scored = False

    on_test_start = on_validation_start

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Collect a dev batch's outputs."""
        self._collect(batch, "dev", dataloader_idx, self.trainer.val_dataloaders)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Collect a test batch's outputs."""
        self._collect(batch, "test", dataloader_idx, self.trainer.test_dataloaders)

    def on_validation_epoch_end(self) -> None:
        """Score the collected outputs, and log them as `SPLIT/TASK/METRIC`."""
        self.score_answers()
        if not self.trainer.sanity_checking:
            self.log_values(scoring.by_name(self.scores))

    def on_test_epoch_end(self) -> None:
        """Score the collected outputs, and log them as `SPLIT/TASK/METRIC`."""
        self.score_answers()
        self.log_values(scoring.by_name(self.scores))

    def score_answers(self) -> None:
        """Set `scores` and `calibration` from the collected outputs, unless that has been done.

        A callback that needs the scores calls this itself, since its hooks run before the module's.

        Raises:
            Diverged: If an output is not finite.
        """
        is_partial = self.trainer.sanity_checking and self.trainer.num_sanity_val_steps != math.inf
        if self._is_scored or is_partial:
            return
        answers = scoring.from_all_processes(self._answers, self.trainer.world_size)
        self._answers = []
        if not all(batch.outputs.isfinite().all() for batch in answers):
            raise Diverged.at(self.global_step, "outputs")
        self.scores, self.calibration = scoring.score(answers, self.encoder, self.calibration)
        self._is_scored = True

    def log_values(self, values: Mapping[str, float]) -> None:
        """Log numbers that are means or scores already, so that Lightning does not weigh them by a batch."""
        for name, value in values.items():
            self.log(name, value, prog_bar=name in IN_PROGRESS_BAR, batch_size=1, sync_dist=True)

    def _collect(self, batch: Batch, split: str, loader_index: int, loaders: Any) -> None:
        batch = self.collator.with_targets(batch)
        if not batch.split:  # it is from a user's own loader
            batch = self._own_loaders.placed(batch, split, loader_index, loaders)
        task = self.encoder.tasks[batch.task]
        if task.has_queries:
            outputs = self._without_overflow(self.encoder.for_ranking, batch)
        else:
            outputs = self._without_overflow(self.scored_outputs, batch)
        self._answers.append(scoring.Answers.of(batch, task.by_row(outputs, batch).cpu()))

    # Saving

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder for `sloth.load`, calibrated on the dev rows that were last scored.

        Args:
            folder: Where to write it. Under DDP, call this on one process.

        Raises:
            SlothError: If the folder holds another program's files, or if the saved model would answer
                differently, because a subclass computes something that a folder cannot hold.
        """
        saved = self.as_saved(Path(folder).expanduser())
        check_folder_is_ours(saved.folder)
        own_forward.check_survives_saving(self, saved)
        saved.write()

    def as_saved(self, folder: Path) -> SavedModel:
        """Return the model as it would be saved in `folder`, without writing anything."""
        saved = SavedModel.of(self.encoder, folder, self.settings.backbone.name)
        saved.spec.calibration = dict(self.calibration)
        saved.trained_on = self.trained_on
        return saved

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add what it takes to rebuild and save the model from the checkpoint alone."""
        checkpoint["hyper_parameters"]["blueprint"] = blueprint_of(self.encoder)
        checkpoint["format"] = CHECKPOINT_FORMAT
        checkpoint["trainable_names"] = sorted(self.trainable_names)
        checkpoint["calibration"] = {task: fitted.model_dump() for task, fitted in self.calibration.items()}
        checkpoint["trained_on"] = torch.tensor(sorted(self.trained_on.hashes), dtype=torch.int64)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the calibration, the names of the trainable weights and the record of trained rows."""
        if checkpoint.get("format", 1) > CHECKPOINT_FORMAT:
            raise SlothError(
                f"The checkpoint has format {checkpoint['format']}, from a newer sloth. Upgrade sloth."
            )
        # They decide what the optimiser holds. Earlier releases gave it no frozen weights.
        self.trainable_names = set(checkpoint.get("trainable_names", ()))
        stored = stored_calibration(checkpoint)
        self.calibration = {task: Calibration(**fields) for task, fields in stored.items()}
        self.trained_on.hashes.update(stored_row_hashes(checkpoint))
