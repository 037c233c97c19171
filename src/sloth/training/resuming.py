"""Whether the run in a folder can be resumed with the given settings."""

from pathlib import Path
from typing import Any

from sloth.config.keys import flatten
from sloth.config.legacy.configs import guessed_keys
from sloth.config.legacy.plans import PLAN_VERSION, plan_version_of
from sloth.config.settings import Settings, parse_settings
from sloth.config.stored import read_run_config
from sloth.errors import SlothError
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run

MAX_LISTED_CHANGES = 8
REQUIRED_MODEL_FILES = ("model.json", "model.safetensors", "tokenizer.json")


def config_to_resume(folder: RunFolder) -> dict[str, Any] | None:
    """Return the config that the run in a folder began with, or None if no run has begun there.

    Args:
        folder: The run's folder.
    """
    if not folder.holds_run:
        return None
    config = Run.read(folder.path).config
    if "provenance" not in config:
        return None
    return config


def config_to_repeat(settings: Settings) -> dict[str, Any] | None:
    """Return the config of an earlier release's run that these settings repeat, or None if there is none.

    The new run follows that release's plan, so that it holds out the same rows. It does not if the user has
    changed a `dataset` key, since the data is then no longer that run's.

    Args:
        settings: The settings as the user gave them.
    """
    changes_data = any(key.lstrip("~").split(".")[0] == "dataset" for key in settings.typed)
    if not settings.repeats or changes_data:
        return None
    config = read_run_config(Path(settings.repeats))
    if "provenance" not in config or plan_version_of(config) == PLAN_VERSION:
        return None
    return config


def check_is_unchanged(folder: RunFolder, settings: Settings, provenance: dict[str, Any]) -> None:
    """Check that the run in a folder began with these settings, data, code and starting models.

    Args:
        folder: The run's folder. It passes if no run has begun there.
        settings: The planned settings of the command that resumes the run.
        provenance: The checksums of that command's data, code and models.

    Raises:
        SlothError: If anything that decides the result has changed, or the folder is another program's.
    """
    if not folder.holds_run:
        if not _was_killed_at_start(folder):
            folder.check_is_free(overwrite=False)
        return
    config = Run.read(folder.path).config
    recorded = config.pop("provenance", None)
    if recorded is None and folder.status == "failed":  # it never started, so there is nothing to match
        return

    before = flatten(parse_settings(config).recipe())
    now = flatten(settings.recipe())
    for section in ("data", "code", "models"):
        if recorded and section in recorded:
            before |= recorded[section]
            now |= provenance[section]
    for key in guessed_keys(recorded):
        before.setdefault(key, now.get(key))

    changes = [
        f"{key}: was {before.get(key)}, is now {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if changes:
        raise SlothError(_describe_changes(folder, changes))


def check_has_model(folder: RunFolder) -> None:
    """Check that a run which has saved a best model still has it.

    Args:
        folder: The run's folder.

    Raises:
        SlothError: If a file of the model is gone.
    """
    if "best_step" not in folder.metrics:
        return
    for name in REQUIRED_MODEL_FILES:
        file = folder.path / "model" / name
        if not file.is_file():
            raise SlothError(
                f"{file} is gone, and with it the run's best model. "
                "Restore model/ from a copy, or train again with overwrite=true in place of resume=true."
            )


def _was_killed_at_start(folder: RunFolder) -> bool:
    """Whether a run wrote its config here, and nothing more."""
    return folder.contents() == ["config.yaml"] and "provenance" in Run.read(folder.path).config


def _describe_changes(folder: RunFolder, changes: list[str]) -> str:
    lines = [f"Cannot resume {folder.path}: its config, data or code has changed."]
    lines += [f"  {change}" for change in changes[:MAX_LISTED_CHANGES]]
    if len(changes) > MAX_LISTED_CHANGES:
        lines.append(f"  and {len(changes) - MAX_LISTED_CHANGES} more")
    lines.append("Repeat the run's own command with resume=true, or choose another output_dir.")
    if folder.path != folder.final_path:
        lines.append(f"To go back to the run that it was replacing, delete {folder.path}.")
    return "\n".join(lines)
