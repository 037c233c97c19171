"""Checkpoints that survive a kill, a full disk and damage, and saving before a signal ends the run."""

import pickle
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from time import monotonic
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from sloth.config.settings import Settings
from sloth.console import log
from sloth.errors import Interrupted, SlothError
from sloth.files import replacing
from sloth.lightning.base import CHECKPOINT_FORMAT
from sloth.lightning.internals import callbacks_of, loops_after
from sloth.lightning.manual_optimization import ManualOptimization
from sloth.lightning.meter import Diverged
from sloth.reports.runs.folder import RunFolder
from sloth.training.callbacks import StepLimits
from sloth.training.legacy import upgrade_checkpoint
from sloth.training.process import handling_stop_signals

LAST = "last.ckpt"
PREVIOUS = "previous.ckpt"
# How often the processes of a run on GPUs ask each other about signals. Asking makes a host wait for its GPU.
STEPS_BETWEEN_SIGNAL_CHECKS = 10
# For `checkpoint.every_n_steps=auto`. A GPU or a frozen backbone takes 500 steps in seconds, and would
# otherwise spend much of its time on writing the weights.
AUTO_STEPS = 500
AUTO_MIN_SECONDS = 60


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes each checkpoint to a temporary file first, so that a kill or a full disk damages none."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write a checkpoint.

        Args:
            checkpoint: Its contents.
            path: The file to write.
            storage_options: If given, its "keep_as" is the name under which the earlier file is kept.
        """
        path = Path(path)
        with replacing(path) as partial:
            try:
                with partial.open("wb") as file:
                    torch.save(checkpoint, file)
            except RuntimeError as error:
                if isinstance(error.__context__, OSError):  # torch reports a full disk as a corrupt archive
                    raise error.__context__ from None
                raise
            if storage_options:
                with suppress(FileNotFoundError):
                    path.replace(path.with_name(storage_options["keep_as"]))


class Checkpoints(Checkpoint):
    """Saves the checkpoints that a run resumes from, and stops the run after one when a signal has come.

    It saves just before an update, when all other callbacks are done with the last one. So a resumed run
    repeats nothing.

    Args:
        settings: The run's settings.
        folder: The run's folder.
        step_limits: The callback that knows the length of an epoch.

    Attributes:
        tracking_id: The run's id in W&B, which a resumed run keeps.
    """

    def __init__(self, settings: Settings, folder: RunFolder, step_limits: StepLimits) -> None:
        self.folder = folder
        self.path = folder.path / "checkpoints"
        self.step_limits = step_limits
        self.is_enabled = settings.trainer.enable_checkpointing
        self.every_n_steps = settings.checkpoint.every_n_steps
        self.tracking_id = token_hex(6)

        self._received_signal = 0
        self._last_checked_step = 0
        self._last_saved_step: int | None = None
        self._last_saved_at = monotonic()
        self._has_evaluated = False
        self._is_done = False
        self._frozen_names: list[str] | None = None  # of the weights that the resumed checkpoint had frozen
        self._signal_handlers = ExitStack()

    def find_resume_point(self) -> Path | None:
        """Return the newest intact checkpoint, or None if the run has not written one.

        Raises:
            SlothError: If there are checkpoints, and all of them are damaged.
        """
        if self.folder.is_writer:
            for partial in self.folder.partial_files():
                log.info(f"Dropping {partial}: the run was killed while it wrote this file.")
                partial.unlink()

        damaged: list[Path] = []
        for path in (self.path / LAST, self.path / PREVIOUS):
            if not path.is_file():
                continue
            run_state = _read_run_state(path)
            if run_state is None:
                log.info(f"{path} is damaged.")
                damaged.append(path)
                continue
            log.info(f"Resuming from {path}, at step {run_state['step']}.")
            if self.folder.is_writer:
                for file in damaged:  # or the next save would keep it, in place of the intact one
                    file.replace(file.with_suffix(".damaged"))
            self.tracking_id = run_state["tracking_id"]
            return path

        if damaged:
            raise SlothError(
                f"Every checkpoint in {self.path} is damaged. The best encoder so far is still in model/. "
                "Start again with overwrite=true or, unless the run was to blend that encoder, continue from "
                "it in a new folder with init_from."
            )
        if (self.folder.path / "config.yaml").exists():
            log.info("There is no checkpoint yet: starting from the first step.")
            # With the same id, this attempt's W&B log replaces that of the failed one.
            self.tracking_id = self.folder.metrics.get("wandb_id") or self.tracking_id
        return None

    def save_for_pause(self, trainer: pl.Trainer) -> None:
        """Save a checkpoint of this step, unless there is one, and keep no other. Call it before a batch."""
        if self._last_saved_step != trainer.global_step:
            self._save(trainer)
        self.drop_previous()

    def drop_previous(self) -> None:
        """Delete the older of the two checkpoints, which a finished run does not need."""
        if self.folder.is_writer:
            (self.path / PREVIOUS).unlink(missing_ok=True)

    def on_load_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """Bring an older checkpoint up to date, and restore what Lightning does not store."""
        upgrade_checkpoint(checkpoint, trainer, module, self.step_limits.epoch_steps)
        run_state = checkpoint["run"]
        trainer.should_stop = run_state["is_done"] or run_state.get("should_stop", False)
        self._last_checked_step = run_state["step"]
        self._frozen_names = run_state.get("frozen")

    def on_save_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """Add the run's own state, and set Lightning's counters so that the fit resumes exactly."""
        step = trainer.global_step
        checkpoint["run"] = {
            "step": step,
            "is_done": self._is_done,
            "should_stop": trainer.should_stop,  # `min_steps` may be holding an early stop back
            "tracking_id": self.tracking_id,
            "frozen": [name for name, weight in module.named_parameters() if not weight.requires_grad],
        }
        checkpoint["loops"] = loops_after(trainer, step, self.step_limits.epoch_steps)

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Install handlers for the stop signals, and freeze what a resumed checkpoint had frozen."""
        # Lightning's own handlers exit with status 0, and save nothing.
        self._signal_handlers.enter_context(handling_stop_signals(self._note_signal))
        if self._frozen_names is not None:  # the hook in which a callback unfroze some may not run again
            frozen_names = set(self._frozen_names)
            for name, weight in module.named_parameters():
                weight.requires_grad_(name not in frozen_names)

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        """Note that a checkpoint is due."""
        self._has_evaluated = not trainer.sanity_checking

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        """Save a checkpoint if one is due or a signal has come, unless gradients are pending."""
        step = trainer.global_step
        is_mid_update = any(manual.is_mid_update for manual in callbacks_of(trainer, ManualOptimization))
        if step <= self._last_checked_step or is_mid_update:
            return
        self._save_if_needed(trainer, is_due=self._has_evaluated or self._has_interval_passed(trainer))
        self._last_checked_step = step
        self._has_evaluated = False
        module.meter.start()  # saving has stopped the clock

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        """Save the last checkpoint, and restore the earlier handlers of the stop signals."""
        self._is_done = True
        self._save_if_needed(trainer, is_due=True)
        self._signal_handlers.close()

    def on_exception(self, *_: Any) -> None:
        """Restore the earlier handlers of the stop signals."""
        self._signal_handlers.close()

    def _has_interval_passed(self, trainer: pl.Trainer) -> bool:
        """Return whether `checkpoint.every_n_steps` asks for a checkpoint now."""
        if self.every_n_steps is None:
            return False
        if self.every_n_steps != "auto":
            return self._has_reached_multiple(self.every_n_steps, trainer.global_step)
        if not self._has_reached_multiple(AUTO_STEPS, trainer.global_step):
            return False
        has_waited = monotonic() - self._last_saved_at >= AUTO_MIN_SECONDS
        return trainer.strategy.reduce_boolean_decision(has_waited)  # all processes must save together

    def _has_reached_multiple(self, interval: int, step: int) -> bool:
        return step // interval > self._last_checked_step // interval

    def _save_if_needed(self, trainer: pl.Trainer, is_due: bool) -> None:
        """Save a checkpoint if one is due or a signal has come. After a signal, raise `Interrupted`."""
        step = trainer.global_step
        signal_number = self._received_signal
        if trainer.world_size > 1:  # every process must stop at the same step
            device = trainer.strategy.root_device
            if device.type == "cuda" and not is_due and step % STEPS_BETWEEN_SIGNAL_CHECKS:
                return
            local_number = torch.tensor(signal_number, device=device)
            signal_number = int(trainer.strategy.reduce(local_number, reduce_op="max"))

        if signal_number or (is_due and self.is_enabled):
            self._save(trainer)
        if signal_number:
            raise Interrupted(signal_number, f"Saved step {step}.")

    def _save(self, trainer: pl.Trainer) -> None:
        trained = [weights for weights in trainer.lightning_module.parameters() if weights.requires_grad]
        if not all(weights.isfinite().all() for weights in trained):
            raise Diverged.at(trainer.global_step, "weights")
        trainer.save_checkpoint(self.path / LAST, weights_only=False, storage_options={"keep_as": PREVIOUS})
        self._last_saved_step = trainer.global_step
        self._last_saved_at = monotonic()

    def _note_signal(self, number: int) -> None:
        self._received_signal = number


def _read_run_state(path: Path) -> dict[str, Any] | None:
    """Return the `run` section of a checkpoint, or None if the file is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not check the checksums that it wrote
                return None
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if checkpoint["format"] > CHECKPOINT_FORMAT:
            raise SlothError(f"{path} has format {checkpoint['format']}, from a newer sloth. Upgrade sloth.")
        return checkpoint["run"]
    except pickle.UnpicklingError as error:
        raise SlothError(
            f"{path} holds more than tensors and plain values, so loading it could run code. "
            "A callback's state_dict must hold nothing else."
        ) from error
    except (zipfile.BadZipFile, OSError, RuntimeError, KeyError, EOFError, ValueError):
        return None
