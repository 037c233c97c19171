"""A comparison in plain words, and its tables as text cells. Every output format shares them."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sloth.data.scores import QUERY_METRICS
from sloth.data.tables import count_of
from sloth.reports.comparison import Comparison, ComparisonTable, Entry
from sloth.reports.groups import LeftOut, cell_of, describe
from sloth.reports.wording import metric_name, seconds

MOST_NAMED = 3  # settings in one sentence; the table has the rest


class Column(NamedTuple):
    heading: str
    cells: list[str]
    role: str = "number"  # or "setting", or "verdict"


def title(table: ComparisonTable) -> str:
    scored = f"{table.task}, {metric_name(table.metric)}"
    if table.is_overall:
        scored = f"overall score of {', '.join(table.metrics)}"
    scored += " × 100" if table.scale > 1 else ""
    if not (table.is_overall or table.metric in table.runs[0].scores(table.task)):
        return scored
    if table.metric in QUERY_METRICS:
        return f"{scored} on {table.examples:,} dev queries"
    return f"{scored} on {count_of(table.examples, 'dev row')}"


def columns_of(table: ComparisonTable) -> Iterator[Column]:
    """One for each varying key, and then the results."""
    rows = table.rows
    for key in table.keys:
        yield Column(key, [cell_of(row.values, key) for row in rows], "setting")
    if len(table.baselines) > 1:
        yield Column("against", [row.baseline.name if row.baseline else "" for row in rows], "setting")
    yield Column("seeds", [str(len(row.scores)) for row in rows])
    yield Column("mean", [table.show(row.mean) for row in rows])
    yield Column("sd", [table.show(row.sd) for row in rows])
    yield Column("seconds", [seconds(row.train_seconds) for row in rows])
    for heading, key in (("MB", "megabytes"), ("rows/s", "rows_per_second")):
        if any(values := [row.mean_of(key) for row in rows]):
            yield Column(heading, list(map(seconds, values)))
    if len(rows) > 1:
        yield Column("gain", [table.show(row.gain, "+") if row.baseline else "" for row in rows])
        yield Column("95% interval", [_interval(table, row) for row in rows])
        yield Column("verdict", [row.verdict for row in rows], "verdict")


def findings(table: ComparisonTable) -> Iterator[str]:
    """Which differences hold."""
    if len(table.rows) == 1:
        yield "Only one setting has this dev set and metric, so there is nothing to compare it with."
        return
    baseline, *others = table.baselines
    base = baseline.name if len(baseline.values) < 3 else "the baseline"
    if others:
        base = "the matching baseline"
    untested = "a run has no dev predictions"
    if not table.can_resample:
        untested = f"{table.metric} cannot be resampled, and a side has only one seed"

    def change(row: Entry) -> str:
        """Against a single baseline, what was changed says it all."""
        changed = {
            key: value for key, value in row.values.items() if (key, value) not in baseline.values.items()
        }
        return row.name if others or not changed else describe(changed)

    openings = {
        "better": f"Better than {base}, beyond noise",
        "worse": f"Worse than {base}, beyond noise",
        "differs": f"Differs from {base} beyond noise, in a metric that does not say which way is better",
        "unclear": "Would stand out alone, but could be luck among this many comparisons",
        "needs seeds": "Beyond the noise of the dev set, but one seed cannot show that it would repeat",
        "within noise": f"Cannot be told apart from {base}",
        "not tested": f"Not tested, because {untested}",
    }
    for verdict, opening in openings.items():
        rows = [row for row in table.rows if row.verdict == verdict]
        named = [f"{change(row)} ({table.show(row.gain, '+')})" for row in rows[:MOST_NAMED]]
        more = f"; and {len(rows) - MOST_NAMED} more" if len(rows) > MOST_NAMED else ""
        if rows:
            yield f"{opening}: {'; '.join(named)}{more}."


def notes(comparison: Comparison) -> Iterator[str]:
    """What a reader must know before trusting the tables."""
    if len(comparison.tested) > 1:
        yield (
            f"Verdicts are corrected for all {len(comparison.tested)} comparisons (Holm). "
            "Each interval is a 95% interval taken alone."
        )
    if by_seed := [
        table.metric for table in comparison.tables if not all(row.covers_rows for row in table.rows)
    ]:
        yield f"For {', '.join(dict.fromkeys(by_seed))}, intervals cover the seeds, not the choice of rows."
    if paired := sum(row.is_paired for row in comparison.tested):
        others = len(comparison.tested) - paired
        but = f", but for {count_of(others, 'comparison')} whose sides have different seeds" if others else ""
        yield f"Runs are paired by seed{but}."
    seeds = {
        tuple(sorted((len(row.scores) > 1, len(row.baseline.scores) > 1)))
        for row in comparison.tested
        if row.baseline
    }
    if (False, False) in seeds:
        yield (
            "With one seed on each side, an interval covers only the choice of dev rows and is too narrow "
            "for a claim about the setting. Sweep over seed=0,1,2 for a verdict."
        )
    if (False, True) in seeds:
        yield "A side with a single run is assumed to vary between seeds as much as the other side does."
    if any(row.verdict == "within noise" for row in comparison.tested):
        yield "Within noise does not mean equal: the true gain may be anywhere in the interval."

    by_task = [table for table in comparison.tables if not table.is_overall]
    distinct = dict.fromkeys(table.dev_sets[0] for table in by_task)  # each metric has a table of one
    for task, dev_sets in Counter(task for task, _ in distinct).items():
        if dev_sets > 1:
            yield (
                f"The runs have {dev_sets} different dev sets for {task}. "
                "Each has its own table, and runs in different tables are not compared."
            )
    scored = [(table.task, run) for table in by_task for run in table.runs]
    for task, run in scored:
        if known := run.metrics["dev"][task].get("trained_rows"):
            yield f"The model of {run.folder.name} trained on {known:,} of the rows, so it scores too well."
    if any(run.main_score(task) is None for task, run in scored):
        yield "A run whose correlation is undefined, because it predicts a constant, counts as 0."


def absence(run: LeftOut) -> str:
    place = f" ({run.folder})" if run.folder else ""
    return f"{run.status}: {run.setting}{place}. {run.reason}".strip()


def _interval(table: ComparisonTable, row: Entry) -> str:
    found = row.difference
    return f"{table.show(found.low, '+')} to {table.show(found.high, '+')}" if found else ""
