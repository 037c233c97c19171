"""Checkpoints that survive a kill, a full disk and damage, and saving before a signal ends the run."""

import pickle
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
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
from sloth.lightning.internals import loops_after
from sloth.lightning.meter import Diverged
from sloth.reports.runs.folder import RunFolder
from sloth.training.callbacks import StepLimits
from sloth.training.legacy import upgrade_checkpoint
from sloth.training.process import handling_stop_signals

LAST, PREVIOUS = "last.ckpt", "previous.ckpt"
AGREE_EVERY = 10  # steps, on whether a signal has come. Asking makes the host wait for its GPU


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        with replacing(path) as partial:
            try:
                with partial.open("wb") as file:
                    torch.save(checkpoint, file)
            except RuntimeError as error:  # torch reports a full disk as a corrupt archive
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
            if storage_options:
                with suppress(FileNotFoundError):
                    path.replace(path.with_name(storage_options["keep_as"]))


class Checkpoints(Checkpoint):
    """Saves just before an update, when all other callbacks are done with the last. So nothing is redone."""

    def __init__(self, settings: Settings, folder: RunFolder, step_limits: StepLimits) -> None:
        self.folder, self.path, self.step_limits = folder, folder.path / "checkpoints", step_limits
        self.is_enabled, self.every = settings.trainer.enable_checkpointing, settings.checkpoint.every_n_steps
        self.tracking_id = token_hex(6)
        self._received = self._step_seen = 0
        self._has_evaluated = self._is_done = False
        self._handlers = ExitStack()

    def find_resume_point(self) -> Path | None:
        """The newest intact checkpoint."""
        root, tidies = self.folder.path, self.folder.is_writer
        for partial in self.folder.partial_files() if tidies else []:
            log.info(f"Dropping {partial}: the run was killed while it wrote this file.")
            partial.unlink()
        damaged: list[Path] = []
        for path in (self.path / name for name in (LAST, PREVIOUS) if (self.path / name).is_file()):
            if (run := _read_run(path)) is None:
                log.info(f"{path} is damaged.")
                damaged.append(path)
                continue
            log.info(f"Resuming from {path}, at step {run['step']}.")
            for bad in damaged if tidies else []:
                bad.replace(bad.with_suffix(".damaged"))  # or the next save would keep it, and not this one
            self.tracking_id = run["tracking_id"]
            return path
        if damaged:
            raise SlothError(
                f"Every checkpoint in {self.path} is damaged. The best encoder so far is still in model/. "
                "Start again with overwrite=true or, unless the run was to blend that encoder, continue from "
                "it in a new folder with init_from."
            )
        if (root / "config.yaml").exists():
            log.info("There is no checkpoint yet: starting from the first step.")
        return None

    def drop_previous(self) -> None:
        if self.folder.is_writer:
            (self.path / PREVIOUS).unlink(missing_ok=True)

    def on_load_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        upgrade_checkpoint(checkpoint, trainer, module, self.step_limits.epoch_steps)
        trainer.should_stop, self._step_seen = checkpoint["run"]["is_done"], checkpoint["run"]["step"]

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        step = trainer.global_step
        checkpoint["run"] = {"step": step, "is_done": self._is_done, "tracking_id": self.tracking_id}
        checkpoint["loops"] = loops_after(trainer, step, self.step_limits.epoch_steps)

    def on_train_start(self, *_: Any) -> None:
        # In place of Lightning's handlers, which exit with status 0 and save nothing.
        self._handlers.enter_context(handling_stop_signals(self._note_signal))

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._has_evaluated = not trainer.sanity_checking

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if (step := trainer.global_step) > self._step_seen:
            self._save(trainer, is_due=self._has_evaluated or bool(self.every and step % self.every == 0))
            self._step_seen, self._has_evaluated = step, False
            module.meter.start()  # saving has stopped the clock

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._is_done = True
        self._save(trainer, is_due=True)
        self._handlers.close()

    def on_exception(self, *_: Any) -> None:
        self._handlers.close()

    def _save(self, trainer: pl.Trainer, is_due: bool) -> None:
        received, strategy = self._received, trainer.strategy
        if trainer.world_size > 1:  # every process must stop at the same step
            if strategy.root_device.type == "cuda" and not is_due and trainer.global_step % AGREE_EVERY:
                return
            received = int(
                strategy.reduce(torch.tensor(received, device=strategy.root_device), reduce_op="max")
            )
        if received or (is_due and self.is_enabled):
            if not all(weights.isfinite().all() for weights in trainer.lightning_module.parameters()):
                raise Diverged.at(trainer.global_step, "weights")
            trainer.save_checkpoint(
                self.path / LAST, weights_only=False, storage_options={"keep_as": PREVIOUS}
            )
        if received:
            raise Interrupted(received, f"Saved step {trainer.global_step}.")

    def _note_signal(self, number: int) -> None:
        self._received = number


def _read_run(path: Path) -> dict[str, Any] | None:
    """None if the file is damaged."""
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
