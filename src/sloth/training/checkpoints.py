"""Checkpoints that survive a kill, a full disk and damage, and saving before a signal ends the run."""

import pickle
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from sloth.console import notice
from sloth.errors import Interrupted, SlothError
from sloth.files import replacing
from sloth.training.distributed import gather
from sloth.training.history import History, ends_update
from sloth.training.module import FineTuner
from sloth.training.signals import handling_stop_signals
from sloth.training.state import RunState

CHECKPOINT_FORMAT = 1
LAST, PREVIOUS = "last.ckpt", "previous.ckpt"


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        with replacing(path) as partial:
            try:
                with partial.open("wb") as file:
                    torch.save(checkpoint | {"format": CHECKPOINT_FORMAT}, file)
            except RuntimeError as error:  # torch reports a full disk as a corrupt archive
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
            with suppress(FileNotFoundError):
                path.replace(path.with_name(PREVIOUS))


def find_resume_point(folder: Path, *, tidy: bool) -> tuple[Path | None, RunState]:
    """The newest intact checkpoint and its state; with none at all, a new state."""
    if tidy:
        # The second kind is safetensors' own.
        for partial in [*folder.parent.glob("**/.*.partial"), *folder.parent.glob("model/.tmp??????")]:
            notice(f"Dropping {partial}: the run was killed while it wrote this file.")
            partial.unlink()
    damaged: list[Path] = []
    for path in (folder / name for name in (LAST, PREVIOUS) if (folder / name).is_file()):
        if (state := _read_state(path)) is None:
            notice(f"{path} is damaged.")
            damaged.append(path)
            continue
        notice(f"Resuming from {path}, at step {state.step}.")
        for bad in damaged if tidy else []:
            bad.replace(bad.with_suffix(".damaged"))  # or the next save would keep it in place of this one
        return path, state
    if damaged:
        raise SlothError(
            f"Every checkpoint in {folder} is damaged. The best model so far is still in model/. "
            "Continue from it in a new folder with init_from, or start again with overwrite=true."
        )
    if (folder.parent / "config.yaml").exists():
        notice("There is no checkpoint yet: starting from the first step.")
    return None, RunState()


def _read_state(path: Path) -> RunState | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not check the checksums that it wrote
                return None
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if checkpoint["format"] > CHECKPOINT_FORMAT:
            raise SlothError(f"{path} has format {checkpoint['format']}, from a newer sloth. Upgrade sloth.")
        return RunState(**checkpoint["run"])
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        OSError,
        RuntimeError,
        KeyError,
        EOFError,
        ValueError,
    ):
        return None


class Checkpoints(pl.Callback):
    """Saves between updates only, and after any evaluation that is due, so a resume has nothing to redo."""

    def __init__(self, module: FineTuner, history: History, folder: Path) -> None:
        self.module, self.history, self.folder = module, history, folder
        self.received = 0
        self._handlers = ExitStack()

    def on_train_start(self, *_: Any) -> None:
        # In place of Lightning's handlers, which exit with status 0 and save nothing.
        self._handlers.enter_context(handling_stop_signals(self._note_signal))

    def on_train_batch_end(
        self, trainer: pl.Trainer, _: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if ends_update(self.module, batch_idx) and batch_idx + 1 < trainer.num_training_batches:
            every = self.module.settings.checkpoint.every_n_steps
            self._save(trainer, is_due=every is not None and self.module.state.step % every == 0)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._save(trainer, is_due=True)

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._handlers.close()

    def on_exception(self, *_: Any) -> None:
        self._handlers.close()

    def _save(self, trainer: pl.Trainer, is_due: bool) -> None:
        received = max(gather(self.received))  # every process must stop at the same step
        if received or (is_due and self.module.settings.trainer.enable_checkpointing):
            self.history.flush()
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
            self.history.write()
            self.history.restart_clock()
        if received:
            raise Interrupted(received, f"Saved step {self.module.state.step}.")

    def _note_signal(self, number: int) -> None:
        self.received = number
