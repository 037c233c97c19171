"""The result of a comparison: tables whose rows are settings, each with its scores over seeds."""

import math
from dataclasses import dataclass, field
from os.path import commonpath
from pathlib import Path
from statistics import fmean, stdev

from sloth.data.scores import is_error
from sloth.reports.comparison.groups import Group, LeftOut, Result, ScoredSet
from sloth.reports.comparison.significance import Difference
from sloth.reports.intervals import can_resample
from sloth.reports.runs.reading import GRADIENT_NORM, Run
from sloth.reports.runs.settings import Setting, describe, keys_of
from sloth.reports.wording import numbered, points

COSTS = ("train_seconds", "train_tokens", "cross_validation_seconds", "megabytes")  # lower is better


@dataclass(eq=False)
class Row:
    """One row of a comparison table: the runs that share a config, with a score for each seed.

    Attributes:
        group: The setting's runs.
        values: The setting's values of the keys that vary in the table.
        results: For each of the table's sets, the result of each seed.
        scores: Each seed's score.
        set_scores: In a mean over evaluation sets, each seed's score on each set, by the set's name.
        label: The name that the user gave it, if any.
        label_rank: The position of that name among the user's names.
        baseline: The row that it is measured against, or None if it is a baseline itself.
        difference: Its difference from the baseline, if that could be tested.
        corrected_p: The p-value of that difference, after Holm's correction.
        verdict: What the test says, such as "better" or "within noise".
        is_paired: Whether the difference was taken seed by seed.
        covers_rows: Whether the difference's interval covers the choice of rows, as well as the seeds.
    """

    group: Group
    values: Setting
    results: dict[ScoredSet, list[Result]]
    scores: list[float]
    set_scores: dict[str, list[float]] = field(default_factory=dict)
    label: str | None = None
    label_rank: float = math.inf
    baseline: "Row | None" = None
    difference: Difference | None = None
    corrected_p: float | None = None
    verdict: str = "baseline"
    is_paired: bool = False
    covers_rows: bool = True

    @property
    def runs(self) -> list[Run]:
        """The run of each seed."""
        first_set_results = next(iter(self.results.values()))
        return [result.run for result in first_set_results]

    @property
    def name(self) -> str:
        """The row's name: the user's, or else the config values that set it apart, or else its folder."""
        if self.label:
            return self.label
        if self.values:
            return describe(self.values)
        return Path(commonpath([run.folder.resolve() for run in self.runs])).name

    @property
    def seeds(self) -> list[int | None]:
        """The seeds, in the order of `scores`."""
        return [run.seed for run in self.runs]

    @property
    def mean(self) -> float:
        """The mean score over seeds."""
        return fmean(self.scores)

    @property
    def sd(self) -> float | None:
        """The standard deviation of the score over seeds, or None if there is only one."""
        return standard_deviation(self.scores)

    @property
    def gain(self) -> float | None:
        """The mean minus the baseline's mean, or None for a baseline."""
        if self.baseline is None:
            return None
        return self.mean - self.baseline.mean

    def mean_of(self, key: str) -> float | None:
        """Average a number of metrics.json, such as `train_seconds`, over seeds. None if a run lacks it."""
        if any(run.metrics.get(key) is None for run in self.runs):
            return None
        return fmean(run.metrics[key] for run in self.runs)


@dataclass(eq=False)
class ComparisonTable:
    """The settings that were scored on the same rows, side by side.

    A table of several dev sets shows their overall score, and one of several evaluation sets their mean.

    Attributes:
        metrics: The sets of rows, each with the metric that is compared on it.
        rows: The settings, best first.
    """

    metrics: dict[ScoredSet, str]
    rows: list[Row]

    @property
    def sets(self) -> list[ScoredSet]:
        """The sets of rows that the scores come from."""
        return list(self.metrics)

    @property
    def set_titles(self) -> list[str]:
        """The name of each set. One whose name an earlier set has too is numbered."""
        return numbered([scored_set.title for scored_set in self.sets])

    @property
    def is_dev(self) -> bool:
        """Whether the scores are of dev sets, and not of evaluation sets."""
        return self.sets[0].is_dev

    @property
    def is_combined(self) -> bool:
        """Whether the score combines several sets."""
        return len(self.metrics) > 1

    @property
    def is_overall(self) -> bool:
        """Whether the score is the overall one of several tasks' dev sets."""
        return self.is_combined and self.is_dev

    @property
    def is_mean(self) -> bool:
        """Whether the score is the mean over several evaluation sets."""
        return self.is_combined and not self.is_dev

    @property
    def subject(self) -> str:
        """What was scored, in a word: a task, an evaluation set, "overall" or "mean"."""
        if self.is_overall:
            return "overall"
        if self.is_mean:
            return "mean"
        return self.sets[0].title

    @property
    def task(self) -> str:
        """The name of the task, or the subject if there are several tasks."""
        if len({scored_set.task for scored_set in self.sets}) > 1:
            return self.subject
        return self.sets[0].task

    @property
    def metric(self) -> str:
        """The name of the metric, or "overall"."""
        if self.is_overall:
            return "overall"
        return self.metrics[self.sets[0]]

    @property
    def runs(self) -> list[Run]:
        """The runs of every row, those of the best setting first."""
        return [run for row in self.rows for run in row.runs]

    def results(self, scored_set: ScoredSet | None = None) -> list[Result]:
        """Return every row's results on one of the table's sets, which is by default the first."""
        return [result for row in self.rows for result in row.results[scored_set or self.sets[0]]]

    @property
    def examples(self) -> int:
        """The number of rows or queries that each run was scored on."""
        return sum(self.results(scored_set)[0].scores["rows"] for scored_set in self.sets)

    @property
    def keys(self) -> list[str]:
        """The config keys that vary between the rows."""
        return keys_of(row.values for row in self.rows)

    @property
    def has_labels(self) -> bool:
        """Whether the user has named one of the rows."""
        return any(row.label for row in self.rows)

    @property
    def baselines(self) -> list[Row]:
        """The rows that the others are measured against."""
        return [row for row in self.rows if row.baseline is None]

    @property
    def lower_is_better(self) -> bool:
        """Whether the metric is an error or a cost."""
        if self._bare_metric in COSTS or self.metric.startswith("loss/"):
            return True
        return is_error(self.results()[0].scores, self._bare_metric)

    @property
    def has_direction(self) -> bool:
        """Whether it is known which way is better. A user's own metric need not say."""
        directions = self.results()[0].scores.get("added", {})
        return self.metric != GRADIENT_NORM and directions.get(self._bare_metric, "max") is not None

    @property
    def _bare_metric(self) -> str:
        return self.metric.rpartition("/")[2]

    @property
    def can_resample(self) -> bool:
        """Whether the scores can be computed again from predictions. A user's own metric's cannot."""
        for scored_set, metric in self.metrics.items():
            is_added = any(metric in result.scores.get("added", ()) for result in self.results(scored_set))
            if is_added or not can_resample(metric):
                return False
        return True

    @property
    def scale(self) -> int:
        """What scores are multiplied by for display: 100 for a share or a correlation, as in the papers."""
        is_bounded = all(abs(row.mean) <= 1 for row in self.rows) and self.metric not in ("lr", GRADIENT_NORM)
        if is_bounded and not self.lower_is_better:
            return 100
        return 1

    def format_score(self, value: float | None, sign: str = "") -> str:
        """Write a score, a spread or a gain on the table's scale.

        Args:
            value: The number as it was logged, or None for a dash.
            sign: "+" to write the sign of a positive number too.
        """
        if self.scale > 1 or value is None:
            return points(value, sign)
        largest = max(abs(row.mean) for row in self.rows)
        decimals = max(3 - math.floor(math.log10(largest or 1)), 0)  # four significant digits of the largest
        return f"{value:{sign}z,.{decimals}f}"


@dataclass
class Comparison:
    """Everything that `sloth compare` has found.

    Attributes:
        tables: A table for each set of rows and metric.
        left_out: The runs that are in no table, or are missing.
        tested: The rows that were tested against a baseline, over which the p-values are corrected.
    """

    tables: list[ComparisonTable]
    left_out: list[LeftOut]
    tested: list[Row]


def standard_deviation(scores: list[float]) -> float | None:
    """Return the sample standard deviation of the seeds' scores, or None if there is only one seed."""
    if len(scores) < 2:
        return None
    return stdev(scores)
