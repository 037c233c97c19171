"""Python's keyword arguments as Hydra's overrides. Every value is literal."""

import os
from collections.abc import Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from sloth.config.overrides import PATH_KEYS, literal, quote
from sloth.errors import SlothError
from sloth.store.hub import presets


def as_overrides(keys: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Nested keys are dicts or dotted names."""
    overrides = []
    for name, value in keys.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            overrides += as_overrides(value, f"{key}.")
        elif key == "backbone" and _is_checkpoint(str(value)):
            overrides.append(f"backbone.name={_spell(key, value)}")
        else:
            overrides.append(f"{key}={_spell(key, value)}")
    return overrides


def split_sources(train: Any, dev: Any, test: Any, unlabelled: Any) -> tuple[list[str], dict[str, Any]]:
    """The overrides that name the files among these, and the splits that are in memory."""
    given = {"train": train, "dev": dev, "test": test, "unlabelled": unlabelled}
    splits = {name: data for name, data in given.items() if data is not None}
    files = {name: data for name, data in splits.items() if isinstance(data, str | os.PathLike)}
    preset = ["dataset=file"] if splits.keys() - {"unlabelled"} else []
    overrides = [*preset, *as_overrides(files, "dataset.")]
    return overrides, {name: data for name, data in splits.items() if name not in files}


def _is_checkpoint(name: str) -> bool:
    """A folder or a hub id, as opposed to a preset or a misspelt one."""
    return name not in presets() and ("/" in name or Path(name).is_dir())


def _spell(key: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(_spell(key, item) for item in value)}]"
    if isinstance(value, type):
        return quote(f"{value.__module__}.{value.__qualname__}")
    if isinstance(value, str | os.PathLike):
        return quote(literal(str(value)))
    if not (value is None or isinstance(value, Number) or np.isscalar(value)):
        advice = (
            "Name a class with _target_, or give the object to a Trainer of your own: see sloth.lightning."
        )
        if key in PATH_KEYS:
            advice = "Give a path: that of a loaded model is its `folder`."
        raise SlothError(f"{key} takes plain values, and got a {type(value).__name__}. {advice}")
    return "null" if value is None else str(value)
