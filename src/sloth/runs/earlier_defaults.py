"""When a default moves, a run that began with the earlier one still resumes by its own command."""

from functools import reduce
from operator import getitem
from typing import Any

from sloth.console import notice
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
BEFORE_THE_KEY = {"dataset.weigh_by": "loss", "backbone.whole": False}


def keep_earlier_defaults(settings: Settings, stored_config: dict[str, Any]) -> Settings:
    config = settings.as_dict()
    before, now = BEFORE_THE_KEY | flatten(stored_config), flatten(config)
    kept = [key for key, move in MOVED.items() if (before.get(key), now.get(key)) == move]
    if "backbone.whole" in kept and before["head.pooling"] != now["head.pooling"]:  # now the checkpoint's own
        kept.append("head.pooling")
    for key in kept:
        *sections, name = key.split(".")
        reduce(getitem, sections, config)[name] = before[key]
        notice(f"Keeping {key}={before[key]}, which this run began with. For {now[key]}, start a new run.")
    return parse_settings(config) if kept else settings
