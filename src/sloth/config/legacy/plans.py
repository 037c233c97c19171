"""The defaults and automatic choices of earlier releases, so that an interrupted run resumes as it began.

A run's config records the version of the plan that it began with. The first version drew dev rows once, among
all of train, and made few of today's choices.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

FIRST_PLAN = 1
BALANCED_DRAWS = 2  # dev is drawn again if it is skewed, and has no row that an earlier model trained on
LINKED_ROWS = 3  # near-duplicates stay together, and group, time and split columns are followed
SINGLE_FIT = 4  # the automatic recipes for few classes train once, or for fewer epochs
PLAN_VERSION = SINGLE_FIT


class MovedDefault(NamedTuple):
    """A default in conf/ that has changed: its value in an earlier release, and its value today."""

    then: Any
    now: Any


MOVED_DEFAULTS = {
    "reg.siar.epsilon": MovedDefault(0.03, 0.1),
    "reg.siar.sigma": MovedDefault(0.03, 0.1),
    "reg.siar.eta": MovedDefault(0.03, 0.1),
    "reg.bregman.weight": MovedDefault(1.0, 0.1),
    "dataset.weigh_by": MovedDefault("loss", "draws"),
    "backbone.whole": MovedDefault(False, True),
    "dataset.fields": MovedDefault(None, "auto"),
}
VANILLA_BREGMAN = {
    "presets.reg": MovedDefault("smart_paper", "smart_vanilla"),
    "reg.bregman.early_beta": MovedDefault(0.99, 0.0),
    "reg.bregman.beta": MovedDefault(0.999, 0.0),
    "reg.bregman.perturbed": MovedDefault(False, True),
}
# The values that have moved only in these presets of conf/experiment/.
MOVED_IN_EXPERIMENTS = {
    "sloth_sst": VANILLA_BREGMAN,
    "sloth_quora": VANILLA_BREGMAN,
    "sloth_sts": VANILLA_BREGMAN,
    "sbert_pairs": {"dataset.weigh_by": MovedDefault("draws", "loss")},
}
# What a run did whose config does not have the key.
IMPLIED_VALUES = {
    "dataset.weigh_by": "loss",
    "backbone.whole": False,
    "metric": "auto",
    "baselines": "auto",
    "long_texts": "auto",
}
# Keys that the first release lacked, each with the value at which it is left out of a run's config.
NEWER_KEYS: dict[str, Any] = {
    "baselines": "auto",
    "long_texts": "auto",
    "budget": None,
    "compile": False,
    "train_windows": None,
    "backbone.rows_in_use": None,
    "backbone.check_language": True,
    "label_smoothing": 0,
    "optim.betas": [0.9, 0.999],
    "optimizer": None,
    "scheduler": None,
    "loss": None,
    "pooling": None,
    "module": None,
    "datamodule": None,
    "trainer.min_epochs": None,
    "trainer.min_steps": None,
    "trainer.overfit_batches": 0,
    "metrics": None,
    "update": None,
    "dataset.group": "auto",
    "dataset.time": None,
    "dataset.split": "auto",
    "dataset.row_weights": None,
    "dataset.votes": "auto",
    "dataset.files": None,
    "dataset.eval": None,
    "dataset.id": None,
    "dataset.where": None,
    "dataset.left": None,
    "dataset.right": None,
    "dataset.rename": None,
}


def plan_version_of(config: Mapping[str, Any] | None) -> int:
    """Return the version of the rules by which a run's automatic choices are made.

    Args:
        config: The stored config of a run that is resumed, or None for a new run.
    """
    if config is None:
        return PLAN_VERSION
    return config.get("provenance", {}).get("plan", FIRST_PLAN)


def moved_defaults(plan_version: int, experiment: str | None) -> dict[str, MovedDefault]:
    """Return the defaults that may have moved since a run began, by their dotted keys.

    Args:
        plan_version: The version of the plan that the run began with.
        experiment: The name of the run's `experiment` preset, if it has one.
    """
    moved = MOVED_DEFAULTS | MOVED_IN_EXPERIMENTS.get(experiment or "", {})
    if plan_version == FIRST_PLAN:
        # To the first two releases, a share of 0.1 was the same as leaving the key out.
        return moved | {"dataset.dev_fraction": MovedDefault(None, 0.1)}
    return moved


def drop_unused_newer_keys(config: dict[str, Any]) -> None:
    """Remove the `NEWER_KEYS` that have no effect, so that the config equals an earlier release's.

    Args:
        config: A run's nested config, which is changed in place.
    """
    for key, unused in NEWER_KEYS.items():
        section, _, name = key.rpartition(".")
        owner = config[section] if section else config
        if owner.get(name) in (unused, {}):
            owner.pop(name, None)
