"""When a default moves, a run that began with the earlier one still resumes by its own command."""

from functools import reduce
from operator import getitem
from typing import Any

from sloth.console import log
from sloth.runs.reading import flatten
from sloth.settings import Settings, parse_settings

# A key's earlier default, and its default now.
MOVED = {
    "reg.siar.epsilon": (0.03, 0.1),
    "reg.siar.sigma": (0.03, 0.1),
    "reg.siar.eta": (0.03, 0.1),
    "reg.bregman.weight": (1.0, 0.1),
    "dataset.weigh_by": ("loss", "draws"),
    "backbone.whole": (False, True),
}
FROZEN = {"optim.lr": (1e-3, 1e-2), "optim.head_lr": (1e-3, 1e-2)}
BEFORE_THE_KEY = {"dataset.weigh_by": "loss", "backbone.whole": False}


def keep_earlier_defaults(settings: Settings, stored_config: dict[str, Any]) -> Settings:
    config = settings.as_dict()
    before, now = BEFORE_THE_KEY | flatten(stored_config), flatten(config)
    moved = MOVED | (FROZEN if settings.backbone.freeze and before.get("provenance.plan", 1) == 1 else {})
    kept = [key for key, move in moved.items() if (before.get(key), now.get(key)) == move]
    if "backbone.whole" in kept and before["head.pooling"] != now["head.pooling"]:  # now the checkpoint's own
        kept.append("head.pooling")
    for key in kept:
        *sections, name = key.split(".")
        reduce(getitem, sections, config)[name] = before[key]
        log.info(f"Keeping {key}={before[key]}, which this run began with. For {now[key]}, start a new run.")
    return parse_settings(config) if kept else settings


def without_idle_fraction(settings: Settings) -> Settings:
    """For a run that began when dataset.dev_fraction=0.1 was the same as leaving it out."""
    if settings.dataset.dev_fraction != 0.1:
        return settings
    return settings.model_copy(update={"dataset": settings.dataset.model_copy(update={"dev_fraction": None})})
