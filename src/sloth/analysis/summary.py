"""The table of scores that ends a run, and what to try next."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from sloth.analysis.wording import against_untouched, clip
from sloth.console import shell_word, stdout
from sloth.data.scores import QUERY_METRICS, Scores, distinct_figures, main_metric
from sloth.runs.reading import Run

SHOWN_CLASSES = 10


def print_summary(folder: Path) -> None:
    run = Run.read(folder)
    metrics, where = run.metrics, shell_word(folder)
    if run.tasks:
        stdout.print(score_table(metrics["dev"], metrics.get("train"), metrics.get("untouched")))
    if "test" in metrics:
        stdout.print("On the test file:", score_table(metrics["test"]))
    lines = [f"{_outcome(run)} Saved in {folder}, with report.html."]
    ranked = [task for task in run.tasks if metrics["tasks"][task]["kind"] == "ranking"]
    if ranked:
        lines += _about_search(run, ranked[0])
    elif run.config["objective"] == "mlm":
        lines.append(f"Next, fine-tune it in a new folder: sloth train init_from={where} dataset=...")
    elif run.config["dataset"]["name"] == "sample":
        lines.append("The sample is a small, model-labelled demonstration, not a benchmark. Next:")
        lines.append(f"  sloth predict {where} YOUR_FILE.csv --task sentiment -o predictions.csv")
        lines.append("  sloth train dataset=file dataset.train=YOUR_FILE.csv")
        lines.append("  sloth train dataset=sts")
    else:
        task = f" --task {run.tasks[0]}" if len(run.tasks) > 1 else ""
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
    others = {
        heading: scores for heading, scores in (("untouched", untouched), ("on train", train)) if scores
    }
    table = Table(
        "task", rows, "metric", "score", "95% interval", *others, box=box.SIMPLE_HEAD, show_edge=False
    )
    for task, scores in dev.items():
        for name in distinct_figures(scores):
            is_main = name == main_metric(scores)
            interval = " to ".join(map(_figure, scores.get("intervals", {}).get(name, ())))
            cells = [task, f"{scores['rows']:,}"] if is_main else ["", ""]
            cells += [name, _figure(scores[name]), interval]
            cells += [
                _figure(each[task][name]) if name in each.get(task, ()) else "" for each in others.values()
            ]
            table.add_row(*cells, style="bold" if is_main else "dim")
    return table


def detail_tables(scores: Scores) -> Iterator[Table]:
    """The weakest classes, what noise costs, and what declining gains."""
    if by_class := scores.get("per_class"):
        weakest = sorted(
            (name for name in by_class if by_class[name]["rows"]), key=lambda name: by_class[name]["f1"]
        )
        heading = "class" if len(weakest) <= SHOWN_CLASSES else f"weakest of {len(weakest):,} classes"
        table = _detail_table(heading, "rows", "precision", "recall", "f1")
        for name in weakest[:SHOWN_CLASSES]:
            values = (_figure(by_class[name][metric]) for metric in ("precision", "recall", "f1"))
            table.add_row(Text(clip(name, 40)), f"{by_class[name]['rows']:,}", *values)
        yield table
    if robustness := scores.get("robustness"):
        table = _detail_table("with", main_metric(scores), "change", "95% interval")
        for noise, found in robustness.items():
            interval = " to ".join(f"{end:+z.3f}" for end in found["interval"])
            table.add_row(
                noise.replace("_", " "), _figure(found["score"]), f"{found['change']:+z.3f}", interval
            )
        yield table
    if coverage := scores.get("coverage"):
        table = _detail_table("declining", "--min-confidence", "coverage", "accuracy")
        points = [("", point) for point in coverage["curve"]]
        points += [
            (f"for {float(target):.0%} accuracy", point) for target, point in coverage["for_accuracy"].items()
        ]
        points += [("as asked", coverage["asked"])] if "asked" in coverage else []
        for name, point in points:
            cells = point and (
                f"{point['min_confidence']:g}",
                _figure(point["coverage"]),
                _figure(point["accuracy"]),
            )
            table.add_row(name, *(cells or ["none, on enough rows"]))
        yield table


def _detail_table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, title=" ")


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
