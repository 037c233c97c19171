"""A setting is a config without its seed, and its runs form a group. This file tells settings apart."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from sloth.config.keys import flatten, show
from sloth.reports.runs.reading import Run
from sloth.reports.wording import NOTHING, clip, without_folders

Setting = dict[str, Any]
DevSet = tuple[str, str]  # a task, and the checksum of its dev rows

NO_EFFECT_ON_RESULTS = {"output_dir", "resume", "overwrite", "wandb", "loggers", "checkpoint", "provenance"}
NO_EFFECT_ON_RESULTS |= {"trust_code"}
# No preset of their section sets these, so they count even where they happen to vary with one.
BESIDE_PRESETS = {
    *("head.width", "head.pooling", "head.pair", "backbone.freeze", "backbone.dropout"),
    *("dataset.limit", "dataset.sampling", "dataset.class_weights", "dataset.oversample", "dataset.shots"),
    *("dataset.unlabelled", "backbone.top_layers"),
}
SET_BY_FREEZING = {"optim.lr", "optim.head_lr", "trainer.max_epochs", "trainer.check_val_every_n_epoch"}
SET_BY_FEW_ROWS = {"few_shot", "head.prototypes", "optim.lr", "optim.head_lr", "trainer.max_epochs"}


@dataclass(eq=False)
class Group:
    setting: Setting
    dev_sets: tuple[DevSet, ...]
    runs: list[Run] = field(default_factory=list)  # finished, one for each seed


@dataclass(frozen=True)
class LeftOut:
    status: str  # the run's own, or "missing", or "repeat"
    setting: str
    folder: str | None
    reason: str


def group_runs(runs: Sequence[Run]) -> tuple[list[Group], list[LeftOut]]:
    """The groups, and the runs that are in none or are not there."""
    settings = [setting_of(run) for run in runs]
    shown = differences(settings)
    groups: dict[tuple[str, tuple[DevSet, ...]], Group] = {}
    left_out = []
    for run, setting, values in zip(runs, settings, shown, strict=True):
        status, reason = run.status, clip(without_folders(run.error), 300)
        if status == "finished" and not run.tasks:
            status, reason = "unscored", "It has no dev scores."
        elif status == "finished":
            dev_sets = _dev_sets(run)
            # A key that a later release added, and left at null, does not make a new setting.
            key = identity({key: value for key, value in setting.items() if value is not None})
            group = groups.setdefault((key, dev_sets), Group(setting, dev_sets))
            # Counting a seed twice would make the spread look smaller than it is.
            twin = next((other for other in group.runs if other.seed == run.seed), None)
            if twin is None:
                group.runs.append(run)
                continue
            status, reason = "repeat", f"It has the same setting and seed as {twin.folder}."
        name = describe(values if run.seed is None else values | {"seed": run.seed})
        left_out.append(LeftOut(status, name, str(run.folder), reason))

    for group in groups.values():
        group.runs.sort(key=lambda run: run.seed or 0)
    # Gaps are looked for within each folder: one sweep's seeds say nothing about an unrelated run's.
    sweeps: dict[Path, list[tuple[Setting, int]]] = {}
    for values, run in zip(shown, runs, strict=True):
        if run.seed is not None:
            sweeps.setdefault(run.folder.parent, []).append((values, run.seed))
    for seeded in sweeps.values():
        left_out += [*_missing_seeds(seeded), *_holes([values for values, _ in seeded])]
    return list(groups.values()), left_out


def _dev_sets(run: Run) -> tuple[DevSet, ...]:
    checksums = run.metrics.get("dev_checksums") or {}
    # Without a checksum nothing says that another run has the same rows.
    return tuple((task, checksums.get(task) or f"unknown ({run.folder})") for task in sorted(run.tasks))


def _missing_seeds(seeded: Sequence[tuple[Setting, int]]) -> Iterator[LeftOut]:
    """The seeds of the fullest setting that a setting with fewer runs lacks."""
    seeds: dict[str, set[int]] = {}
    for values, seed in seeded:
        seeds.setdefault(describe(values), set()).add(seed)
    fullest = max(seeds.values(), key=len, default=set())
    for name, present in seeds.items():
        if len(present) < len(fullest):
            lacking = ",".join(map(str, sorted(fullest - present)))
            yield LeftOut("missing", f"{name} seed={lacking}", None, "Other settings have these seeds.")


def _holes(settings: Sequence[Setting]) -> Iterator[LeftOut]:
    """The empty cells of what is plainly a grid, because at least three quarters of it are there."""
    keys = [key for key in keys_of(settings) if all(key in setting for setting in settings)]
    axes = [{identity(setting[key]): setting[key] for setting in settings} for key in keys]
    present = {tuple(identity(setting[key]) for key in keys) for setting in settings}
    if len(present) >= 0.75 * math.prod(map(len, axes)):
        for cell in itertools.product(*axes):
            values = {key: axis[value] for key, axis, value in zip(keys, axes, cell, strict=True)}
            is_twin = tuple(identity(each) for each in _as_trained(values).values()) in present
            if cell not in present and not is_twin:
                yield LeftOut("missing", describe(values), None, "This cell of the grid has no run.")


def _as_trained(values: Setting) -> Setting:
    """With no hidden layer, the keys of hidden layers are dropped, and such jobs share one run."""
    has_layers = values.get("head.layers", values.get("head") != "linear")
    dropped = {} if has_layers else {"head.layernorm": False, "head.width": None}
    return {key: dropped.get(key, value) for key, value in values.items()}


def setting_of(run: Run) -> Setting:
    """Keys as the user types them: presets (`reg`) first, then dotted keys (`reg.siar.weight`)."""
    left_out = NO_EFFECT_ON_RESULTS | {"seed", "presets"}
    setting = dict(run.config.get("presets") or {})
    setting |= flatten({key: value for key, value in run.config.items() if key not in left_out})
    provenance = run.config.get("provenance") or {}
    setting |= provenance.get("code", {})
    # The path of a first stage differs by seed; this hash of its setting does not.
    if first_stage := provenance.get("init_from_setting"):
        setting["init_from"] = f"stage-{first_stage}"
    return setting


def identity(value: Any) -> str:
    """A hashable stand-in for a setting or a value, in which 1 and 1.0 are the same."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_int=float), sort_keys=True)


def varying_keys(settings: Sequence[Setting]) -> list[str]:
    """The keys that differ, without those that merely follow from a preset that differs."""
    # `sloth evaluate` records no training keys, which does not make every one of them vary.
    trained = [setting for setting in settings if "models" not in setting]
    evaluated = [setting for setting in settings if "models" in setting]
    keys = _varying(trained) + _varying(evaluated)
    return [*keys, "models"] if trained and evaluated and "models" not in keys else keys


def differences(settings: Sequence[Setting]) -> list[Setting]:
    """Each setting cut down to the varying keys that it has, with absolute paths shortened."""
    keys = varying_keys(settings)
    return shorten_paths([{key: setting[key] for key in keys if key in setting} for setting in settings])


def keys_of(settings: Iterable[Setting]) -> list[str]:
    return list(dict.fromkeys(key for setting in settings for key in setting))


def describe(setting: Setting) -> str:
    return " ".join(f"{key}={show(value)}" for key, value in setting.items())


def cell_of(setting: Setting, key: str) -> str:
    return show(setting[key]) if key in setting else NOTHING


def by_value(shown: str) -> tuple[float, str]:
    """Sorts shown values: words alphabetically, then numbers by size."""
    try:
        return float(shown), ""
    except ValueError:
        return -math.inf, shown


def shorten_paths(settings: Sequence[Setting]) -> list[Setting]:
    """Cut absolute paths to the shortest ends that tell them apart: results get shared."""
    values = [value for setting in settings for value in setting.values()]
    leaves = [leaf for value in values for leaf in (value if isinstance(value, list) else [value])]
    paths = {PurePath(leaf) for leaf in leaves if _is_absolute(leaf)}
    depth = 2
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1

    def shorten(value: Any) -> Any:
        if isinstance(value, list):
            return [shorten(item) for item in value]
        return "/".join(["…", *PurePath(value).parts[1:][-depth:]]) if _is_absolute(value) else value

    return [{key: shorten(value) for key, value in setting.items()} for setting in settings]


def _is_absolute(value: Any) -> bool:
    return isinstance(value, str) and PurePath(value).is_absolute()


def _varying(settings: Sequence[Setting]) -> list[str]:
    def combinations(*keys: str) -> int:
        return len({identity([setting.get(key) for key in keys]) for setting in settings})

    def follows(key: str, preset: str) -> bool:
        return key != preset and combinations(preset, key) == combinations(preset)

    # A preset answers only for its own section, so a learning rate changed beside `reg` still shows.
    keys = [
        key
        for key in keys_of(settings)
        if combinations(key) > 1
        and (key in BESIDE_PRESETS or key.endswith(".code") or not follows(key, key.split(".")[0]))
        and not follows(key, "experiment")
        and not (key in SET_BY_FREEZING and follows(key, "backbone.freeze"))
        and not (key in SET_BY_FEW_ROWS and (follows(key, "dataset.shots") or follows(key, "few_shot")))
    ]
    return [
        key for at, key in enumerate(keys) if not any(_copies(key, other, settings) for other in keys[:at])
    ]


def _copies(key: str, other: str, settings: Sequence[Setting]) -> bool:
    """Whether a loss term's key has its neighbour's value wherever it varies, as SMART's σ has ε's."""
    if not key.startswith(("reg.", "aux.")) or key.rpartition(".")[0] != other.rpartition(".")[0]:
        return False
    by_preset: dict[str, list[tuple[str, str]]] = {}
    for setting in settings:
        values = identity(setting.get(key)), identity(setting.get(other))
        by_preset.setdefault(identity(setting.get(key.split(".")[0])), []).append(values)
    return all(
        len({own for own, _ in pairs}) == 1 or all(own == theirs for own, theirs in pairs)
        for pairs in by_preset.values()
    )
