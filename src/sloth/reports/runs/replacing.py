"""Replacing a run with `overwrite=true`, so that its folder holds a whole model at every moment.

The new run is written to a hidden folder inside the earlier run's, where it can be interrupted and resumed
like any other. Its files take the place of the earlier run's only once it has finished.
"""

import shutil
from pathlib import Path

from sloth.console import log
from sloth.errors import SlothError
from sloth.files import replacing
from sloth.models.store.filenames import REPLACEMENT
from sloth.reports.runs.folder import RunFolder


def replacement_of(folder: RunFolder) -> RunFolder:
    """Return the folder, existing or not, of a run that replaces the one in `folder`.

    Args:
        folder: A run's `output_dir`.
    """
    return RunFolder(folder.path / REPLACEMENT, folder.is_writer)


def latest_run(folder: RunFolder) -> RunFolder:
    """Return the folder of the run that began last: an unfinished replacement, or else `folder` itself.

    Args:
        folder: A run's `output_dir`.
    """
    replacement = replacement_of(folder)
    if (replacement.path / "config.yaml").is_file():
        return replacement
    return folder


def folder_for_new_run(folder: RunFolder) -> RunFolder:
    """Return the folder that a new run writes to: a temporary one if `folder` has a model or checkpoint.

    Args:
        folder: The new run's `output_dir`.
    """
    worth_keeping = ("model/model.json", "checkpoints/last.ckpt", "checkpoints/previous.ckpt")
    if any((folder.path / name).is_file() for name in worth_keeping):
        return replacement_of(folder)
    return folder


def make_room(folder: RunFolder, destination: RunFolder) -> None:
    """Delete what is in the way of a run with `overwrite=true`, including an unfinished replacement.

    Args:
        folder: The new run's `output_dir`.
        destination: Where the new run writes, from `folder_for_new_run`.
    """
    if not folder.is_writer:
        return
    abandoned = replacement_of(folder)
    abandoned.clear()  # its W&B logs are outside its folder
    shutil.rmtree(abandoned.path, ignore_errors=True)
    if destination.path == folder.path:
        folder.clear()
    else:
        log.info(f"{folder.path} keeps the earlier run until this one, in {destination.path}, has finished.")


def complete_replacement(folder: RunFolder) -> None:
    """Put a finished replacement in the place of the earlier run. Without one, do nothing.

    One that `prune` has stopped for good counts too, or the earlier run would pass for its result.
    If the process is killed on the way, calling this again completes the job.

    Args:
        folder: A run's `output_dir`.

    Raises:
        SlothError: If a file cannot be moved or deleted.
    """
    if not folder.is_writer:
        return
    replacement = replacement_of(folder)
    if (replacement.path / "config.yaml").is_file():
        if replacement.status != "finished" and not replacement.metrics.get("is_behind"):
            return
        try:
            _move_into(folder, replacement.path)
        except OSError as error:
            raise SlothError(
                f"The run has finished in {replacement.path}, but could not be moved to {folder.path}: "
                f"{error}. Put that right, and repeat the command with overwrite=false resume=true."
            ) from error
    shutil.rmtree(replacement.path, ignore_errors=True)


def _move_into(folder: RunFolder, replacement: Path) -> None:
    folder.clear()
    # After a kill, `clear` may no longer recognise the folder as a run's.
    for leftover in [folder.path / "config.yaml", *folder.partial_files()]:
        leftover.unlink(missing_ok=True)
    for file in _in_order_of_moving(replacement):
        _move_up(file, replacement)


def _in_order_of_moving(replacement: Path) -> list[Path]:
    """List the files so that model.json follows its weights, and config.yaml, which ends the job, is last."""
    last = [replacement / "model" / "model.json", replacement / "metrics.json", replacement / "config.yaml"]
    others = [path for path in replacement.rglob("*") if path.is_file() and path not in last]
    return [*others, *filter(Path.is_file, last)]  # a stopped run may have no model


def _move_up(file: Path, replacement: Path) -> None:
    name = file.relative_to(replacement)
    target = replacement.parent / name
    target.parent.mkdir(parents=True, exist_ok=True)
    # Copies leave the replacement finished, and its model loadable, until the job has ended.
    if name.parts[0] in ("model", "metrics.json"):
        with replacing(target) as partial:
            shutil.copyfile(file, partial)
    else:
        shutil.move(file, target)
