"""The config.yaml of earlier releases' runs, and the automatic choices that those runs began with."""

from collections.abc import Mapping
from typing import Any

# The first two releases guessed these, where today's may ask the user to name them.
ONCE_GUESSED = ("dataset.encoding", "dataset.quoting", "dataset.separator")


def guessed_keys(provenance: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Return the keys that a run's release guessed, and that the command which resumes it may therefore add.

    Args:
        provenance: The `provenance` section of the run's config, if it has one.
    """
    if provenance and "plan" not in provenance:
        return ONCE_GUESSED
    return ()
