"""A run's setting, which is its config without the seed, and the keys that tell settings apart."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from sloth.config.keys import flatten, show
from sloth.reports.runs.reading import Run
from sloth.reports.wording import NOTHING

Setting = dict[str, Any]  # values by their dotted keys, as the user types them

NOT_IN_A_SETTING = {
    "seed",
    "presets",
    "output_dir",
    "resume",
    "overwrite",
    "wandb",
    "loggers",
    "checkpoint",
    "provenance",
    "trust_code",
}
# The config groups whose presets set keys in their own section only. Any other may set any key.
SECTION_GROUPS = {"model", "backbone", "dataset", "head", "reg", "aux", "trainer"}
# No preset of their section sets these, so they are shown even where they happen to vary with one.
NEVER_SET_BY_PRESETS = {
    "head.width",
    "head.pooling",
    "head.pair",
    "backbone.freeze",
    "backbone.dropout",
    "backbone.top_layers",
    "dataset.limit",
    "dataset.sampling",
    "dataset.class_weights",
    "dataset.oversample",
    "dataset.shots",
    "dataset.unlabelled",
}
# The keys that sloth chooses by itself for a frozen backbone, and for few rows.
SET_BY_FREEZING = {"optim.lr", "optim.head_lr", "trainer.max_epochs", "trainer.check_val_every_n_epoch"}
SET_BY_FEW_ROWS = {
    "few_shot",
    "one_fit",
    "head.prototypes",
    "optim.lr",
    "optim.head_lr",
    "trainer.max_epochs",
}


def setting_of(run: Run) -> Setting:
    """Return the config values that decide a run's result, apart from its seed.

    Presets such as `reg` come first, and then dotted keys such as `reg.siar.weight`. A run that
    `sloth evaluate -o` wrote for one trained model has that model's setting, plus options such as `int8`.

    Args:
        run: A training run or an evaluation.
    """
    if "training" not in run.config:
        return _setting_in(run.config)
    options = {key: value for key, value in run.config.items() if key not in ("models", "data", "training")}
    return _setting_in(run.config["training"]) | _setting_in(options)


def _setting_in(config: Mapping[str, Any]) -> Setting:
    setting = dict(config.get("presets") or {})
    sections = {key: value for key, value in config.items() if key not in NOT_IN_A_SETTING}
    for key, value in flatten(sections).items():
        if key.split(".")[:2] != ["dataset", "eval"]:  # evaluation sets do not change the model
            setting[key] = value

    provenance = config.get("provenance") or {}
    setting |= provenance.get("code", {})
    # The path of a first stage differs by seed, and this hash of its setting does not.
    first_stage = provenance.get("init_from_setting")
    if first_stage:
        setting["init_from"] = f"stage-{first_stage}"
    return setting


def global_groups(runs: Iterable[Run]) -> set[str]:
    """Return the config groups that may set any key: `experiment`, `debug` and the user's own.

    Args:
        runs: The runs whose chosen presets are looked at.
    """
    groups: set[str] = set()
    for run in runs:
        training_config = run.config.get("training", run.config)
        groups.update(training_config.get("presets") or ())
    return groups - SECTION_GROUPS


def identity(value: Any) -> str:
    """Return a hashable form of a setting or a value, in which 1 and 1.0 are equal."""
    with_floats = json.loads(json.dumps(value, default=str), parse_int=float)
    return json.dumps(with_floats, sort_keys=True)


def varying_keys(runs: Sequence[Run]) -> list[str]:
    """Return the keys that differ between runs, without those that only follow from a preset that differs.

    Args:
        runs: The runs to tell apart.
    """
    settings = [setting_of(run) for run in runs]
    groups = global_groups(runs)
    # An ensemble's evaluation has no training keys, which must not make every one of them vary.
    trained = [setting for setting in settings if "models" not in setting]
    evaluated = [setting for setting in settings if "models" in setting]
    keys = _varying_keys(trained, groups) + _varying_keys(evaluated, groups)
    if trained and evaluated and "models" not in keys:
        keys.append("models")
    return keys


def varying_values(runs: Sequence[Run]) -> list[Setting]:
    """Return each run's values of the keys that differ between the runs, with absolute paths shortened.

    Args:
        runs: The runs to tell apart.
    """
    keys = varying_keys(runs)
    settings = [setting_of(run) for run in runs]
    return shorten_paths([{key: setting[key] for key in keys if key in setting} for setting in settings])


def keys_of(settings: Iterable[Setting]) -> list[str]:
    """Return every key that one of the settings has, in the order of first appearance."""
    return list(dict.fromkeys(key for setting in settings for key in setting))


def describe(setting: Setting) -> str:
    """Write a setting as it is typed on the command line, such as `reg=smart optim.lr=0.001`."""
    return " ".join(f"{key}={show(value)}" for key, value in setting.items())


def format_value(setting: Setting, key: str) -> str:
    """Write a setting's value of one key for a table, or a dash if it lacks the key."""
    if key not in setting:
        return NOTHING
    return show(setting[key])


def value_order(text: str) -> tuple[float, str]:
    """Return a sort key for a written value, which puts words alphabetically and then numbers by size."""
    try:
        return float(text), ""
    except ValueError:
        return -math.inf, text


def shorten_paths(settings: Sequence[Setting]) -> list[Setting]:
    """Cut the absolute paths in settings to the shortest ends that tell them apart, as results get shared.

    Args:
        settings: Settings whose values may be paths or lists of paths.

    Returns:
        Copies, in which `/home/ada/data/train.csv` has become `…/data/train.csv`.
    """
    paths: set[PurePath] = set()
    for setting in settings:
        for value in setting.values():
            items = value if isinstance(value, list) else [value]
            paths.update(PurePath(item) for item in items if _is_absolute_path(item))
    depth = 2
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1

    def shorten(value: Any) -> Any:
        if isinstance(value, list):
            return [shorten(item) for item in value]
        if _is_absolute_path(value):
            return "/".join(["…", *PurePath(value).parts[1:][-depth:]])
        return value

    return [{key: shorten(value) for key, value in setting.items()} for setting in settings]


def _is_absolute_path(value: Any) -> bool:
    return isinstance(value, str) and PurePath(value).is_absolute()


def _varying_keys(settings: Sequence[Setting], groups: set[str]) -> list[str]:
    keys = []
    for key in keys_of(settings):
        varies = _count_combinations(settings, key) > 1
        if varies and not any(_follows(settings, key, cause) for cause in _possible_causes(key, groups)):
            keys.append(key)
    return [
        key
        for index, key in enumerate(keys)
        if not any(_is_copy(settings, key, earlier) for earlier in keys[:index])
    ]


def _possible_causes(key: str, groups: set[str]) -> list[str]:
    """List the presets and keys whose choice may have set `key`."""
    if key in groups:
        if key == "experiment":
            return []
        return ["experiment"]  # which may choose an option of another group

    causes = list(groups)
    # A section's preset accounts only for that section, so a learning rate changed beside `reg` still shows.
    section = key.split(".")[0]
    if section != key and key not in NEVER_SET_BY_PRESETS and not key.endswith(".code"):
        causes.append(section)
    if key in SET_BY_FREEZING:
        causes.append("backbone.freeze")
    if key == "backbone.frozen_dropout":
        causes.append("backbone.top_layers")
    if key in SET_BY_FEW_ROWS:
        causes += ["dataset.shots", "few_shot"]
    return [cause for cause in causes if cause != key]


def _count_combinations(settings: Sequence[Setting], *keys: str) -> int:
    return len({identity([setting.get(key) for key in keys]) for setting in settings})


def _follows(settings: Sequence[Setting], key: str, cause: str) -> bool:
    """Return whether each value of `cause` comes with only one value of `key`."""
    return _count_combinations(settings, cause, key) == _count_combinations(settings, cause)


def _is_copy(settings: Sequence[Setting], key: str, other: str) -> bool:
    """Return whether a loss term's key only mirrors another, as `reg.siar.sigma` does `epsilon`."""
    is_of_same_term = key.rpartition(".")[0] == other.rpartition(".")[0]
    if not (key.startswith(("reg.", "aux.")) and is_of_same_term):
        return False

    group = key.split(".")[0]
    pairs_by_preset: dict[str, list[tuple[str, str]]] = {}
    for setting in settings:
        pair = (identity(setting.get(key)), identity(setting.get(other)))
        pairs_by_preset.setdefault(identity(setting.get(group)), []).append(pair)
    for pairs in pairs_by_preset.values():
        varies = len({value for value, _ in pairs}) > 1
        if varies and any(value != other_value for value, other_value in pairs):
            return False
    return True
