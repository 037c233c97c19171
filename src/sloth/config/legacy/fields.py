"""The further columns that an earlier release chose for a run, which today's screening may not choose."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sloth.config.legacy.plans import plan_version_of

LAST_PLAN_WITH_OLD_SCREENING = 2


def fields_chosen_earlier(config: Mapping[str, Any], folder: Path) -> list[str] | None:
    """Read which extra input columns an earlier release's run used, so that it resumes with the same.

    Args:
        config: The run's config.
        folder: The run's folder.

    Returns:
        The names of the fields. None if they are to be inferred again: the run is this release's, or it
        has saved no model with fields, or its tasks have different ones.
    """
    model_file = folder / "model" / "model.json"
    if plan_version_of(config) > LAST_PLAN_WITH_OLD_SCREENING or not model_file.is_file():
        return None
    tasks = json.loads(model_file.read_text(encoding="utf-8"))["tasks"]
    choices = {(*task.get("text_fields", ()), *task.get("table_fields", ())) for task in tasks}
    if len(choices) != 1:
        return None
    return list(choices.pop()) or None
