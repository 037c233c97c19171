"""Recognising the half of a model that a run leaves behind if it stops before blending."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sloth.config.stored import read_run_config
from sloth.console import shell_word
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError
from sloth.files import damage_explained
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import REPLACEMENT
from sloth.runtime.task_spec import TaskSpec


def needs_blending(config: Mapping[str, Any], tasks: Sequence[TaskSpec]) -> bool:
    """Tell whether a run's final model may combine its encoder with baselines or an earlier model.

    Args:
        config: The run's resolved settings, as in its config.yaml.
        tasks: The tasks of its encoder.

    Returns:
        True if the end of the run may add baselines to the encoder, or put another encoder in its place.
    """
    baselines = config.get("baselines", "auto")
    kinds = [kind_named(task.kind) for task in tasks]
    if all(kind.has_queries or kind.reads_tokens for kind in kinds):
        return False
    if baselines == "blend" or config.get("update"):
        return True
    return baselines != "none" and any(task.table_fields or task.reads_records for task in tasks)


def check_is_whole(folder: Path, spec: ModelSpec) -> None:
    """Raise `SlothError` if a model's run has yet to add its baselines, or `prune` has stopped it.

    Args:
        folder: The model folder.
        spec: Its model.json.

    Raises:
        SlothError: If the folder holds only a part of the model that its run is to make.
    """
    if _status_of_run(folder) == "stopped":
        raise SlothError(
            f"{folder} is from a job that prune stopped early in its training. Choose a finished job, or "
            "finish this one by repeating its sweep with prune=false."
        )
    if spec.awaits_blend or _is_unmarked_half(folder, spec):
        output_dir = folder.resolve().parent
        if output_dir.name == REPLACEMENT:
            output_dir = output_dir.parent
        raise SlothError(
            f"{folder} holds only the encoder of a run that has not finished. Its baselines and columns "
            "come at the end, and it would answer badly without them. If the run has stopped, repeat its "
            f"command with output_dir={shell_word(output_dir)} resume=true."
        )


def _is_unmarked_half(folder: Path, spec: ModelSpec) -> bool:
    """Tell whether an earlier release's model is from an unfinished run, and still lacks its baselines.

    Those releases did not mark such a model, so only the run around it can tell.
    """
    if spec.blends or "awaits_blend" in spec.model_fields_set:
        return False
    if _status_of_run(folder) not in ("running", "interrupted", "failed"):
        return False
    try:
        config = read_run_config(folder.resolve().parent / "config.yaml")
    except SlothError:
        return False
    return needs_blending(config, spec.tasks)


def _status_of_run(folder: Path) -> str | None:
    """Return the status of the run whose `model` folder this is, or None if no readable run is around it."""
    folder = folder.resolve()
    if folder.name != "model":
        return None
    metrics_file = folder.parent / "metrics.json"
    try:
        with damage_explained(metrics_file, KeyError, TypeError):
            return json.loads(metrics_file.read_text(encoding="utf-8"))["status"]
    except SlothError:
        return None
