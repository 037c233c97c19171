"""Runs that differ only in seed form a group. This file also says which runs are not there."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sloth.analysis.settings import (
    Setting,
    describe,
    differences,
    identity,
    keys_of,
    setting_of,
    without_folders,
)
from sloth.analysis.wording import clip
from sloth.runs.reading import Run

DevSet = tuple[str, str]  # a task, and the checksum of its dev rows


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


def dev_sets_of(run: Run) -> tuple[DevSet, ...]:
    checksums = run.metrics.get("dev_checksums") or {}
    # Without a checksum nothing says that another run has the same rows.
    return tuple((task, checksums.get(task) or f"unknown ({run.folder})") for task in sorted(run.tasks))


def group_runs(runs: Sequence[Run]) -> tuple[list[Group], list[LeftOut]]:
    settings = [setting_of(run) for run in runs]
    shown = differences(settings)
    groups: dict[tuple[str, tuple[DevSet, ...]], Group] = {}
    left_out = []
    for run, setting, values in zip(runs, settings, shown, strict=True):
        status, reason = run.status, clip(without_folders(run.error), 300)
        if status == "finished" and not run.tasks:
            status, reason = "unscored", "It has no dev scores."
        elif status == "finished":
            dev_sets = dev_sets_of(run)
            # A key that a later release added, and left at null, does not make a new setting.
            key = identity({key: value for key, value in setting.items() if value is not None})
            group = groups.setdefault((key, dev_sets), Group(setting, dev_sets))
            # Counting a seed twice would make the spread look smaller than it is.
            twin = next((other for other in group.runs if other.seed == run.seed), None)
            if twin is None:
                group.runs.append(run)
                continue
            status, reason = "repeat", f"It has the same setting and seed as {twin.folder}."
        left_out.append(LeftOut(status, _name(values, run.seed), str(run.folder), reason))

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


def _name(values: Setting, seed: int | None) -> str:
    return describe(values if seed is None else values | {"seed": seed})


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
            if cell not in present:
                values = {key: axis[value] for key, axis, value in zip(keys, axes, cell, strict=True)}
                yield LeftOut("missing", describe(values), None, "This cell of the grid has no run.")
