"""The config.yaml of earlier releases' runs, and the automatic choices that those runs began with."""

from collections.abc import Mapping
from typing import Any

# The first two releases guessed these, where today's may ask the user to name them.
ONCE_GUESSED = ("dataset.encoding", "dataset.quoting", "dataset.separator")


def upgrade_config(config: dict[str, Any]) -> None:
    """Bring a run's config up to date, in place.

    Args:
        config: The contents of a config.yaml, which another program may have written.
    """
    dataset = config.get("dataset")
    provenance = config.get("provenance")
    has_plan_version = isinstance(provenance, dict) and "plan" in provenance
    if isinstance(dataset, dict) and dataset.get("dev_fraction") == 0.1 and not has_plan_version:
        dataset["dev_fraction"] = None  # the first two releases wrote their default out


def add_implied_keys(config: dict[str, Any]) -> None:
    """Add the keys that a run's release lacked, and whose default today differs from what that release did.

    Args:
        config: A training run's config, which is changed in place.
    """
    dataset = config["dataset"]
    config["backbone"].setdefault("whole", False)
    if "train" in dataset and dataset["name"] != "beir":
        dataset.setdefault("fields", None)
    if set(dataset.get("weights", {}).values()) - {1}:
        dataset.setdefault("weigh_by", "loss")


def guessed_keys(provenance: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Return the file-format keys, such as the encoding, that a user may add to resume an old run.

    The first releases guessed their values, where today's may ask the user to name them.

    Args:
        provenance: The `provenance` section of the run's config, if it has one.
    """
    if provenance and "plan" not in provenance:
        return ONCE_GUESSED
    return ()
