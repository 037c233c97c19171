"""The entries that a module's checkpoint has gained since earlier releases."""

from typing import Any


def stored_calibration(checkpoint: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the fields of each task's calibration. The second release kept only the threshold.

    Args:
        checkpoint: A checkpoint of any release.
    """
    if "calibration" in checkpoint:
        return checkpoint["calibration"]
    thresholds = checkpoint.get("thresholds", {})
    return {task: {"threshold": threshold} for task, threshold in thresholds.items()}


def stored_row_hashes(checkpoint: dict[str, Any]) -> list[int]:
    """Return the hashes of the rows that the module trained on. The first two releases kept none.

    Args:
        checkpoint: A checkpoint of any release.
    """
    if "trained_on" not in checkpoint:
        return []
    return checkpoint["trained_on"].tolist()
