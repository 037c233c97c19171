"""The table of scores that ends a run, and what to try next."""

from collections.abc import Mapping
from pathlib import Path

from rich import box
from rich.table import Table

from sloth.console import shell_word, stdout
from sloth.data.scores import Scores, main_metric
from sloth.runs.reading import Run


def print_summary(folder: Path) -> None:
    run = Run.read(folder)
    metrics, where = run.metrics, shell_word(folder)
    stdout.print(score_table(metrics["dev"], metrics["train"]))
    if "test" in metrics:
        stdout.print("On the test file:", score_table(metrics["test"]))
    lines = [
        f"Overall {metrics['overall']:.3f} on dev, at step {metrics['best_step']:,} of {metrics['steps']:,}; "
        f"{metrics['train_seconds']:.0f} s of training. Saved in {folder}, with report.html."
    ]
    if run.config["objective"] == "mlm":
        lines.append(f"Next, fine-tune it in a new folder: sloth train init_from={where} dataset=...")
    elif run.config["dataset"]["name"] == "sample":
        lines.append("The sample is a small, model-labelled demonstration, not a benchmark. Next:")
        lines.append(f"  sloth predict {where} YOUR_FILE.csv --task {run.tasks[0]} -o predictions.csv")
        lines.append("  sloth train dataset=file dataset.train=YOUR_FILE.csv")
        lines.append("  sloth train dataset=sts")
    else:
        task = f" --task {run.tasks[0]}" if len(run.tasks) > 1 else ""
        lines.append(f"Next: sloth predict {where} YOUR_FILE.csv{task} -o predictions.csv")
    stdout.print("\n".join(lines), soft_wrap=True)


def score_table(dev: Mapping[str, Scores], train: Mapping[str, Scores] | None = None) -> Table:
    """Each task's main score with its interval, then its other scores."""
    table = Table("task", "rows", "metric", "score", "95% interval", box=box.SIMPLE_HEAD, show_edge=False)
    if train:
        table.add_column("on train")
    for task, scores in dev.items():
        names = [name for name in scores if name not in ("rows", "intervals")]
        for name in sorted(names, key=lambda name: name != main_metric(scores)):
            is_main = name == main_metric(scores)
            interval = " to ".join(map(_figure, scores.get("intervals", {}).get(name, ())))
            cells = [task, f"{scores['rows']:,}"] if is_main else ["", ""]
            cells += [name, _figure(scores[name]), interval]
            if train:
                cells.append(_figure(train[task][name]) if name in train[task] else "")
            table.add_row(*cells, style="bold" if is_main else "dim")
    return table


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
