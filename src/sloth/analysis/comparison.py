"""Groups of runs side by side: one table for each dev set, and one for each overall score."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import commonpath
from pathlib import Path
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from sloth.analysis import baselines
from sloth.analysis.groups import DevSet, Group, LeftOut, group_runs
from sloth.analysis.intervals import resampled, scorer
from sloth.analysis.settings import Setting, describe, differences, keys_of
from sloth.analysis.significance import Difference, Scores, difference, holm, verdict
from sloth.data.scores import RANKING_METRICS, from_0_to_1
from sloth.errors import SlothError
from sloth.runs.reading import Run

Score = TypeVar("Score", float, np.ndarray)
Draws = dict[tuple[Run, str], np.ndarray]  # the resampled main scores of a run on a task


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
        durations = [run.metrics.get("train_seconds") for run in self.group.runs]
        return None if None in durations else fmean(durations)  # type: ignore[arg-type]


@dataclass
class Standings:
    dev_sets: tuple[DevSet, ...]  # several for an overall score
    metrics: dict[str, str]  # for each task
    rows: list[Entry]  # best first

    @property
    def tasks(self) -> list[str]:
        return [task for task, _ in self.dev_sets]

    @property
    def task(self) -> str:
        return self.tasks[0] if len(self.tasks) == 1 else "overall"

    @property
    def metric(self) -> str:
        return self.metrics[self.task] if len(self.tasks) == 1 else "overall"

    @property
    def examples(self) -> int:
        return sum(self.rows[0].group.runs[0].metrics["dev"][task]["rows"] for task in self.tasks)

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
    tested: list[Entry] = field(default_factory=list)  # the family that the correction is over


def compare_runs(runs: Sequence[Run], baseline: Sequence[str] = (), pair_seeds: bool = False) -> Comparison:
    """`baseline` holds key=value pairs or folders. Without any, each table's plainest setting is used."""
    groups, left_out = group_runs(runs)
    candidates = baselines.matching(groups, baseline) if baseline else []
    targets = [group.dev_sets for group in groups if len(group.dev_sets) > 1]
    targets += [(dev_set,) for group in groups for dev_set in group.dev_sets]
    tables = [_table(target, groups, candidates) for target in dict.fromkeys(targets)]

    draws: Draws = {}
    for table in tables:
        if len(table.dev_sets) == 1 and len(table.rows) > 1:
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
    tasks = [task for task, _ in dev_sets]
    members = [group for group in groups if set(dev_sets) <= set(group.dev_sets)]
    metrics = {task: _shared_metric([run for group in members for run in group.runs], task) for task in tasks}
    rows = [
        # A correlation is undefined when a model predicts a constant, which is no correlation at all.
        Entry(
            group,
            values,
            [
                _combine(metrics, {t: run.scores(t).get(metrics[t]) or 0.0 for t in tasks})
                for run in group.runs
            ],
        )
        for group, values in zip(members, differences([group.setting for group in members]), strict=True)
    ]
    chosen = [row.values for row in rows if row.group in candidates]
    chosen = chosen or [baselines.plainest([row.values for row in rows])]
    for row in rows:
        if row.values not in chosen:
            values = baselines.nearest(row.values, chosen)
            row.baseline = next(other for other in rows if other.values == values)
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
    for run in (run for row in table.rows for run in row.group.runs):
        if predictions := run.predictions(table.task):
            first = first or (run, predictions.ids)
            if predictions.ids != first[1]:
                raise SlothError(
                    f"The {table.task} predictions in {run.folder} and {first[0].folder} are for different "
                    "examples, though their dev checksums agree. Restore the one that was edited."
                )
            if (answers := predictions.answers_for(table.metric)) is not None:
                scorers[run, table.task] = scorer(
                    table.metric, predictions.labels, answers, len(predictions.classes)
                )
    if not scorers:
        return {}
    # Seeded by task, so that the parts of an overall score are resampled independently.
    scores = resampled(list(scorers.values()), table.examples, seed=zlib.crc32(table.task.encode()))
    return dict(zip(scorers, np.nan_to_num(scores).T, strict=True))


def _scores(row: Entry, metrics: dict[str, str], draws: Draws) -> Scores | None:
    if any((run, task) not in draws for run in row.group.runs for task in metrics):
        return None
    columns = [_combine(metrics, {task: draws[run, task] for task in metrics}) for run in row.group.runs]
    return Scores(np.array(row.scores), np.column_stack(columns))
