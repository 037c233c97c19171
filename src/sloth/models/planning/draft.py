"""A run's config while the plan is filling in its open keys."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from sloth.config.keys import flatten
from sloth.config.legacy.plans import FIRST_PLAN, IMPLIED_VALUES, moved_defaults, plan_version_of
from sloth.config.settings import Settings
from sloth.console import log


class Choice(NamedTuple):
    """A value that sloth chose for a key, and the reason that it gives the user."""

    key: str
    value: Any
    reason: str


class Draft:
    """A run's config while the plan fills it in. Its values are read and set by dotted keys.

    Args:
        settings: The settings as the user gave them.
        earlier: The stored config of a run that is resumed. Such a run goes on with the values that it began
            with, even where a default or an automatic choice has changed since.
    """

    def __init__(self, settings: Settings, earlier: Mapping[str, Any] | None) -> None:
        self.config = settings.as_dict()
        self.choices: list[Choice] = []
        self.earlier: dict[str, Any] = {}
        if earlier:
            self.earlier = IMPLIED_VALUES | flatten(earlier)
        self.version = plan_version_of(earlier)
        self.is_outdated = self.version == FIRST_PLAN

    def __getitem__(self, key: str) -> Any:
        return flatten(self.config).get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        *sections, name = key.split(".")
        reduce(getitem, sections, self.config)[name] = value

    def choose(self, key: str, value: Any, reason: str) -> bool:
        """Set a config key and record the reason, if the user left the key as null or `auto`.

        Args:
            key: The dotted key.
            value: The value that the plan would choose.
            reason: Why, in words for the user.

        Returns:
            Whether the key got this value. If not, it keeps the user's or the resumed run's.
        """
        if self[key] not in (None, "auto"):
            return False
        if self.is_outdated and self.earlier.get(key) != value:
            self._keep(key, value)
            return False
        self.set(key, value, reason)
        return True

    def set(self, key: str, value: Any, reason: str) -> None:
        """Set a config key whatever its value was, and record the reason to show to the user."""
        self[key] = value
        self.explain(key, value, reason)

    def explain(self, key: str, value: Any, reason: str) -> None:
        """Record a value and its reason to show to the user, without changing the config."""
        self.choices = [choice for choice in self.choices if choice.key != key]
        self.choices.append(Choice(key, False if value is None else value, reason))

    def keep_moved_defaults(self) -> None:
        """Give a resumed run the defaults that it began with, where they have changed since."""
        if not self.earlier:
            return
        for key, default in moved_defaults(self.version, self["presets.experiment"]).items():
            if self.earlier.get(key) == default.then and self[key] == default.now:
                self._keep(key, default.now)

    def _keep(self, key: str, today: Any) -> None:
        self.set(key, self.earlier.get(key), "the run began with it")
        log.info(f"Keeping {key}={self[key]}, which this run began with. For {today}, start a new run.")
