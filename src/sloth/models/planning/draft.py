"""Settings while their open keys are being chosen."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from sloth.config.keys import flatten
from sloth.config.settings import Settings
from sloth.console import log
from sloth.reports.runs.reading import plan_version_of

# Defaults in conf/ that have moved since a release: the value then, and the value now.
MOVED = {
    "reg.siar.epsilon": (0.03, 0.1),
    "reg.siar.sigma": (0.03, 0.1),
    "reg.siar.eta": (0.03, 0.1),
    "reg.bregman.weight": (1.0, 0.1),
    "dataset.weigh_by": ("loss", "draws"),
    "backbone.whole": (False, True),
    "dataset.fields": (None, "auto"),
}
BEFORE_THE_KEY = {"dataset.weigh_by": "loss", "backbone.whole": False, "metric": "auto"}
BEFORE_THE_KEY |= {"baselines": "auto", "long_texts": "auto"}


class Choice(NamedTuple):
    key: str
    value: Any
    reason: str


class Draft:
    """`earlier` is the config of a run that is resumed. It goes on as it began, whatever has moved since."""

    def __init__(self, settings: Settings, earlier: Mapping[str, Any] | None) -> None:
        self.config, self.choices = settings.as_dict(), list[Choice]()
        self.earlier = BEFORE_THE_KEY | flatten(earlier) if earlier else {}
        self.version = plan_version_of(earlier)
        self.is_outdated = self.version == 1  # the first plan made few of today's choices

    def __getitem__(self, key: str) -> Any:
        return flatten(self.config).get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        *sections, name = key.split(".")
        reduce(getitem, sections, self.config)[name] = value

    def choose(self, key: str, value: Any, reason: str) -> bool:
        """Fill in a key that the user left open. False if it keeps their value, or the resumed run's."""
        if self[key] not in (None, "auto"):
            return False
        if self.is_outdated and self.earlier.get(key) != value:
            self._keep(key, value)
            return False
        self.set(key, value, reason)
        return True

    def set(self, key: str, value: Any, reason: str) -> None:
        self[key] = value
        self.explain(key, value, reason)

    def explain(self, key: str, value: Any, reason: str) -> None:
        self.choices = [each for each in self.choices if each.key != key]
        self.choices.append(Choice(key, False if value is None else value, reason))

    def keep_moved_defaults(self) -> None:
        # To the first two releases, this share was the same as leaving the key out.
        moved = MOVED | ({"dataset.dev_fraction": (None, 0.1)} if self.is_outdated else {})
        for key, (then, now) in moved.items() if self.earlier else ():
            if (self.earlier.get(key), self[key]) == (then, now):
                self._keep(key, now)

    def _keep(self, key: str, today: Any) -> None:
        self.set(key, self.earlier.get(key), "the run began with it")
        log.info(f"Keeping {key}={self[key]}, which this run began with. For {today}, start a new run.")
