"""Comparing runs over their seeds, as `sloth compare` and a sweep's report do.

`groups` gathers the seeds of each setting, `building` makes a `table` for each set of scored rows,
`selectors` picks the baselines, and `testing` says which differences are more than noise. `formats`,
`paper_table` and `paper_figure` write the result.
"""

from collections.abc import Sequence

from sloth.reports.comparison.building import build_tables, without_the_metrics
from sloth.reports.comparison.groups import group_runs
from sloth.reports.comparison.selectors import assign_baselines, assign_labels, select_baselines
from sloth.reports.comparison.table import Comparison
from sloth.reports.comparison.testing import judge_differences
from sloth.reports.runs.reading import Run

__all__ = ["Comparison", "compare_runs"]


def compare_runs(
    runs: Sequence[Run],
    baseline: Sequence[str] = (),
    pair_seeds: bool = False,
    metrics: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Comparison:
    """Group runs that differ only in their seed, and test each group's mean score against a baseline's.

    Args:
        runs: Training runs and evaluations, finished or not.
        baseline: `KEY=VALUE` pairs or folders, all of which a baseline must fit. By default, each table's
            plainest setting is its baseline.
        pair_seeds: Whether to take differences seed by seed, where both sides have the same seeds.
        metrics: The metrics to compare by, such as `macro_f1`, `test/accuracy` or `NAME/spearman`. By
            default, each set's main metric.
        names: Names for rows, each as `SETTING: NAME`.

    Returns:
        A table for each dev set and each evaluation set, and one for each score that combines several.

    Raises:
        SlothError: If no run fits a baseline or a name, or none has one of the metrics.
    """
    groups, left_out = group_runs(runs)
    baseline_groups = select_baselines(groups, baseline)
    tables = build_tables(groups, metrics)
    if metrics:
        left_out += without_the_metrics(groups, tables, metrics)
    assign_labels(groups, tables, names)
    for table in tables:
        assign_baselines(table, baseline_groups)
    tested = judge_differences(tables, pair_seeds)
    return Comparison(tables, left_out, tested)
