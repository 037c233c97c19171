"""Gathering the runs that differ only in their seed, and listing the runs that are left out or missing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from sloth.data.scores import Scores, figures
from sloth.reports.runs.reading import Run
from sloth.reports.runs.settings import Setting, describe, identity, keys_of, setting_of, varying_values
from sloth.reports.wording import clip, without_folders

FULL_ENOUGH = 0.75  # the share of its cells that a sweep must have to count as a grid
# A file with one of these names says nothing by itself, and so its set is named after its folder too.
SPLIT_NAMES = ("dev", "test", "train", "valid", "validation", "val", "eval", "mean", "overall")


class ScoredSet(NamedTuple):
    """Labelled rows that runs were scored on: a task's dev set, or an evaluation set.

    Attributes:
        task: The name of the task.
        checksum: The checksum of the rows. Scores are compared only where it agrees.
        name: The name of an evaluation set, and None for a dev set.
    """

    task: str
    checksum: str
    name: str | None = None

    @property
    def is_dev(self) -> bool:
        """Whether the rows are a task's dev set, and not an extra evaluation set."""
        return self.name is None

    @property
    def title(self) -> str:
        """The set's name in tables: an evaluation set's own name, or a dev set's task."""
        return self.name or self.task


class Result(NamedTuple):
    """One run's scores on one set of rows, which are at `[split][key]` in its metrics.json."""

    run: Run
    split: str
    key: str

    @property
    def scores(self) -> Scores:
        """The scores as metrics.json has them, with the number of rows and the other details."""
        return self.run.metrics[self.split][self.key]

    def values(self) -> dict[str, float | None]:
        """Return every number that the runs can be compared by on this set."""
        if self.split == "dev":
            return self.run.values(self.key)
        return figures(self.scores)


@dataclass(eq=False)
class Group:
    """The finished runs of one setting, which is a config apart from its seed.

    Attributes:
        run: The first of them, whose config stands for all.
        dev_sets: The dev sets that they share.
        results: For each set of rows, the result of each seed that was scored on it.
        stopped_rivals: The jobs of the same sweep and data set that `prune` has stopped.
    """

    run: Run
    dev_sets: tuple[ScoredSet, ...]
    results: dict[ScoredSet, dict[int | None, Result]] = field(default_factory=dict)
    stopped_rivals: list[Run] = field(default_factory=list)

    @property
    def setting(self) -> Setting:
        """The config values that the runs share."""
        return setting_of(self.run)

    @property
    def evaluation_sets(self) -> tuple[ScoredSet, ...]:
        """The evaluation sets that at least one seed was scored on."""
        return tuple(scored_set for scored_set in self.results if not scored_set.is_dev)

    def seeds_scored_on(self, scored_sets: Sequence[ScoredSet]) -> list[int | None]:
        """Return, in order, the seeds that have a result on every one of the sets."""
        seeds = set.intersection(*(set(self.results.get(scored_set, ())) for scored_set in scored_sets))
        return sorted(seeds, key=lambda seed: seed or 0)


@dataclass(frozen=True)
class LeftOut:
    """A run that is in no table, or one that a sweep should have and does not.

    Attributes:
        status: The run's own status, or "missing", "repeat", "unscored" or "incomplete".
        setting: The values that tell it from the other runs.
        folder: Its folder, if it exists.
        reason: A sentence that says why it is left out.
    """

    status: str
    setting: str
    folder: str | None
    reason: str


def group_runs(runs: Sequence[Run]) -> tuple[list[Group], list[LeftOut]]:
    """Group the finished runs by their setting and their dev sets.

    A run of `sloth evaluate -o` counts as a result on a dev set if some training run has the same rows as
    its dev set. Otherwise its file is an evaluation set, like those of `dataset.eval`.

    Args:
        runs: Training runs and evaluations, finished or not.

    Returns:
        The groups, and the runs that are in no group or are missing from a sweep.
    """
    shown_values = varying_values(runs)
    groups = _Groups()
    problems: dict[Run, tuple[str, str]] = {}
    stopped_runs = [run for run in runs if run.status == "stopped"]
    stopped_settings = {_setting_in_sweep(run) for run in stopped_runs}
    # Evaluations come last, because they join the groups and sets of the training runs.
    for run in sorted(runs, key=lambda run: run.is_evaluation):
        if run.status != "finished":
            problems[run] = (run.status, clip(without_folders(run.error), 300))
        elif stopped_settings and _setting_in_sweep(run) in stopped_settings:
            reason = "Other seeds of its setting were stopped, so its score would flatter their mean."
            problems[run] = ("incomplete", f"{reason} Finish them with prune=false.")
        elif not (run.tasks or run.evaluation_sets):
            problems[run] = ("unscored", "It has no dev scores.")
        else:
            twin = groups.add(run)
            if twin:  # counting a seed twice would make the spread look smaller than it is
                problems[run] = ("repeat", f"It has the same setting and seed as {twin.folder}.")
    for group in groups.as_list():
        group.stopped_rivals = [run for run in stopped_runs if _are_rivals(run, group.run)]

    left_out = []
    # Gaps are looked for within each folder, because one sweep's seeds say nothing about another's.
    sweeps: dict[Path, dict[Run, Setting]] = {}
    for run, values in zip(runs, shown_values, strict=True):
        if run.seed is not None:
            sweeps.setdefault(run.folder.parent, {})[run] = values
            values = values | {"seed": run.seed}
        if run in problems:
            status, reason = problems[run]
            left_out.append(LeftOut(status, describe(values), str(run.folder), reason))
    for sweep in sweeps.values():
        left_out += _missing_seeds(sweep)
        left_out += _missing_cells(sweep)
    return groups.as_list(), left_out


def _setting_in_sweep(run: Run) -> tuple[Path, str]:
    return run.folder.resolve().parent, identity(setting_of(run))


def _are_rivals(run: Run, other: Run) -> bool:
    if run.folder.parent != other.folder.parent:
        return False
    return run.config.get("dataset", {}).get("name") == other.config.get("dataset", {}).get("name")


class _Groups:
    """Sorts finished runs into groups. Training runs must be added before evaluations."""

    def __init__(self) -> None:
        self.by_setting: dict[str, list[Group]] = {}
        self.known_sets: dict[tuple[str, str], ScoredSet] = {}  # by task and checksum

    def as_list(self) -> list[Group]:
        return [group for groups in self.by_setting.values() for group in groups]

    def add(self, run: Run) -> Run | None:
        """Add a run's results to its group. If it only repeats an earlier run, return that run."""
        results = self._results_of(run)
        group = self._group_for(run, tuple(scored_set for scored_set in results if scored_set.is_dev))
        kept = [
            group.results.setdefault(scored_set, {}).setdefault(run.seed, result)
            for scored_set, result in results.items()
        ]
        if any(result.run is run for result in kept):
            return None
        return kept[0].run

    def _results_of(self, run: Run) -> dict[ScoredSet, Result]:
        results = {}
        checksums = run.metrics.get("dev_checksums") or {}
        for task in sorted(run.tasks):
            # Without a checksum, nothing says that another run has the same rows.
            checksum = checksums.get(task) or f"unknown ({run.folder})"
            if run.is_evaluation:
                named_set = ScoredSet(task, checksum, _name_of_evaluated_file(run, task))
                scored_set = self.known_sets.setdefault((task, checksum), named_set)
            else:
                scored_set = ScoredSet(task, checksum)
                self.known_sets[task, checksum] = scored_set
            results[scored_set] = Result(run, "dev", task)

        for name in run.evaluation_sets:
            task = run.metrics["eval_tasks"][name]["name"]
            scored_set = ScoredSet(task, run.metrics["eval_checksums"][name], name)
            self.known_sets.setdefault((scored_set.task, scored_set.checksum), scored_set)
            results[scored_set] = Result(run, "eval", name)
        return results

    def _group_for(self, run: Run, dev_sets: tuple[ScoredSet, ...]) -> Group:
        # A key that a later release added, and left at null, does not make a new setting.
        key = identity({key: value for key, value in setting_of(run).items() if value is not None})
        candidates = self.by_setting.setdefault(key, [])
        for group in candidates:
            # An evaluation has one file's scores, and belongs with its setting's scores on the others.
            if group.dev_sets == dev_sets or run.is_evaluation:
                return group
        group = Group(run, dev_sets)
        candidates.append(group)
        return group


def _name_of_evaluated_file(run: Run, task: str) -> str:
    file = PurePath(str(run.config.get("data") or task))
    name = PurePath(file.name.removesuffix(".gz")).stem
    if name.lower() in SPLIT_NAMES:
        return f"{file.parent.name or task}-{name}"
    return name


def _missing_seeds(sweep: dict[Run, Setting]) -> Iterator[LeftOut]:
    """Find the settings that have fewer runs than the fullest one, and name the seeds that they lack."""
    seeds_by_setting: dict[str, set[int]] = {}
    for run, values in sweep.items():
        seeds_by_setting.setdefault(describe(values), set()).add(run.config["seed"])
    fullest = max(seeds_by_setting.values(), key=len)
    for name, seeds in seeds_by_setting.items():
        if len(seeds) < len(fullest):
            missing = ",".join(map(str, sorted(fullest - seeds)))
            yield LeftOut("missing", f"{name} seed={missing}", None, "Other settings have these seeds.")


def _missing_cells(sweep: dict[Run, Setting]) -> Iterator[LeftOut]:
    """Find the combinations of values that have no run, in a sweep that is nearly a full grid."""
    settings = list(sweep.values())
    keys = [key for key in keys_of(settings) if all(key in setting for setting in settings)]
    axes = [{identity(setting[key]): setting[key] for setting in settings} for key in keys]
    runs_by_cell = {tuple(identity(values[key]) for key in keys): run for run, values in sweep.items()}
    if len(runs_by_cell) < FULL_ENOUGH * math.prod(map(len, axes)):
        return

    # Jobs that differ only in keys with no effect share one run, which fills all of their cells.
    filled: set[tuple[str, ...]] = set()
    for cell, run in runs_by_cell.items():
        idle_keys = _keys_without_effect(run)
        covered = [
            list(axis) if key in idle_keys else [value]
            for key, axis, value in zip(keys, axes, cell, strict=True)
        ]
        filled.update(itertools.product(*covered))

    for cell in itertools.product(*axes):
        if cell not in filled:
            values = {key: axis[value] for key, axis, value in zip(keys, axes, cell, strict=True)}
            yield LeftOut("missing", describe(values), None, "This cell of the grid has no run.")


def _keys_without_effect(run: Run) -> set[str]:
    """Return the commonly swept keys that this run did not read."""
    setting = setting_of(run)
    keys = set()
    if not setting.get("head.layers"):
        keys |= {"head.layernorm", "head.width"}
        if setting.get("model.name") == "sbert" and _compares_by_cosine(
            run, setting.get("head.pair", "auto")
        ):
            keys.add("head.dropout")
    if setting.get("backbone.freeze"):
        keys |= {"backbone.dropout", "optim.layer_decay"}
    if not setting.get("backbone.lora.rank"):
        keys.add("backbone.lora.alpha")
    return keys


def _compares_by_cosine(run: Run, pair: str) -> bool:
    tasks = run.metrics.get("tasks", {}).values()
    has_classes = any(task.get("classes") for task in tasks)
    return pair == "cosine" or (pair == "auto" and bool(tasks) and not has_classes)
