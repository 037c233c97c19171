"""Groups of runs side by side: one table for each dev set, and one for each overall score."""

import math
import re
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

from sloth.config.keys import show
from sloth.data.scores import RANKING_METRICS, from_0_to_1, is_error, overall
from sloth.errors import SlothError, suggest
from sloth.reports.groups import (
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
from sloth.reports.intervals import RESAMPLES, can_resample, resampled, scorer
from sloth.reports.runs.reading import Run, find_runs
from sloth.reports.significance import Difference, SeedScores, difference, holm, verdict
from sloth.reports.wording import points

Score = TypeVar("Score", float, np.ndarray)
Draws = dict[tuple[Run, str, str], np.ndarray]  # the resampled scores of a run, by task and metric

COSTS = ("train_seconds", "train_tokens", "cross_validation_seconds", "megabytes")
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
    covers_rows: bool = True  # whether its interval covers the choice of dev rows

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
class ComparisonTable:
    dev_sets: tuple[DevSet, ...]  # several for an overall score
    metrics: dict[str, str]  # for each task
    rows: list[Entry]  # best first

    @property
    def is_error(self) -> bool:
        """Whether lower is better."""
        name, scores = self.metric.rpartition("/")[2], self.runs[0].metrics["dev"].get(self.task, {})
        return name in COSTS or self.metric.startswith("loss/") or is_error(scores, name)

    @property
    def has_direction(self) -> bool:
        """An added metric need not say which way is better."""
        added = self.runs[0].metrics["dev"].get(self.task, {}).get("added", {})
        return added.get(self.metric.rpartition("/")[2], "max") is not None

    @property
    def scale(self) -> int:
        """100 for a share or a correlation, as the papers give them."""
        is_bounded = all(abs(row.mean) <= 1 for row in self.rows) and self.metric != "lr"
        return 100 if is_bounded and not self.is_error else 1

    def show(self, value: float | None, sign: str = "") -> str:
        if self.scale > 1 or value is None:
            return points(value, sign)
        size = max(abs(row.mean) for row in self.rows)
        return f"{value:{sign}z,.{max(3 - math.floor(math.log10(size or 1)), 0)}f}"

    @property
    def can_resample(self) -> bool:
        """From the dev predictions. An added metric's code is not at hand."""
        return all(
            can_resample(metric)
            and all(metric not in run.metrics["dev"][task].get("added", ()) for run in self.runs)
            for task, metric in self.metrics.items()
        )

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
    tables: list[ComparisonTable]
    left_out: list[LeftOut]
    tested: list[Entry]  # the family that the correction is over


def compare_runs(
    runs: Sequence[Run], baseline: Sequence[str] = (), pair_seeds: bool = False, metrics: Sequence[str] = ()
) -> Comparison:
    """`baseline` holds key=value pairs or folders. Without any, each table's plainest setting is used.

    With `metrics`, each task has a table for each of those that it has, in place of its main one.
    """
    groups, left_out = group_runs(runs)
    candidates = _fitting_groups(groups, baseline) if baseline else []
    targets = [group.dev_sets for group in groups if len(group.dev_sets) > 1]
    targets += [(dev_set,) for group in groups for dev_set in group.dev_sets]
    # history.csv's names, SPLIT/TASK/METRIC, will do too.
    names = [re.sub(r"^(dev|train|test)/[^/]+/", r"\1/", name).removeprefix("dev/") for name in metrics]
    _check_logged(names, groups)
    tables = [
        table
        for target in dict.fromkeys(targets)
        for name in dict.fromkeys(names or [None])  # type: ignore[list-item]
        if (table := _table(target, groups, candidates, name))
    ]
    if names:
        left_out += _without_the_metrics(groups, tables, names)
    draws: Draws = {}
    for table in tables:
        if not table.is_overall and len(table.rows) > 1 and table.can_resample:
            draws |= _resample(table)
    tested: dict[Entry, Difference] = {}
    signs: dict[Entry, int] = {}
    for table in tables:
        over_seeds = not table.can_resample or (table.is_overall and bool(names))
        scores = {
            row: _by_seed(row) if over_seeds else _scores(row, table.metrics, draws) for row in table.rows
        }
        signs |= dict.fromkeys(table.rows, -1 if table.is_error else int(table.has_direction))
        for row in table.rows:
            if row.baseline is None:
                continue
            ours, theirs = scores[row], scores[row.baseline]
            if ours and theirs:
                row.covers_rows = not over_seeds
                row.is_paired = pair_seeds and row.seeds == row.baseline.seeds
                tested[row] = difference(ours, theirs, row.is_paired)
            else:
                row.verdict = "not tested"
    for (row, found), p in zip(tested.items(), holm([found.p for found in tested.values()]), strict=True):
        row.difference, row.corrected_p, row.verdict = found, p, verdict(found, p, signs[row])
    return Comparison(tables, left_out, list(tested))


def _without_the_metrics(
    groups: list[Group], tables: list[ComparisonTable], names: list[str]
) -> list[LeftOut]:
    shown = {row.group for table in tables for row in table.rows}
    return [
        LeftOut("unscored", describe(values), None, f"It has no {' or '.join(names)}.")
        for group, values in zip(groups, differences([group.setting for group in groups]), strict=True)
        if group not in shown
    ]


def _check_logged(names: Sequence[str], groups: Sequence[Group]) -> None:
    runs = [run for group in groups for run in group.runs] if names else []
    known = dict.fromkeys(name for run in runs for task in run.tasks for name in run.values(task))
    for name in (name for name in names if runs and name not in known):
        raise SlothError(f"No run has logged {name}. {suggest(name, known)}")


def _table(
    dev_sets: tuple[DevSet, ...], groups: Sequence[Group], candidates: Sequence[Group], metric: str | None
) -> ComparisonTable | None:
    """Of the groups that have these dev sets, and `metric` if one is named."""
    members, task = [group for group in groups if set(dev_sets) <= set(group.dev_sets)], dev_sets[0][0]
    if metric == "overall":
        members, metric = [group for group in members if group.dev_sets == dev_sets], None
    elif metric:
        members = [
            group for group in members if all(run.values(task).get(metric) is not None for run in group.runs)
        ]
    if not members or (metric and len(dev_sets) > 1):
        return None
    runs = [run for group in members for run in group.runs]
    metrics = {task: metric or _shared_metric(runs, task) for task, _ in dev_sets}

    def score(run: Run) -> float:
        if metric:
            return run.values(task)[metric] or 0.0
        own = {task: run.metrics["dev"][task] | {"metric": name} for task, name in metrics.items()}
        # A correlation is undefined when a model predicts a constant, which is no correlation at all.
        return overall(own) if len(own) > 1 else own[task].get(metrics[task]) or 0.0

    rows = [
        Entry(group, values, list(map(score, group.runs)))
        for group, values in zip(members, differences([group.setting for group in members]), strict=True)
    ]
    baselines = [row for row in rows if row.group in candidates] or [min(rows, key=_complexity)]
    for row in rows:
        if all(row.values != baseline.values for baseline in baselines):
            nearest = _nearest(row, baselines)
            row.baseline = next(other for other in rows if other.values == nearest.values)
    table = ComparisonTable(dev_sets, metrics, rows)
    table.rows = sorted(rows, key=lambda row: row.mean, reverse=not table.is_error)
    return table


def _shared_metric(runs: Sequence[Run], task: str) -> str:
    """Runs may have been selected by different metrics, but are compared by one: the commonest."""
    mains = [name for name, _ in Counter(run.main_metric(task) for run in runs).most_common()]
    candidates = (
        [name for name in names if all(name in run.scores(task) for run in runs)]
        for names in (mains, runs[0].scores(task))
    )
    shared = next(filter(None, candidates), mains)
    return min(shared, key=lambda name: name in RANKING_METRICS)  # only runs selected by it can be tested


def _combine(metrics: dict[str, str], scores: dict[str, Score]) -> Score:
    """One task's score as it is, or the overall score of several."""
    if len(scores) == 1:
        return next(iter(scores.values()))
    parts = [from_0_to_1(metrics[task], score) for task, score in scores.items()]
    return sum(parts[1:], parts[0]) / len(parts)


def _resample(table: ComparisonTable) -> Draws:
    """Score every run of a table on the same resamples of its dev rows, or of their groups."""
    scorers = {}
    first = None
    group_ids = None
    for run in table.runs:
        if predictions := run.predictions(table.task):
            first = first or (run, predictions.ids)
            group_ids = group_ids or predictions.group_ids
            if predictions.ids != first[1]:
                raise SlothError(
                    f"The {table.task} predictions in {run.folder} and {first[0].folder} are for different "
                    "examples, though their dev checksums agree. Restore the one that was edited."
                )
            if (answers := predictions.answers_for(table.metric)) is not None:
                classes = len(predictions.classes)
                scorers[run, table.task, table.metric] = scorer(
                    table.metric, predictions.labels, answers, classes
                )
    if not scorers:
        return {}
    # Seeded by task, so that the parts of an overall score are resampled independently.
    seed = zlib.crc32(table.task.encode())
    scores = resampled(list(scorers.values()), table.examples, seed, group_ids)
    return dict(zip(scorers, np.nan_to_num(scores).T, strict=True))


def _scores(row: Entry, metrics: dict[str, str], draws: Draws) -> SeedScores | None:
    if any((run, *scored) not in draws for run in row.group.runs for scored in metrics.items()):
        return None
    columns = [
        _combine(metrics, {task: draws[run, task, metrics[task]] for task in metrics})
        for run in row.group.runs
    ]
    return SeedScores(np.array(row.scores), np.column_stack(columns))


def _by_seed(row: Entry) -> SeedScores | None:
    """With resamples that are all alike, `difference` is Welch's test."""
    scores = np.array(row.scores)
    return SeedScores(scores, np.tile(scores, (RESAMPLES, 1))) if len(scores) > 1 else None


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
