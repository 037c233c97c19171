"""Groups of runs side by side: one table for each dev set, and one for each overall score."""

import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from sloth.analysis.groups import (
    DevSet,
    Group,
    LeftOut,
    Setting,
    by_value,
    describe,
    differences,
    group_runs,
    identity,
    keys_of,
    setting_of,
    shorten_paths,
)
from sloth.analysis.intervals import can_resample, resampled, scorer
from sloth.analysis.significance import Difference, SeedScores, difference, holm, verdict
from sloth.analysis.wording import show
from sloth.data.scores import RANKING_METRICS, from_0_to_1
from sloth.errors import SlothError, suggest
from sloth.runs.reading import Run, find_runs

Score = TypeVar("Score", float, np.ndarray)
Draws = dict[tuple[Run, str], np.ndarray]  # the resampled main scores of a run on a task

PLAIN_VALUES: tuple[object, ...] = (None, 0, [], "none", "cross", "linear", "labels")  # 0 is false too


@dataclass(eq=False)
class Entry:
    group: Group
    values: Setting  # only the keys that vary in its table
    scores: list[float]  # one for each seed
    baseline: "Entry | None" = None
    difference: Difference | None = None
    corrected_p: float | None = None
    verdict: str = "baseline"
    is_paired: bool = False  # with its baseline, seed by seed

    @property
    def name(self) -> str:
        """What sets it apart or, when no key does, the folder that holds its runs."""
        folders = [run.folder.resolve() for run in self.group.runs]
        return describe(self.values) or Path(commonpath(folders)).name

    @property
    def seeds(self) -> list[int | None]:
        return [run.seed for run in self.group.runs]

    @property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def sd(self) -> float | None:
        return stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def gain(self) -> float | None:
        return self.mean - self.baseline.mean if self.baseline else None

    @property
    def train_seconds(self) -> float | None:
        return self.mean_of("train_seconds")

    def mean_of(self, key: str) -> float | None:
        values = [run.metrics.get(key) for run in self.group.runs]
        return None if None in values else fmean(values)  # type: ignore[arg-type]


@dataclass
class Standings:
    dev_sets: tuple[DevSet, ...]  # several for an overall score
    metrics: dict[str, str]  # for each task
    rows: list[Entry]  # best first

    @property
    def is_overall(self) -> bool:
        return len(self.metrics) > 1

    @property
    def task(self) -> str:
        return "overall" if self.is_overall else next(iter(self.metrics))

    @property
    def metric(self) -> str:
        return "overall" if self.is_overall else self.metrics[self.task]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.group.runs]

    @property
    def examples(self) -> int:
        return sum(self.runs[0].metrics["dev"][task]["rows"] for task in self.metrics)

    @property
    def keys(self) -> list[str]:
        return keys_of(row.values for row in self.rows)

    @property
    def baselines(self) -> list[Entry]:
        return [row for row in self.rows if row.baseline is None]


@dataclass
class Comparison:
    tables: list[Standings]
    left_out: list[LeftOut]
    tested: list[Entry]  # the family that the correction is over


def compare_runs(runs: Sequence[Run], baseline: Sequence[str] = (), pair_seeds: bool = False) -> Comparison:
    """`baseline` holds key=value pairs or folders. Without any, each table's plainest setting is used."""
    groups, left_out = group_runs(runs)
    candidates = _fitting_groups(groups, baseline) if baseline else []
    targets = [group.dev_sets for group in groups if len(group.dev_sets) > 1]
    targets += [(dev_set,) for group in groups for dev_set in group.dev_sets]
    tables = [_table(target, groups, candidates) for target in dict.fromkeys(targets)]

    draws: Draws = {}
    for table in tables:
        if not table.is_overall and len(table.rows) > 1 and can_resample(table.metric):
            draws |= _resample(table)
    tested: dict[Entry, Difference] = {}
    for table in tables:
        scores = {row: _scores(row, table.metrics, draws) for row in table.rows}
        for row in table.rows:
            if row.baseline is None:
                continue
            ours, theirs = scores[row], scores[row.baseline]
            if ours and theirs:
                row.is_paired = pair_seeds and row.seeds == row.baseline.seeds
                tested[row] = difference(ours, theirs, row.is_paired)
            else:
                row.verdict = "not tested"
    for (row, found), p in zip(tested.items(), holm([found.p for found in tested.values()]), strict=True):
        row.difference, row.corrected_p, row.verdict = found, p, verdict(found, p)
    return Comparison(tables, left_out, list(tested))


def _table(dev_sets: tuple[DevSet, ...], groups: Sequence[Group], candidates: Sequence[Group]) -> Standings:
    members = [group for group in groups if set(dev_sets) <= set(group.dev_sets)]
    runs = [run for group in members for run in group.runs]
    metrics = {task: _shared_metric(runs, task) for task, _ in dev_sets}

    def score(run: Run) -> float:
        # A correlation is undefined when a model predicts a constant, which is no correlation at all.
        return _combine(metrics, {task: run.scores(task).get(metrics[task]) or 0.0 for task in metrics})

    rows = [
        Entry(group, values, list(map(score, group.runs)))
        for group, values in zip(members, differences([group.setting for group in members]), strict=True)
    ]
    baselines = [row for row in rows if row.group in candidates] or [min(rows, key=_complexity)]
    for row in rows:
        if all(row.values != baseline.values for baseline in baselines):
            nearest = _nearest(row, baselines)
            row.baseline = next(other for other in rows if other.values == nearest.values)
    return Standings(dev_sets, metrics, sorted(rows, key=lambda row: -row.mean))


def _shared_metric(runs: Sequence[Run], task: str) -> str:
    """Runs may have been selected by different metrics, but are compared by one: the commonest."""
    mains = [name for name, _ in Counter(run.main_metric(task) for run in runs).most_common()]
    shared = [name for name in mains if all(name in run.scores(task) for run in runs)] or mains
    return min(shared, key=lambda name: name in RANKING_METRICS)  # only runs selected by it can be tested


def _combine(metrics: dict[str, str], scores: dict[str, Score]) -> Score:
    """One task's score as it is, or the overall score of several."""
    if len(scores) == 1:
        return next(iter(scores.values()))
    parts = [from_0_to_1(metrics[task], score) for task, score in scores.items()]
    return sum(parts[1:], parts[0]) / len(parts)


def _resample(table: Standings) -> Draws:
    scorers, first = {}, None
    for run in table.runs:
        if predictions := run.predictions(table.task):
            first = first or (run, predictions.ids)
            if predictions.ids != first[1]:
                raise SlothError(
                    f"The {table.task} predictions in {run.folder} and {first[0].folder} are for different "
                    "examples, though their dev checksums agree. Restore the one that was edited."
                )
            if (answers := predictions.answers_for(table.metric)) is not None:
                classes = len(predictions.classes)
                scorers[run, table.task] = scorer(table.metric, predictions.labels, answers, classes)
    if not scorers:
        return {}
    # Seeded by task, so that the parts of an overall score are resampled independently.
    scores = resampled(list(scorers.values()), table.examples, seed=zlib.crc32(table.task.encode()))
    return dict(zip(scorers, np.nan_to_num(scores).T, strict=True))


def _scores(row: Entry, metrics: dict[str, str], draws: Draws) -> SeedScores | None:
    if any((run, task) not in draws for run in row.group.runs for task in metrics):
        return None
    columns = [_combine(metrics, {task: draws[run, task] for task in metrics}) for run in row.group.runs]
    return SeedScores(np.array(row.scores), np.column_stack(columns))


def baseline_folders(choices: Sequence[str]) -> list[str]:
    """The choices that are folders. Hydra can name one after its overrides, so an `=` does not settle it."""
    folders = [choice for choice in choices if Path(choice).is_dir()]
    for choice in choices:
        if choice not in folders and "=" not in choice:
            raise SlothError(f"The baseline {choice} is not a folder. Give one, or a value such as reg=none.")
    return folders


def _fitting_groups(groups: Sequence[Group], choices: Sequence[str]) -> list[Group]:
    """The groups that fit every choice: key=value, or a folder."""
    candidates, folders = list(groups), baseline_folders(choices)
    for choice in choices:
        fitting = _in_folder(groups, choice) if choice in folders else _with_value(groups, choice)
        candidates = [group for group in candidates if group in fitting]
    if not candidates:
        raise SlothError(
            f"No finished run fits the baseline {' '.join(choices)}. "
            "Run sloth compare without --baseline to see the settings."
        )
    return candidates


def _in_folder(groups: Sequence[Group], folder: str) -> list[Group]:
    wanted = {identity(setting_of(run)) for run in find_runs([folder])}
    return [group for group in groups if identity(group.setting) in wanted]


def _with_value(groups: Sequence[Group], choice: str) -> list[Group]:
    key, _, typed = choice.partition("=")
    settings = [group.setting for group in groups]
    if key == "seed":
        raise SlothError("A baseline is a setting over all of its seeds. Name another key, such as reg=none.")
    if key not in keys_of(settings):
        raise SlothError(f"No finished run has the key {key}. {suggest(key, keys_of(settings))}")
    spellings = {typed}
    with suppress(ValueError):
        spellings.add(show(float(typed)))  # 1e-3 is 0.001
    values = {
        group: (show(group.setting[key]), show(short[key]))
        for group, short in zip(groups, shorten_paths(settings), strict=True)
        if key in short
    }
    if fitting := [group for group, written in values.items() if spellings.intersection(written)]:
        return fitting
    known = ", ".join(dict.fromkeys(short for _, short in values.values()))
    raise SlothError(f"No finished run has {choice}. Choose from: {known}.")


def _complexity(row: Entry) -> tuple[bool, int, list[tuple[float, str]]]:
    """Least for the setting with the most turned off, then the lowest values. Scores play no part."""
    turned_off = sum(value in PLAIN_VALUES for value in row.values.values())
    return "models" in row.values, -turned_off, [by_value(show(value)) for value in row.values.values()]


def _nearest(row: Entry, baselines: Sequence[Entry]) -> Entry:
    """The plainest of those that agree on the most keys, so that like is compared with like."""

    def disagreement(other: Entry) -> int:
        return sum(item not in other.values.items() for item in row.values.items())

    return min(baselines, key=lambda other: (disagreement(other), _complexity(other)))
