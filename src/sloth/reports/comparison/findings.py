"""A comparison in plain words, and its tables as columns of text. Every output format shares them."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from sloth.data.scores import QUERY_METRICS, main_metric
from sloth.data.tables import count_of
from sloth.reports.comparison.groups import LeftOut
from sloth.reports.comparison.table import Comparison, ComparisonTable, Row, standard_deviation
from sloth.reports.runs.settings import describe, format_value
from sloth.reports.wording import join_with_and, metric_name, seconds

MAX_NAMED = 3  # settings in one sentence; the table has the rest


class Column(NamedTuple):
    """One column of a table, as text.

    Attributes:
        heading: Its heading.
        cells: A cell for each row.
        role: "number", "setting" or "verdict", which decides its alignment and style.
    """

    heading: str
    cells: list[str]
    role: str = "number"


def title(table: ComparisonTable) -> str:
    """Write a table's title, which says what was scored, by which metric and on how many rows."""
    if table.is_overall:
        text = f"overall score of {', '.join(table.set_titles)}"
    elif table.is_mean:
        text = f"mean of {join_with_and(table.set_titles)}, {metric_name(table.metric)}"
    else:
        text = f"{table.subject}, {metric_name(table.metric)}"
    if table.scale > 1:
        text += " × 100"

    is_score_on_rows = table.is_overall or table.metric in table.results()[0].scores
    if not is_score_on_rows:
        return text
    split = "dev " if table.is_dev else ""
    if table.metric in QUERY_METRICS:
        return f"{text} on {table.examples:,} {split}queries"
    return f"{text} on {count_of(table.examples, f'{split}row')}"


def columns_of(table: ComparisonTable) -> Iterator[Column]:
    """Lay out a table: first the columns that tell its settings apart, and then their results."""
    rows = table.rows
    if table.has_labels:
        yield Column("setting", [row.name for row in rows], "setting")
    else:
        for key in table.keys:
            yield Column(key, [format_value(row.values, key) for row in rows], "setting")
    if len(table.baselines) > 1:
        yield Column("against", [row.baseline.name if row.baseline else "" for row in rows], "setting")

    yield Column("seeds", [str(len(row.scores)) for row in rows])
    for name in rows[0].set_scores:
        yield Column(name, [_mean_and_spread(table, row.set_scores[name]) for row in rows])
    yield Column("mean", [table.format_score(row.mean) for row in rows])
    yield Column("sd", [table.format_score(row.sd) for row in rows])
    if table.is_dev:
        yield from _cost_columns(table)
    if len(rows) > 1:
        yield Column("gain", [table.format_score(row.gain, "+") if row.baseline else "" for row in rows])
        yield Column("95% interval", [_interval(table, row) for row in rows])
        yield Column("verdict", [row.verdict for row in rows], "verdict")


def _cost_columns(table: ComparisonTable) -> Iterator[Column]:
    yield Column("seconds", [seconds(row.mean_of("train_seconds")) for row in table.rows])
    for heading, key in (("MB", "megabytes"), ("rows/s", "rows_per_second")):
        means = [row.mean_of(key) for row in table.rows]
        if any(means):
            yield Column(heading, [seconds(mean) for mean in means])


def _mean_and_spread(table: ComparisonTable, scores: list[float]) -> str:
    text = table.format_score(fmean(scores))
    if len(scores) > 1:
        text += f" ± {table.format_score(standard_deviation(scores))}"
    return text


def _interval(table: ComparisonTable, row: Row) -> str:
    if row.difference is None:
        return ""
    return f"{table.format_score(row.difference.low, '+')} to {table.format_score(row.difference.high, '+')}"


def findings(table: ComparisonTable) -> Iterator[str]:
    """Write a sentence for each verdict in a table, which names the settings that got it."""
    if len(table.rows) == 1:
        kind = _kind_of_set(table)
        yield f"Only one finished setting has this {kind} and metric, so there is nothing to compare it with."
        return

    for verdict, opening in _openings(table).items():
        rows_with_verdict = [row for row in table.rows if row.verdict == verdict]
        if not rows_with_verdict:
            continue
        parts = [
            f"{_describe_change(table, row)} ({table.format_score(row.gain, '+')})"
            for row in rows_with_verdict[:MAX_NAMED]
        ]
        if len(rows_with_verdict) > MAX_NAMED:
            parts.append(f"and {len(rows_with_verdict) - MAX_NAMED} more")
        yield f"{opening}: {'; '.join(parts)}."


def _kind_of_set(table: ComparisonTable) -> str:
    if table.is_dev:
        return "dev set"
    return "evaluation set"


def _openings(table: ComparisonTable) -> dict[str, str]:
    """Return the words that begin each verdict's sentence."""
    first_baseline = table.baselines[0]
    if len(table.baselines) > 1:
        baseline = "the matching baseline"
    elif first_baseline.label or len(first_baseline.values) < 3:
        baseline = first_baseline.name
    else:
        baseline = "the baseline"

    if not table.can_resample:
        why_untested = f"{table.metric} cannot be resampled, and a side has only one seed"
    elif table.is_dev:
        why_untested = "a run has no dev predictions"
    else:
        why_untested = "a run has no predictions for these rows"
    kind = _kind_of_set(table)
    return {
        "better": f"Better than {baseline}, beyond noise",
        "worse": f"Worse than {baseline}, beyond noise",
        "differs": f"Differs from {baseline} beyond noise, in a metric that does not say which way is better",
        "unclear": "Would stand out alone, but could be luck among this many comparisons",
        "needs seeds": f"Beyond the noise of the {kind}, but one seed cannot show that it would repeat",
        "within noise": f"Cannot be told apart from {baseline}",
        "not tested": f"Not tested, because {why_untested}",
    }


def _describe_change(table: ComparisonTable, row: Row) -> str:
    """Name a table's row for use in a sentence, by the config values that set it apart.

    Against a single baseline, only the values that differ from the baseline's are named.
    """
    if row.label or len(table.baselines) > 1:
        return row.name
    unchanged = table.baselines[0].values.items()
    changed = {key: value for key, value in row.values.items() if (key, value) not in unchanged}
    return describe(changed) or row.name


def notes(comparison: Comparison) -> Iterator[str]:
    """Write the caveats that a reader must know before trusting a comparison's tables."""
    yield from _notes_on_tests(comparison)
    yield from _notes_on_sets(comparison)


def _notes_on_tests(comparison: Comparison) -> Iterator[str]:
    tested = comparison.tested
    if len(tested) > 1:
        yield (
            f"Verdicts are corrected for all {len(tested)} comparisons (Holm). "
            "Each interval is a 95% interval taken alone."
        )

    seeds_only = [
        table.metric for table in comparison.tables if not all(row.covers_rows for row in table.rows)
    ]
    if seeds_only:
        metrics = ", ".join(dict.fromkeys(seeds_only))
        yield f"For {metrics}, intervals cover the seeds, not the choice of rows."

    unpaired = [row for row in tested if not row.is_paired]
    if tested and not unpaired:
        yield "Runs are paired by seed."
    elif len(unpaired) < len(tested):
        exceptions = count_of(len(unpaired), "comparison")
        yield f"Runs are paired by seed, but for {exceptions} whose sides have different seeds."

    seed_counts = [sorted([len(row.scores), len(row.baseline.scores)]) for row in tested if row.baseline]
    if any(most == 1 for _, most in seed_counts):
        yield (
            "With one seed on each side, an interval covers only the choice of dev rows and is too narrow "
            "for a claim about the setting. Sweep over seed=0,1,2 for a verdict."
        )
    if any(fewest == 1 and most > 1 for fewest, most in seed_counts):
        yield "A side with a single run is assumed to vary between seeds as much as the other side does."
    if any(row.verdict == "within noise" for row in tested):
        yield "Within noise does not mean equal: the true gain may be anywhere in the interval."


def _notes_on_sets(comparison: Comparison) -> Iterator[str]:
    tables = [table for table in comparison.tables if not table.is_combined]
    scored_sets = dict.fromkeys(table.sets[0] for table in tables)  # a set has a table for each metric
    versions = Counter((scored_set.title, scored_set.is_dev) for scored_set in scored_sets)
    for (name, is_dev), count in versions.items():
        if count > 1:
            what = f"dev sets for {name}" if is_dev else f"evaluation sets called {name}"
            yield (
                f"The runs have {count} different {what}. "
                "Each has its own table, and runs in different tables are not compared."
            )

    results = dict.fromkeys(result for table in tables for result in table.results())
    for result in results:
        trained_rows = result.scores.get("trained_rows")
        if trained_rows:
            rows = f"the rows of {result.key}" if result.split == "eval" else "the rows"
            yield (
                f"The model of {result.run.folder.name} trained on {trained_rows:,} of {rows}, "
                "so it scores too well."
            )
    if any(result.scores.get(main_metric(result.scores)) is None for result in results):
        yield "A run whose correlation is undefined, because it predicts a constant, counts as 0."


def describe_left_out(run: LeftOut) -> str:
    """Write one line that names a run that is in no table, and says why."""
    text = f"{run.status}: {run.setting}"
    if run.folder:
        text += f" ({run.folder})"
    return f"{text}. {run.reason}".strip()
