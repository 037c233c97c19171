"""Choosing the tables of a comparison, and filling them with each setting's scores."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from sloth.data.scores import CORRELATIONS, RANKING_METRICS, figures, main_metric, overall
from sloth.errors import SlothError, suggest
from sloth.reports.comparison.groups import Group, LeftOut, Result, ScoredSet
from sloth.reports.comparison.table import ComparisonTable, Row
from sloth.reports.runs.settings import describe, varying_values


def build_tables(groups: Sequence[Group], requested: Sequence[str] = ()) -> list[ComparisonTable]:
    """Build a comparison table for each dev or evaluation set, and for the averages over such sets.

    Args:
        groups: The settings to compare.
        requested: The metrics that the user named. Each set gets a table for each of them that it has. By
            default, it gets one for its main metric.

    Returns:
        The tables of the dev sets, and then those of the evaluation sets. They have no baselines yet.

    Raises:
        SlothError: If no run has one of the requested metrics.
    """
    _check_logged(groups, requested)
    scored_sets = list(dict.fromkeys(scored_set for group in groups for scored_set in group.results))
    dev_tables = list(_overall_tables(groups, requested))
    evaluation_tables: list[ComparisonTable] = []
    for scored_set in scored_sets:
        tables = dev_tables if scored_set.is_dev else evaluation_tables
        tables += _tables_of_set(scored_set, groups, requested)
    return [*dev_tables, *evaluation_tables, *_mean_tables(evaluation_tables)]


def without_the_metrics(
    groups: Sequence[Group], tables: Sequence[ComparisonTable], requested: Sequence[str]
) -> list[LeftOut]:
    """List the settings that are in no table, because they have none of the metrics that the user named.

    Args:
        groups: All settings.
        tables: The tables that were built from them.
        requested: The metrics that the user named.
    """
    in_a_table = {row.group for table in tables for row in table.rows}
    reason = f"It has no {' or '.join(requested)}."
    return [
        LeftOut("unscored", describe(values), None, reason)
        for group, values in zip(groups, varying_values([group.run for group in groups]), strict=True)
        if group not in in_a_table
    ]


def _metric_on(scored_set: ScoredSet, requested: str) -> str:
    """Strip a prefix such as `dev/` or `eval/NAME/` from a metric's name, if it names the scored set."""
    if scored_set.is_dev:
        without_task = re.sub(r"^(dev|train|test)/[^/]+/", r"\1/", requested)  # as history.csv names it
        return without_task.removeprefix("dev/")
    for prefix in (f"eval/{scored_set.name}/", f"{scored_set.name}/", "eval/"):
        if requested.startswith(prefix):
            return requested.removeprefix(prefix)
    return requested


def _check_logged(groups: Sequence[Group], requested: Sequence[str]) -> None:
    if not (groups and requested):
        return
    logged: dict[ScoredSet, dict[str, float | None]] = {}
    for group in groups:
        for scored_set, by_seed in group.results.items():
            for result in by_seed.values():
                logged.setdefault(scored_set, {}).update(result.values())

    for name in requested:
        if any(_metric_on(scored_set, name) in metrics for scored_set, metrics in logged.items()):
            continue
        known = [metric for metrics in logged.values() for metric in metrics]
        for scored_set, metrics in logged.items():
            if not scored_set.is_dev:
                known += [f"{scored_set.name}/{metric}" for metric in metrics]
        raise SlothError(f"No run has logged {name}. {suggest(name, dict.fromkeys(known))}")


def _overall_tables(groups: Sequence[Group], requested: Sequence[str]) -> Iterator[ComparisonTable]:
    """Build a table for each combination of dev sets that multi-task runs have."""
    if requested and not {"overall", "dev/overall"} & set(requested):
        return
    for dev_sets in dict.fromkeys(group.dev_sets for group in groups if len(group.dev_sets) > 1):
        members = [group for group in groups if group.seeds_scored_on(dev_sets)]
        if requested:
            members = [group for group in members if group.dev_sets == dev_sets]
        yield _table({dev_set: _shared_metric(members, dev_set) for dev_set in dev_sets}, members)


def _tables_of_set(
    scored_set: ScoredSet, groups: Sequence[Group], requested: Sequence[str]
) -> Iterator[ComparisonTable]:
    scored = [group for group in groups if scored_set in group.results]
    if not requested:
        yield _table({scored_set: _shared_metric(scored, scored_set)}, scored)
        return

    for metric in dict.fromkeys(_metric_on(scored_set, name) for name in requested):
        if metric == "overall":  # of a run with one task, that is its main score
            members = [group for group in scored if group.dev_sets == (scored_set,)]
            if members:
                yield _table({scored_set: _shared_metric(members, scored_set)}, members)
            continue
        members = [
            group
            for group in scored
            if all(_has_value(result, metric) for result in group.results[scored_set].values())
        ]
        if members:
            yield _table({scored_set: metric}, members)


def _mean_tables(evaluation_tables: Sequence[ComparisonTable]) -> Iterator[ComparisonTable]:
    """Build the tables that compare settings by their mean over the evaluation sets with one metric."""
    for metric in dict.fromkeys(table.metric for table in evaluation_tables):
        sets_by_group: dict[Group, list[ScoredSet]] = {}
        for table in evaluation_tables:
            if table.metric == metric:
                for row in table.rows:
                    sets_by_group.setdefault(row.group, []).extend(table.sets)

        for scored_sets in dict.fromkeys(tuple(sets) for sets in sets_by_group.values() if len(sets) > 1):
            members = [
                group
                for group, sets in sets_by_group.items()
                if set(scored_sets) <= set(sets) and group.seeds_scored_on(scored_sets)
            ]
            if members:
                yield _table(dict.fromkeys(scored_sets, metric), members)


def _has_value(result: Result, metric: str) -> bool:
    values = result.values()
    if metric in CORRELATIONS:  # an undefined one counts as 0
        return metric in values
    return values.get(metric) is not None


def _shared_metric(groups: Sequence[Group], scored_set: ScoredSet) -> str:
    """Choose the one metric that runs are compared by: their commonest main metric, if all have it."""
    all_scores = [result.scores for group in groups for result in group.results[scored_set].values()]
    main_metrics = [name for name, _ in Counter(map(main_metric, all_scores)).most_common()]

    def shared(names: Sequence[str]) -> list[str]:
        return [name for name in names if all(name in scores for scores in all_scores)]

    candidates = shared(main_metrics) or shared(list(figures(all_scores[0]))) or main_metrics
    # A ranking metric comes last, as only the runs that were selected by it store what a test needs.
    return min(candidates, key=lambda name: name in RANKING_METRICS)


def _table(metrics: dict[ScoredSet, str], groups: Sequence[Group]) -> ComparisonTable:
    # A setting that has survived pruning is named by what tells it from the stopped ones too.
    stopped_rivals = dict.fromkeys(run for group in groups for run in group.stopped_rivals)
    shown_values = varying_values([*(group.run for group in groups), *stopped_rivals])

    rows = []
    for group, values in zip(groups, shown_values[: len(groups)], strict=True):
        seeds = group.seeds_scored_on(list(metrics))
        results = {scored_set: [group.results[scored_set][seed] for seed in seeds] for scored_set in metrics}
        rows.append(Row(group, values, results, scores=[]))

    table = ComparisonTable(metrics, rows)
    for row in rows:
        _fill_in_scores(table, row)
    rows.sort(key=lambda row: row.mean, reverse=not table.lower_is_better)
    return table


def _fill_in_scores(table: ComparisonTable, row: Row) -> None:
    if table.is_overall:
        for results in zip(*row.results.values(), strict=True):
            by_task = {
                result.key: result.scores | {"metric": metric}
                for result, metric in zip(results, table.metrics.values(), strict=True)
            }
            row.scores.append(overall(by_task))
        return

    by_set = [[_score(result, table.metric) for result in results] for results in row.results.values()]
    row.scores = [fmean(scores) for scores in zip(*by_set, strict=True)]
    if table.is_mean:
        row.set_scores = dict(zip(table.set_titles, by_set, strict=True))


def _score(result: Result, metric: str) -> float:
    values = result.scores
    if metric not in figures(values):
        values = result.values()  # which reads history.csv
    # A correlation is undefined when a model predicts a constant, which is no correlation at all.
    return values.get(metric) or 0.0
