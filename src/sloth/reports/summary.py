"""Scores in the terminal: those that end a run, with what to try next, and those that end a sweep."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from sloth.config.keys import show
from sloth.console import shell_word, stdout
from sloth.data.scores import QUERY_METRICS, Scores, distinct_figures, main_metric
from sloth.reports.groups import cell_of, describe, differences, keys_of, setting_of
from sloth.reports.runs.reading import Run
from sloth.reports.wording import (
    NOTHING,
    against_untouched,
    beside_baselines,
    clip,
    describe_blend,
    main_figure,
    metric_name,
    one_line,
    points,
    seconds,
)

SHOWN_CLASSES = 10
MOST_KEY_COLUMNS = 4  # more would not fit a terminal, and share one column that wraps


def print_summary(folder: Path) -> None:
    run = Run.read(folder)
    metrics, where = run.metrics, shell_word(folder)
    if run.tasks:
        stdout.print(score_table(metrics["dev"], metrics.get("train"), metrics.get("untouched")))
    for task in (task for task in run.tasks if task in metrics.get("blend", ())):
        table = _table("beside the baselines", f"{one_line(task)} {run.main_metric(task)}", title=" ")
        for name, score in beside_baselines(metrics, task):
            table.add_row(name, _figure(score))
        stdout.print(table)
        stdout.print(describe_blend(metrics["blend"][task]["shares"]), soft_wrap=True)
    for task, found in metrics.get("update", {}).items():
        stdout.print(f"{one_line(task)}, against the earlier model:", *against_tables(found))
    if "test" in metrics:
        stdout.print("On the test file:", score_table(metrics["test"]))
    lines = [f"{_outcome(run)} Saved in {folder}, with report.html."]
    if searches := [task for task in run.tasks if run.main_metric(task) in QUERY_METRICS]:
        lines += _about_search(run, searches[0])
    elif run.config["objective"] == "mlm":
        lines.append(f"Next, fine-tune it in a new folder: sloth train init_from={where} dataset=...")
    elif run.config["dataset"]["name"] == "sample":
        lines.append("The sample is a small, model-labelled demonstration, not a benchmark. Next:")
        lines.append(f"  sloth predict {where} YOUR_FILE.csv --task sentiment -o predictions.csv")
        lines.append("  sloth train dataset=file dataset.train=YOUR_FILE.csv")
        lines.append("  sloth train dataset=sts")
    else:
        task = f" --task {run.tasks[0]}" if len(run.tasks) > 1 else ""
        task += " --trust-code" * bool(run.config.get("pooling") or run.config["head"].get("_target_"))
        lines.append(f"Next: sloth predict {where} YOUR_FILE.csv{task} -o predictions.csv")
    stdout.print("\n".join(lines), soft_wrap=True)


def _about_search(run: Run, task: str) -> Iterator[str]:
    dev, where = run.metrics["dev"][task], shell_word(run.folder)
    if untouched := run.metrics.get("untouched"):
        yield against_untouched(dev, untouched[task])
    if "documents" in dev:
        yield f"The dev queries chose among {dev['documents']:,} documents. A larger corpus is harder."
    model = where if run.config["model"]["name"] == "sbert" else f"minilm --rerank {where}"
    if run.config["dataset"]["name"] == "beir":
        yield f"Next: sloth evaluate {model} {shell_word(run.config['dataset']['path'])}"
    else:
        yield f"Next: sloth search {model} YOUR_CORPUS.csv --query 'a question'"


def _outcome(run: Run) -> str:
    metrics, took = run.metrics, f"{run.metrics['train_seconds']:.0f} s of training"
    if metrics.get("kept_earlier_model"):
        return f"Kept the earlier model, and not the retrained one; {took}."
    if not run.tasks:
        return f"Trained on every row, with none held out for a score; {took}."
    if "cross_validation_seconds" in metrics:
        return (
            f"Trained on every row; {took}. The scores are cross-validated, by models that saw fewer rows; "
            f"{metrics['cross_validation_seconds']:.0f} s more."
        )
    step = f"step {metrics['best_step']:,} of {metrics['steps']:,}"
    return f"Overall {metrics['overall']:.3f} on dev, at {step}; {took}."


def score_table(
    dev: Mapping[str, Scores],
    train: Mapping[str, Scores] | None = None,
    untouched: Mapping[str, Scores] | None = None,
) -> Table:
    """Each task's main score with its interval, then its other scores."""
    rows = "queries" if all(main_metric(scores) in QUERY_METRICS for scores in dev.values()) else "rows"
    others = {name: scores for name, scores in (("untouched", untouched), ("on train", train)) if scores}
    table = _table("task", rows, "metric", "score", "95% interval", *others)
    for task, scores in dev.items():
        for name in distinct_figures(scores):
            is_main = name == main_metric(scores)
            interval = " to ".join(map(_figure, scores.get("intervals", {}).get(name, ())))
            cells = [task, f"{scores['rows']:,}"] if is_main else ["", ""]
            cells += [name, _figure(scores[name]), interval]
            for other in others.values():
                cells.append(_figure(other[task][name]) if name in other.get(task, ()) else "")
            table.add_row(*cells, style="bold" if is_main else "dim")
    return table


def detail_tables(scores: Scores) -> Iterator[Table]:
    """The weakest classes, what noise costs, and what declining gains. A blank title sets each apart."""
    if by_class := scores.get("per_class"):
        present = [name for name, own in by_class.items() if own["rows"]]
        weakest = sorted(present, key=lambda name: by_class[name]["f1"])
        heading = "class" if len(weakest) <= SHOWN_CLASSES else f"weakest of {len(weakest):,} classes"
        table = _table(heading, "rows", "precision", "recall", "f1", title=" ")
        for name in weakest[:SHOWN_CLASSES]:
            values = (_figure(by_class[name][metric]) for metric in ("precision", "recall", "f1"))
            table.add_row(Text(clip(name, 40)), f"{by_class[name]['rows']:,}", *values)
        yield table
    if unknown := scores.get("unknown"):
        table = _table(
            "unknown classes", "rows", "declined", "AUROC of confidence", "accuracy of all rows", title=" "
        )
        shares = (_figure(unknown[name]) for name in ("declined", "auroc", "accuracy_of_all"))
        table.add_row(Text(clip(", ".join(unknown["classes"]), 30)), f"{unknown['rows']:,}", *shares)
        yield table
    if robustness := scores.get("robustness"):
        table = _table("with", main_metric(scores), "change", "95% interval", title=" ")
        for noise, found in robustness.items():
            change, low, high = (f"{each:+z.3f}" for each in (found["change"], *found["interval"]))
            table.add_row(noise.replace("_", " "), _figure(found["score"]), change, f"{low} to {high}")
        yield table
    if coverage := scores.get("coverage"):
        table = _table("declining", "--min-confidence", "coverage", "accuracy", title=" ")
        for point in coverage["curve"]:
            table.add_row("", *_coverage_cells(point))
        for target, point in coverage["for_accuracy"].items():
            table.add_row(f"for {float(target):.0%} accuracy", *_coverage_cells(point))
        if "asked" in coverage:
            table.add_row("as asked", *_coverage_cells(coverage["asked"]))
        yield table


def against_tables(found: Scores) -> Iterator[Table | Text]:
    """Of `evaluate --against` or an update: the classes that changed most, rows that broke, the verdict."""
    if by_class := {
        name: own
        for name, own in found.get("per_class", {}).items()
        if own["rows"] or own["old"] != own["new"]
    }:
        names = sorted(by_class, key=lambda name: by_class[name]["new"] - by_class[name]["old"])
        shown = names if len(names) <= 2 * SHOWN_CLASSES else names[:SHOWN_CLASSES] + names[-SHOWN_CLASSES:]
        heading = "class" if shown is names else f"most changed of {len(names):,} classes"
        table = _table(heading, "rows", "F1 before", "F1 after", title=" ")
        for name, own in ((name, by_class[name]) for name in shown):
            table.add_row(Text(clip(name, 40)), f"{own['rows']:,}", _figure(own["old"]), _figure(own["new"]))
        yield table
    if broke := found.get("broke"):
        table = _table(f"{len(broke):,} rows broke", "text", "label", "old", "new", title=" ")
        for row in broke[:SHOWN_CLASSES]:
            answers = (
                f"{row[key]:.3g}" if isinstance(row[key], float) else show(row[key])
                for key in ("label", "old", "new")
            )
            table.add_row(
                *(Text(clip(cell, 50)) for cell in (str(row["id"]), " | ".join(row["text"]), *answers))
            )
        yield table
    yield Text("\n" + _describe_difference(found, found.get("verdict_on_all") or found["verdict"]))
    if "shared" in found:
        difference = _describe_difference(found["shared"], found["shared"]["verdict"])
        yield Text(f"\nOn the classes that both models have, {difference}")


def _describe_difference(comparison: Scores, verdict: str) -> str:
    low, high = comparison["interval"]
    if verdict != "within noise":
        verdict += ", beyond noise"
    return (
        f"{metric_name(comparison['metric'])} went from {comparison['old']:.3f} to {comparison['new']:.3f} "
        f"on {comparison['rows']:,} rows:\n"
        f"{comparison['difference']:+z.3f} ({low:+z.3f} to {high:+z.3f}), {verdict}."
    )


def _coverage_cells(point: Scores | None) -> list[str]:
    if not point:
        return ["none, on enough rows"]
    return [f"{point['min_confidence']:g}", _figure(point["coverage"]), _figure(point["accuracy"])]


def sweep_table(runs: Sequence[Run]) -> Table:
    """Every run, best first. Those that did not finish come last, and their errors under the table."""

    def rank(run: Run) -> tuple[bool, float]:
        overall = run.metrics.get("overall")
        return run.status != "finished", math.inf if overall is None else -overall

    runs = sorted(runs, key=rank)
    settings = _setting_columns(runs)
    numbers = {"overall": [points(run.metrics.get("overall")) for run in runs]}
    for task, metric in {task: run.main_metric(task) for run in runs for task in run.tasks}.items():
        scores = [main_figure(run.metrics["dev"][task]) if task in run.tasks else NOTHING for run in runs]
        numbers[f"{one_line(task)}\n{metric_name(metric)}"] = scores
    numbers["seconds"] = [seconds(run.metrics.get("train_seconds")) for run in runs]

    table = _table(padding=0, caption_justify="left")
    for heading in settings:
        table.add_column(Text(heading), overflow="fold")
    table.add_column("status", no_wrap=True)
    for heading in numbers:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column("folder", overflow="fold")
    statuses, folders = [run.status for run in runs], [run.folder.name for run in runs]
    for run, *cells in zip(runs, *settings.values(), statuses, *numbers.values(), folders, strict=True):
        style = None if run.status == "finished" else "red"
        table.add_row(*(Text(one_line(cell)) for cell in cells), style=style)

    by_error: dict[str, list[str]] = {}  # one cause often stops many jobs
    for run in runs:
        if run.error:
            by_error.setdefault(f"{run.status}: {clip(run.error, 400)}", []).append(one_line(run.folder.name))
    table.caption = Text("\n".join(f"{', '.join(names)} {why}" for why, names in by_error.items()), "red")
    return table


def _setting_columns(runs: Sequence[Run]) -> dict[str, list[str]]:
    settings = differences([setting_of(run) | {"seed": run.seed} for run in runs])
    keys = keys_of(settings)
    if len(keys) > MOST_KEY_COLUMNS:
        return {"setting": [describe(setting) for setting in settings]}
    dot = ".\n" if sum(map(len, keys)) > 24 else "."  # long headings go on two lines
    return {one_line(key).replace(".", dot): [cell_of(each, key) for each in settings] for key in keys}


def _table(*headings: str, **options: Any) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, **options)


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
