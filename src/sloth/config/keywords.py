"""Building a config from a constructor's keyword arguments, on top of the defaults in conf/.

The arguments stay Python values. They are never spelt as overrides, so Hydra's grammar never sees them.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np
from omegaconf import OmegaConf

from sloth.config.mistakes import explain_unknown_key
from sloth.config.overrides import OPEN_SECTIONS
from sloth.errors import SlothError, suggest
from sloth.files import conf_dir


def config_from_keywords(
    presets: Mapping[str, str | Sequence[str]], keys: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the default config with these presets chosen and these keys set.

    Args:
        presets: The preset, or the list of presets, for some of the groups, such as `{"reg": "smart"}`.
        keys: The values to set. Nested keys are given as dicts or as dotted names.

    Returns:
        A plain config for `sloth.config.composing.make_settings`.

    Raises:
        SlothError: If a preset or a key does not exist, or if a value is not plain data.
    """
    config = _defaults(presets)
    leaves = dict(_leaves(keys))
    # A section that is given a class takes that class's arguments.
    classes = [key.lstrip("+").removesuffix("_target_") for key in leaves if key.endswith("._target_")]
    open_sections = (*OPEN_SECTIONS, *classes)
    for key, value in leaves.items():
        may_be_new = key.startswith(("+", *open_sections))
        _set(config, key.lstrip("+"), _plain(key, value), may_be_new)
    config["typed"] = [*presets, *(key.lstrip("+") for key in leaves)]
    return config


def _defaults(presets: Mapping[str, str | Sequence[str]]) -> dict[str, Any]:
    """Read config.yaml, and merge one or more presets into each group's section."""
    root: Any = OmegaConf.load(conf_dir() / "config.yaml")
    del root["hydra"]
    chosen: dict[str, Any] = {}
    for entry in OmegaConf.to_container(root.pop("defaults")) or []:
        if isinstance(entry, dict):
            chosen |= {group: name for group, name in entry.items() if name and "/" not in group}
    chosen |= presets

    root["presets"] = {}
    for group, names in chosen.items():
        if isinstance(names, str):
            names = [names]
        root[group] = OmegaConf.merge(root.get(group, {}), *(_preset(group, name) for name in names))
        root[group].pop("_target_", None)  # the caller has chosen its class already
        root["presets"][group] = "+".join(names)
    config: Any = OmegaConf.to_container(root, resolve=True)
    return config


def _preset(group: str, name: str) -> Any:
    """Read a preset, merged over the presets that its `defaults` list names."""
    files = {file.stem: file for file in sorted((conf_dir() / group).glob("*.yaml"))}
    if name not in files:
        raise SlothError(f"There is no {group} named {name}. {suggest(str(name), files)}")
    preset: Any = OmegaConf.load(files[name])
    parents = [_preset(group, parent) for parent in preset.pop("defaults", []) if parent != "_self_"]
    return OmegaConf.merge(*parents, preset)


def _leaves(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value under its dotted key."""
    for name, value in keys.items():
        key = f"{prefix}{name}"
        if key == "dataset.rename" and isinstance(value, Mapping):  # whose keys are labels, and may hold dots
            yield key, {str(old): str(new) for old, new in value.items()}
        elif isinstance(value, Mapping):
            yield from _leaves(value, f"{key}.")
        else:
            yield key, value


def _set(config: dict[str, Any], key: str, value: Any, may_be_new: bool) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(config.get(section), dict):
            config[section] = {}
        config = config[section]
    if name not in config and not may_be_new:
        raise SlothError(explain_unknown_key(key))
    config[name] = value


def _plain(key: str, value: Any) -> Any:
    """Convert a value to what a YAML file or a checkpoint can hold. A class becomes its import path."""
    if isinstance(value, Mapping):
        return {name: _plain(key, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if isinstance(value, type | FunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | Number):
        return value
    raise SlothError(
        f"{key} takes plain values, and got a {type(value).__name__}. "
        "Name a class with _target_, or give a model as the path of its `folder`."
    )
