"""`sloth.fit`"""

import os
from typing import TYPE_CHECKING, Any

from sloth.config import compose_settings
from sloth.config.overrides import quote
from sloth.training.job import Job
from sloth.training.worker import launch

if TYPE_CHECKING:
    from sloth.inference.model import Model


def fit(train: Any = None, dev: Any = None, test: Any = None, **config: Any) -> "Model":
    """Train, and return the best model.

    `train`, `dev` and `test` are files, lists or DataFrames; leave them out for a named data set. `config`
    takes the command line's keys, with a dict or a dotted name for nested ones:

        sloth.fit("tickets.csv", model="sbert", optim={"lr": 3e-5})
        sloth.fit(dataset="sts", **{"dataset.limit": 500})
    """
    splits = {
        name: data for name, data in (("train", train), ("dev", dev), ("test", test)) if data is not None
    }
    files = {name: data for name, data in splits.items() if isinstance(data, str | os.PathLike)}
    overrides = ["dataset=file", *_overrides({"dataset": files})] if splits else []
    settings = compose_settings(overrides + _overrides(config))
    launch(Job(settings, in_memory={name: data for name, data in splits.items() if name not in files}))

    from sloth.inference.model import load

    return load(settings.output_dir)


def _overrides(config: dict[str, Any], prefix: str = "") -> list[str]:
    overrides = []
    for key, value in config.items():
        if isinstance(value, dict):
            overrides += _overrides(value, f"{prefix}{key}.")
        else:
            overrides.append(f"{prefix}{key}={_literal(value)}")
    return overrides


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, str | os.PathLike):
        return quote(str(value))
    return "null" if value is None else str(value)
