"""Turning Python keyword arguments into a config.

A whole run may name any preset, including a user's own, so its arguments become overrides for Hydra to
compose (`as_overrides`). A module or a DataModule needs only sloth's presets, so its arguments are set on
the defaults directly (`config_from_keywords`). Either way, values are literal and never interpolated.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from sloth.config.mistakes import explain_unknown_key
from sloth.config.overrides import PATH_KEYS, general_key, open_sections
from sloth.config.presets import default_config, is_checkpoint
from sloth.config.quoting import quote_literally
from sloth.errors import SlothError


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
    config = default_config(presets)
    values = dict(_dotted_values(keys))
    typed = [key.lstrip("+") for key in values]
    prefixes_of_new_keys = ("+", *open_sections(typed))
    for key, value in values.items():
        _set(config, key.lstrip("+"), value, may_be_new=key.startswith(prefixes_of_new_keys))
    config["typed"] = [*presets, *typed]
    return config


def as_overrides(keys: Mapping[str, Any]) -> list[str]:
    """Spell keyword arguments as Hydra overrides.

    Args:
        keys: Presets and values, with nested keys as dicts or dotted names. `backbone` may also be a folder
            or a hub id, and `config_dir` is a folder of the user's own presets.

    Raises:
        SlothError: If a value is not plain data, or `config_dir` is not a folder.
    """
    overrides = []
    for key, value in _dotted_values(keys):
        if key == "config_dir":
            overrides += _search_path_overrides(value)
        elif key == "backbone" and is_checkpoint(str(value)):
            overrides.append(f"backbone.name={_spell(value)}")
        elif isinstance(value, dict):
            overrides += [f"{key}.{name}={_spell(item)}" for name, item in value.items()]
        else:
            overrides.append(f"{key}={_spell(value)}")
    return overrides


def split_sources(train: Any, dev: Any, test: Any, unlabelled: Any) -> tuple[list[str], dict[str, Any]]:
    """Separate the splits that are files from those that are in memory.

    Args:
        train: A path, a list, a DataFrame or None.
        dev: The same, for validation.
        test: The same, for testing.
        unlabelled: The same, for rows without labels.

    Returns:
        The overrides that name the files, and the other splits by name.
    """
    given = {"train": train, "dev": dev, "test": test, "unlabelled": unlabelled}
    splits = {name: rows for name, rows in given.items() if rows is not None}
    files = {name: rows for name, rows in splits.items() if isinstance(rows, str | os.PathLike)}
    in_memory = {name: rows for name, rows in splits.items() if name not in files}

    overrides = as_overrides({"dataset": files})
    if splits.keys() - {"unlabelled"}:
        overrides.insert(0, "dataset=file")
    return overrides, in_memory


def _dotted_values(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value as plain data, with its dotted key."""
    for name, value in keys.items():
        key = f"{prefix}{name}"
        if key == "dataset.rename" and isinstance(value, Mapping):  # its keys are labels, and may hold dots
            yield key, {str(old): str(new) for old, new in value.items()}
        elif isinstance(value, Mapping):
            yield from _dotted_values(value, f"{key}.")
        else:
            yield key, _plain(key, value)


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

    hint = "Name a class with _target_, or give the object to a Trainer of your own: see sloth.lightning."
    if general_key(key) in PATH_KEYS:
        hint = "Give a path: that of a loaded model is its `folder`."
    raise SlothError(f"{key} takes plain values, and got a {type(value).__name__}. {hint}")


def _spell(value: Any) -> str:
    """Write plain data in Hydra's override grammar."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return quote_literally(value)
    if isinstance(value, list):
        return "[" + ",".join(map(_spell, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_spell(item)}" for name, item in value.items()) + "}"
    return str(value)


def _set(config: dict[str, Any], key: str, value: Any, may_be_new: bool) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(config.get(section), dict):
            config[section] = {}
        config = config[section]
    if name not in config and not may_be_new:
        raise SlothError(explain_unknown_key(key))
    config[name] = value


def _search_path_overrides(folder: str | None) -> list[str]:
    """Return the overrides that do what Hydra's `--config-dir` does."""
    if folder is None:
        return []
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise SlothError(f"config_dir is {folder}, which is not a folder.")
    url = f"file://{path.resolve()}"
    return [f"hydra.searchpath=[{quote_literally(url)}]"]
