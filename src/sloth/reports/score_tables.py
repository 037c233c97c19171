"""Terminal tables of one model's scores: the main ones, their details, and the change from an older model."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from sloth.config.keys import show
from sloth.data.scores import QUERY_METRICS, Scores, distinct_figures, main_metric
from sloth.reports.wording import clip, metric_name, three_decimals

MAX_LINES = 10  # of classes or of rows, in a table that could have thousands
SPACER = " "  # as a table's title, it sets the table apart from the one above


def plain_table(*headings: str, **options: Any) -> Table:
    """Make an empty table in sloth's style, with a rule under its headings and no frame.

    Args:
        *headings: The headings of its columns.
        **options: Options for rich's `Table`.
    """
    return Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, **options)


def score_table(
    by_task: Mapping[str, Scores],
    train: Mapping[str, Scores] | None = None,
    untouched: Mapping[str, Scores] | None = None,
    heading: str = "task",
) -> Table:
    """Tabulate each task's scores with their intervals, the main one first and in bold.

    Args:
        by_task: The scores of each task, or of each evaluation set.
        train: The scores on a slice of train, for a further column.
        untouched: The scores before training, for a further column.
        heading: The heading of the first column.
    """
    unit = "rows"
    if all(main_metric(scores) in QUERY_METRICS for scores in by_task.values()):
        unit = "queries"
    other_columns = {
        name: scores for name, scores in (("untouched", untouched), ("on train", train)) if scores
    }
    table = plain_table(heading, unit, "metric", "score", "95% interval", *other_columns)

    for task, scores in by_task.items():
        for metric in distinct_figures(scores):
            if metric == main_metric(scores):
                cells = [task, f"{scores['rows']:,}"]
                style = "bold"
            else:
                cells = ["", ""]
                style = "dim"
            interval = scores.get("intervals", {}).get(metric, ())
            cells += [metric, three_decimals(scores[metric]), " to ".join(map(three_decimals, interval))]
            for column in other_columns.values():
                other_scores = column.get(task, {})
                cells.append(three_decimals(other_scores[metric]) if metric in other_scores else "")
            table.add_row(*cells, style=style)
    return table


def detail_tables(scores: Scores) -> Iterator[Table]:
    """Tabulate the details of a task's scores: weakest classes, unknown classes, noise and coverage."""
    if scores.get("per_class"):
        yield _weakest_classes(scores["per_class"])
    if scores.get("unknown"):
        yield _unknown_classes(scores["unknown"])
    if scores.get("robustness"):
        yield _robustness(scores["robustness"], main_metric(scores))
    if scores.get("coverage"):
        yield _coverage(scores["coverage"])


def _weakest_classes(by_class: Mapping[str, Scores]) -> Table:
    names = [name for name, scores in by_class.items() if scores["rows"]]
    names.sort(key=lambda name: by_class[name]["f1"])
    heading = "class"
    if len(names) > MAX_LINES:
        heading = f"weakest of {len(names):,} classes"
    metrics = ("precision", "recall", "f1")
    table = plain_table(heading, "rows", *metrics, title=SPACER)
    for name in names[:MAX_LINES]:
        values = [three_decimals(by_class[name][metric]) for metric in metrics]
        table.add_row(Text(clip(name, 40)), f"{by_class[name]['rows']:,}", *values)
    return table


def _unknown_classes(unknown: Scores) -> Table:
    headings = ("unknown classes", "rows", "declined", "AUROC of confidence", "accuracy of all rows")
    table = plain_table(*headings, title=SPACER)
    values = [three_decimals(unknown[name]) for name in ("declined", "auroc", "accuracy_of_all")]
    table.add_row(Text(clip(", ".join(unknown["classes"]), 30)), f"{unknown['rows']:,}", *values)
    return table


def _robustness(by_noise: Mapping[str, Scores], metric: str) -> Table:
    table = plain_table("with", metric, "change", "95% interval", title=SPACER)
    for noise, result in by_noise.items():
        low, high = result["interval"]
        table.add_row(
            noise.replace("_", " "),
            three_decimals(result["score"]),
            f"{result['change']:+z.3f}",
            f"{low:+z.3f} to {high:+z.3f}",
        )
    return table


def _coverage(coverage: Scores) -> Table:
    table = plain_table("declining", "--min-confidence", "coverage", "accuracy", title=SPACER)
    for point in coverage["curve"]:
        table.add_row("", *_coverage_cells(point))
    for target, point in coverage["for_accuracy"].items():
        table.add_row(f"for {float(target):.0%} accuracy", *_coverage_cells(point))
    if "asked" in coverage:
        table.add_row("as asked", *_coverage_cells(coverage["asked"]))
    return table


def _coverage_cells(point: Scores | None) -> list[str]:
    if not point:
        return ["none, on enough rows"]
    return [
        f"{point['min_confidence']:g}",
        three_decimals(point["coverage"]),
        three_decimals(point["accuracy"]),
    ]


def against_tables(comparison: Scores) -> Iterator[Table | Text]:
    """Show how a model differs from an older one: the classes that changed, rows that broke, and a verdict.

    Args:
        comparison: The result of `sloth evaluate --against`, or of an update's comparison.
    """
    by_class = {
        name: scores
        for name, scores in comparison.get("per_class", {}).items()
        if scores["rows"] or scores["old"] != scores["new"]
    }
    if by_class:
        yield _changed_classes(by_class)
    if comparison.get("broke"):
        yield _broken_rows(comparison["broke"])
    verdict = comparison.get("verdict_on_all") or comparison["verdict"]
    yield Text("\n" + _describe_difference(comparison, verdict))
    if "shared" in comparison:
        difference = _describe_difference(comparison["shared"], comparison["shared"]["verdict"])
        yield Text(f"\nOn the classes that both models have, {difference}")


def _changed_classes(by_class: Mapping[str, Scores]) -> Table:
    names = sorted(by_class, key=lambda name: by_class[name]["new"] - by_class[name]["old"])
    heading = "class"
    if len(names) > 2 * MAX_LINES:
        heading = f"most changed of {len(names):,} classes"
        names = names[:MAX_LINES] + names[-MAX_LINES:]
    table = plain_table(heading, "rows", "F1 before", "F1 after", title=SPACER)
    for name in names:
        scores = by_class[name]
        values = [three_decimals(scores["old"]), three_decimals(scores["new"])]
        table.add_row(Text(clip(name, 40)), f"{scores['rows']:,}", *values)
    return table


def _broken_rows(rows: list[dict[str, Any]]) -> Table:
    table = plain_table(f"{len(rows):,} rows broke", "text", "label", "old", "new", title=SPACER)
    for row in rows[:MAX_LINES]:
        cells = [str(row["id"]), " | ".join(row["text"])]
        cells += [_format_answer(row[key]) for key in ("label", "old", "new")]
        table.add_row(*(Text(clip(cell, 50)) for cell in cells))
    return table


def _format_answer(answer: object) -> str:
    if isinstance(answer, float):
        return f"{answer:.3g}"
    return show(answer)


def _describe_difference(comparison: Scores, verdict: str) -> str:
    low, high = comparison["interval"]
    if verdict != "within noise":
        verdict += ", beyond noise"
    return (
        f"{metric_name(comparison['metric'])} went from {comparison['old']:.3f} to {comparison['new']:.3f} "
        f"on {comparison['rows']:,} rows:\n"
        f"{comparison['difference']:+z.3f} ({low:+z.3f} to {high:+z.3f}), {verdict}."
    )
