"""A comparison in plain words, and its tables as text cells. Every output format shares them."""

from collections.abc import Iterator

from sloth.analysis.comparison import Comparison, Entry, Standings
from sloth.analysis.groups import LeftOut
from sloth.analysis.settings import describe, show
from sloth.analysis.wording import NOTHING, count, metric_name, points, seconds
from sloth.data.scores import QUERY_METRICS

MOST_NAMED = 3  # settings in one sentence; the table has the rest


def title(table: Standings) -> str:
    scored = f"{table.task}, {metric_name(table.metric)}"
    if len(table.tasks) > 1:
        scored = f"overall score of {', '.join(table.tasks)}"
    rows = (
        f"{table.examples:,} dev queries"
        if table.metric in QUERY_METRICS
        else count(table.examples, "dev row")
    )
    return f"{scored} × 100 on {rows}"


def setting_cells(table: Standings) -> dict[str, list[str]]:
    """A column for each varying key."""
    columns = {
        key: [show(row.values[key]) if key in row.values else NOTHING for row in table.rows]
        for key in table.keys
    }
    if len(table.baselines) > 1:
        columns["against"] = [row.baseline.name if row.baseline else "" for row in table.rows]
    return columns


def result_cells(table: Standings) -> dict[str, list[str]]:
    rows = table.rows
    columns = {
        "seeds": [str(len(row.scores)) for row in rows],
        "mean": [points(row.mean) for row in rows],
        "sd": [points(row.sd) for row in rows],
        "seconds": [seconds(row.train_seconds) for row in rows],
    }
    if len(rows) > 1:
        columns["gain"] = [points(row.gain, "+") if row.baseline else "" for row in rows]
        columns["95% interval"] = [_interval(row) for row in rows]
        columns["verdict"] = [row.verdict for row in rows]
    return columns


def findings(table: Standings) -> Iterator[str]:
    """Which differences hold."""
    if len(table.rows) == 1:
        yield "Only one setting has this dev set, so there is nothing to compare it with."
        return
    baseline, *others = table.baselines
    rival = (
        "the matching baseline" if others else baseline.name if len(baseline.values) < 3 else "the baseline"
    )

    def change(row: Entry) -> str:
        """Against a single baseline, what was changed says it all."""
        changed = {
            key: value for key, value in row.values.items() if (key, value) not in baseline.values.items()
        }
        return row.name if others or not changed else describe(changed)

    openings = {
        "better": f"Better than {rival}, beyond noise",
        "worse": f"Worse than {rival}, beyond noise",
        "unclear": "Would stand out alone, but could be luck among this many comparisons",
        "needs seeds": "Beyond the noise of the dev set, but one seed cannot show that it would repeat",
        "within noise": f"Cannot be told apart from {rival}",
        "not tested": "Not tested, because a run has no dev predictions",
    }
    for verdict, opening in openings.items():
        rows = [row for row in table.rows if row.verdict == verdict]
        named = [f"{change(row)} ({points(row.gain, '+')})" for row in rows[:MOST_NAMED]]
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
    if paired := sum(row.is_paired for row in comparison.tested):
        others = len(comparison.tested) - paired
        but = f", but for {count(others, 'comparison')} whose sides have different seeds" if others else ""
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

    by_task = [table for table in comparison.tables if len(table.tasks) == 1]
    tasks = [table.task for table in by_task]
    for task in dict.fromkeys(tasks):
        if tasks.count(task) > 1:
            yield (
                f"The runs have {tasks.count(task)} different dev sets for {task}. "
                "Each has its own table, and runs in different tables are not compared."
            )
    for task, run in ((t.task, run) for t in by_task for row in t.rows for run in row.group.runs):
        if known := run.metrics["dev"][task].get("trained_rows"):
            yield f"The model of {run.folder.name} trained on {known:,} of the rows, so it scores too well."
    if any(run.main_score(t.task) is None for t in by_task for row in t.rows for run in row.group.runs):
        yield "A run whose correlation is undefined, because it predicts a constant, counts as 0."


def absence(run: LeftOut) -> str:
    place = f" ({run.folder})" if run.folder else ""
    return f"{run.status}: {run.setting}{place}. {run.reason}".strip()


def _interval(row: Entry) -> str:
    found = row.difference
    return f"{points(found.low, '+')} to {points(found.high, '+')}" if found else ""
