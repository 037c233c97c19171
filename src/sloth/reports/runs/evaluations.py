"""What a run that `sloth evaluate -o` writes keeps of the run that trained its model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run


def training_record(models: Sequence[Path]) -> dict[str, Any]:
    """Return the entries for an evaluation's config.yaml that let `sloth compare` group it with other seeds.

    Args:
        models: The model that was scored, or the members of an ensemble.

    Returns:
        The `seed` of the model's run, and its whole config as `training`. It is empty for an ensemble, and
        for a model that lies in no run's folder, such as one from the hub.
    """
    if len(models) != 1:
        return {}
    folder = Path(models[0]).expanduser().resolve()
    if folder.name == "model" and not RunFolder(folder).holds_run:
        folder = folder.parent
    if not RunFolder(folder).holds_run:
        return {}
    run = Run.read(folder)
    return {"seed": run.seed, "training": run.config}
