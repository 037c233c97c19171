"""Overrides, as users type them or pass them from Python. Their text is kept from Hydra's grammar."""

import os
import re
from collections.abc import Mapping, Sequence
from numbers import Number
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from omegaconf import OmegaConf

from sloth.config.keys import flatten
from sloth.console import log
from sloth.data.tables import ReadOptions, names_in
from sloth.errors import SlothError
from sloth.files import conf_dir
from sloth.models.store.hub import presets

GROUPS = ("model", "backbone", "dataset", "head", "reg", "aux", "experiment")
# Their values are users' own text, in which Hydra's grammar must not see anything.
PATH_KEYS = {
    *("output_dir", "init_from", "backbone.name", "aux.distill.teacher", "hydra.sweep.dir", "hydra.run.dir"),
    *(f"dataset.{key}" for key in ("train", "dev", "test", "unlabelled", "path")),
}
COLUMN_KEYS = {
    "dataset.text",
    "dataset.label",
    "dataset.fields",
    "dataset.negatives",
    "dataset.sheet",
    "dataset.id",
}
TEXT_KEYS = {
    *PATH_KEYS,
    *COLUMN_KEYS,
    "dataset.missing",
    *(f"wandb.{key}" for key in ("project", "entity", "group", "name", "tags")),
}
# In these, even a comma is text.
CHARACTER_KEYS = {"dataset.separator", "dataset.decimal", "ranking.query_prompt", "ranking.document_prompt"}
# They take new keys without Hydra's `+`, and known ones with it.
OPEN_SECTIONS = ("optim.task_lr.", "dataset.weights.", "dataset.files.", "callbacks.", "loggers.", "metrics.")
# submitit ends a job after an hour. Under SLURM it then resumes in the next slot; elsewhere it has a year.
LAUNCHER_LIMITS = {
    "submitit_slurm": ["hydra.launcher.max_num_timeout=1000"],
    "submitit_local": ["hydra.launcher.timeout_min=525600"],
}
LIST_ITEM = re.compile(
    r"""\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,]+)\s*(?:,|$)"""
)  # quoted, or to a comma


def protect(overrides: Sequence[str], *, is_sweep: bool = False) -> list[str]:
    """Rewrite overrides as the user meant them."""
    # A section that is given a class takes that class's arguments.
    classes = (re.match(r"\+*([\w.]+\.)_target_=", override) for override in overrides)
    open_sections = (*OPEN_SECTIONS, *(found[1] for found in classes if found))
    typed = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    limits = LAUNCHER_LIMITS.get(typed.get("hydra/launcher", ""), [])
    return [*limits, *(_protect(override, open_sections, typed, is_sweep) for override in overrides)]


def _protect(override: str, open_sections: tuple[str, ...], typed: dict[str, str], is_sweep: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals or key.startswith(("-", "~")):
        return override
    name = key.lstrip("+")
    if (old := name.removeprefix("dataset.rename.")) != name:  # both sides are the user's text
        new = value if _is_hydra_syntax(value) else quote(literal(value))
        return f"++dataset.rename.x{old.encode().hex()}=[{quote(literal(old))},{new}]"
    if name == "hydra.run.dir" or (name == "output_dir" and is_sweep):
        key = name = "hydra.sweep.dir" if is_sweep else "output_dir"
    if name.startswith(open_sections) or key.startswith("+trainer."):  # a habit from other Lightning apps
        key = f"++{name}"

    name = re.sub(r"^dataset\.files\.[^.]+\.", "dataset.", name)

    def as_text(word: str) -> str:
        return quote(literal(word) if "${" in word and _exists(name, word, typed) else word)

    if name in TEXT_KEYS | CHARACTER_KEYS and value != "null" and not _is_hydra_syntax(value):
        if name in TEXT_KEYS and value.startswith("[") and value.endswith("]"):
            items = [item.strip() for item in LIST_ITEM.findall(value[1:-1]) if item.strip()]
            value = f"[{','.join(item if _is_hydra_syntax(item) else as_text(item) for item in items)}]"
        elif name in TEXT_KEYS and is_sweep and not name.startswith("hydra."):
            value = ",".join(item if item == "null" else as_text(item) for item in value.split(","))
        else:
            value = as_text(value)
    return f"{key}={value}"


def _exists(key: str, word: str, typed: dict[str, str]) -> bool:
    """Whether there is a file, column or sheet of this very name. It then wins over interpolation."""
    if key not in COLUMN_KEYS:
        return key in PATH_KEYS and os.path.lexists(Path(word).expanduser())
    plain = {name: value[1:-1] if _is_hydra_syntax(value) else value for name, value in typed.items()}
    options = ReadOptions(plain.get("dataset.separator"), plain.get("dataset.encoding"), header=True)
    train = plain.get("dataset.train", "")
    return any(word in names_in(file, options) for file in {train, *train.split(",")})  # several, in a sweep


def quote(text: str) -> str:
    # Backslashes are special only before a quote, and at the end.
    escaped = re.sub(r"(\\*)('|$)", lambda found: found[1] * 2 + ("\\'" if found[2] else ""), text)
    return f"'{escaped}'"


def literal(text: str) -> str:
    """Text in which OmegaConf finds nothing to interpolate."""
    if text == "???":  # its mark of a missing value, which has no escape
        return "??${oc.select:no_such_key,?}"
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _is_hydra_syntax(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def mention_overruled_presets(plain: dict[str, Any], overrides: Sequence[str]) -> None:
    """In Hydra an experiment's keys beat a preset's, even one that the user typed."""
    typed = dict(override.lstrip("+~").partition("=")[::2] for override in overrides)
    values = flatten(plain)
    for group in GROUPS[:-1] if "experiment" in typed else ():
        if (file := conf_dir() / group / f"{typed.get(group)}.yaml").is_file():
            own = flatten({group: OmegaConf.to_container(OmegaConf.load(file))})
            lost = [
                key
                for key in own.keys() & values.keys() - typed.keys()
                if own[key] != values[key] and "$" not in str(own[key])
            ]
            if lost:
                keys = " ".join(f"{key}={values[key]}" for key in sorted(lost))
                log.info(
                    f"The experiment sets {keys} over {group}={typed[group]}. Name those keys to change them."
                )


def as_overrides(keys: Mapping[str, Any], prefix: str = "") -> list[str]:
    """From keyword arguments, whose values are all literal. Nested keys are dicts or dotted names."""
    overrides = []
    for name, value in keys.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            overrides += as_overrides(value, f"{key}.")
        elif key == "config_dir":
            overrides += _searching(value)
        elif key == "backbone" and is_checkpoint(str(value)):
            overrides.append(f"backbone.name={_spell(key, value)}")
        else:
            overrides.append(f"{key}={_spell(key, value)}")
    return overrides


def _searching(folder: str | os.PathLike[str] | None) -> list[str]:
    """As Hydra's --config-dir."""
    if folder is None:
        return []
    if not (path := Path(folder).expanduser()).is_dir():
        raise SlothError(f"config_dir is {folder}, which is not a folder.")
    return [f"hydra.searchpath=[{quote(literal(f'file://{path.resolve()}'))}]"]


def split_sources(train: Any, dev: Any, test: Any, unlabelled: Any) -> tuple[list[str], dict[str, Any]]:
    """The overrides that name the files among these, and the splits that are in memory."""
    given = {"train": train, "dev": dev, "test": test, "unlabelled": unlabelled}
    splits = {name: data for name, data in given.items() if data is not None}
    files = {name: data for name, data in splits.items() if isinstance(data, str | os.PathLike)}
    preset = ["dataset=file"] if splits.keys() - {"unlabelled"} else []
    overrides = [*preset, *as_overrides(files, "dataset.")]
    return overrides, {name: data for name, data in splits.items() if name not in files}


def is_checkpoint(name: str) -> bool:
    """Whether a backbone's name is a folder or a hub id, as opposed to a preset or a misspelt one."""
    return name not in presets() and ("/" in name or Path(name).is_dir())


def _spell(key: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(_spell(key, item) for item in value)}]"
    if isinstance(value, type | FunctionType):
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
