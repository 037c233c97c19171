"""Building what a config names with `_target_`. Its arguments may name objects in turn."""

from typing import Any

import hydra.utils
from hydra.errors import InstantiationException

from sloth.config.settings.base import Base, Component


def instantiate(component: Component, key: str, base: type[Base], *leading: Any, **offered: Any) -> Base:
    """Of `offered`, the class gets what its constructor names and the config does not set."""
    _, arguments = component.class_and_arguments(key, base, offered)
    config = {"_target_": component.target.replace(":", "."), **_as_text(arguments)}
    with component.refusals_explained(key):
        try:
            make = hydra.utils.instantiate(config, _convert_="all", _partial_=True)
        except InstantiationException as error:
            raise error.__cause__ or error from None
        return component.checked(key, base, make(*leading))


def _as_text(value: Any) -> Any:
    """A `${` that is left is the user's own text. Hydra resolves even an escaped one, so it goes in parts."""
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    if isinstance(value, str) and ("${" in value or value == "???"):
        return {"_target_": "builtins.str.join", "_args_": ["", list(value)]}
    return value
