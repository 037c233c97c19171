"""What the terminal shows when training ends: a run's scores and what to try next, or a sweep's ranking."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.table import Table
from rich.text import Text

from sloth.console import log, shell_word, stdout
from sloth.data.scores import QUERY_METRICS
from sloth.reports.runs.reading import Run
from sloth.reports.runs.settings import describe, format_value, keys_of, varying_values
from sloth.reports.score_tables import SPACER, against_tables, plain_table, score_table
from sloth.reports.wording import (
    NOTHING,
    clip,
    describe_blend,
    describe_gain_from_training,
    format_main_score,
    metric_name,
    one_line,
    points,
    scores_of_parts,
    seconds,
    three_decimals,
)

STATUS_STYLES = {"finished": None, "stopped": "dim"}  # any other status is red
MAX_KEY_COLUMNS = 4  # more would not fit a terminal, and so they share one column that wraps
MAX_HEADING_CHARACTERS = 24  # of all keys together, beyond which each is broken at its dots


def print_summary(folder: Path) -> None:
    """Print a finished run's scores, where it was saved, and the command to try next.

    Args:
        folder: The run's folder.
    """
    run = Run.read(folder)
    metrics = run.metrics
    if run.tasks:
        stdout.print(score_table(metrics["dev"], metrics.get("train"), metrics.get("untouched")))
    for task in run.tasks:
        if task in metrics.get("blend", ()):
            stdout.print(_baseline_table(run, task))
            stdout.print(describe_blend(metrics["blend"][task]["shares"]), soft_wrap=True)
    for task, comparison in metrics.get("update", {}).items():
        stdout.print(f"{one_line(task)}, against the earlier model:", *against_tables(comparison))
    if "test" in metrics:
        stdout.print("On the test file:", score_table(metrics["test"]))
    if run.evaluation_sets:
        stdout.print("On the evaluation sets:", score_table(metrics["eval"], heading="set"))

    lines = [f"{_outcome(run)} Saved in {folder}, with report.html.", *_next_steps(run)]
    stdout.print("\n".join(lines), soft_wrap=True)


def log_saved_scores(folder: Path) -> None:
    """Log the saved model's main dev scores. For a blend, they differ from those of the last epoch.

    Args:
        folder: The folder of a finished run.
    """
    run = Run.read(folder)
    for task in run.tasks:
        score = f"{run.main_metric(task)} {three_decimals(run.main_score(task))}"
        log.info(f"The saved model scores {score} on the held-out rows of {one_line(task)}.")


def _baseline_table(run: Run, task: str) -> Table:
    table = plain_table("beside the baselines", f"{one_line(task)} {run.main_metric(task)}", title=SPACER)
    for name, score in scores_of_parts(run.metrics, task):
        table.add_row(name, three_decimals(score))
    return table


def _outcome(run: Run) -> str:
    metrics = run.metrics
    duration = f"{metrics['train_seconds']:.0f} s of training"
    if metrics.get("kept_earlier_model"):
        return f"Kept the earlier model, and not the retrained one; {duration}."
    if not run.tasks:
        return f"Trained on every row, with none held out for a score; {duration}."
    if "scored_at_step" in metrics:
        return (
            f"Trained on every row; {duration}. The scores are from step {metrics['scored_at_step']:,} of "
            f"{metrics['steps']:,}, before the model had seen the held-out rows."
        )
    if "cross_validation_seconds" in metrics:
        return (
            f"Trained on every row; {duration}. The scores are cross-validated, by models that saw fewer "
            f"rows; {metrics['cross_validation_seconds']:.0f} s more."
        )
    step = f"step {metrics['best_step']:,} of {metrics['steps']:,}"
    return f"Overall {metrics['overall']:.3f} on dev, at {step}; {duration}."


def _next_steps(run: Run) -> Iterator[str]:
    folder = shell_word(run.folder)
    ranking_tasks = [task for task in run.tasks if run.main_metric(task) in QUERY_METRICS]
    if ranking_tasks:
        yield from _next_steps_for_search(run, ranking_tasks[0])
    elif run.config["objective"] == "mlm":
        yield f"Next, fine-tune it in a new folder: sloth train init_from={folder} dataset=..."
    elif run.config["dataset"]["name"] == "sample":
        yield "The sample is a small, model-labelled demonstration, not a benchmark. Next:"
        yield f"  sloth predict {folder} YOUR_FILE.csv --task sentiment -o predictions.csv"
        yield "  sloth train dataset=file dataset.train=YOUR_FILE.csv"
        yield "  sloth train dataset=sts"
    else:
        options = ""
        if len(run.tasks) > 1:
            options += f" --task {run.tasks[0]}"
        if run.config.get("pooling") or run.config["head"].get("_target_"):
            options += " --trust-code"
        yield f"Next: sloth predict {folder} YOUR_FILE.csv{options} -o predictions.csv"


def _next_steps_for_search(run: Run, task: str) -> Iterator[str]:
    dev = run.metrics["dev"][task]
    if run.metrics.get("untouched"):
        yield describe_gain_from_training(dev, run.metrics["untouched"][task])
    if "documents" in dev:
        yield f"The dev queries chose among {dev['documents']:,} documents. A larger corpus is harder."

    model = shell_word(run.folder)
    if run.config["model"]["name"] != "sbert":
        model = f"minilm --rerank {model}"  # a cross-encoder only reranks what another model has found
    if run.config["dataset"]["name"] == "beir":
        yield f"Next: sloth evaluate {model} {shell_word(run.config['dataset']['path'])}"
    else:
        yield f"Next: sloth search {model} YOUR_CORPUS.csv --query 'a question'"


def sweep_table(runs: Sequence[Run]) -> Table:
    """Tabulate the runs of a sweep, best first. Unfinished runs come last, with their errors below the table.

    Args:
        runs: The runs, finished or not.
    """
    runs = sorted(runs, key=_rank)
    setting_columns = _setting_columns(runs)
    number_columns = _number_columns(runs)

    table = plain_table(padding=0, caption_justify="left")
    for heading in setting_columns:
        table.add_column(Text(heading), overflow="fold")
    table.add_column("status", no_wrap=True)
    for heading in number_columns:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column("folder", overflow="fold")

    for index, run in enumerate(runs):
        cells = [column[index] for column in setting_columns.values()]
        cells.append(run.status)
        cells += [column[index] for column in number_columns.values()]
        cells.append(run.folder.name)
        style = STATUS_STYLES.get(run.status, "red")
        table.add_row(*(Text(one_line(cell)) for cell in cells), style=style)
    captions = [Text(_describe_errors(runs), "red"), Text(_describe_stops(runs), "dim")]
    table.caption = Text("\n").join(filter(None, captions))
    return table


def _rank(run: Run) -> tuple[bool, float]:
    is_unfinished = run.status != "finished"
    overall = run.metrics.get("overall")
    if overall is None:
        return is_unfinished, math.inf
    return is_unfinished, -overall


def _setting_columns(runs: Sequence[Run]) -> dict[str, list[str]]:
    settings = varying_values(runs)
    if len({run.seed for run in runs}) > 1:
        settings = [setting | {"seed": run.seed} for setting, run in zip(settings, runs, strict=True)]
    keys = keys_of(settings)
    if len(keys) > MAX_KEY_COLUMNS:
        return {"setting": [describe(setting) for setting in settings]}

    columns = {}
    for key in keys:
        heading = one_line(key)
        if sum(map(len, keys)) > MAX_HEADING_CHARACTERS:
            heading = heading.replace(".", ".\n")
        columns[heading] = [format_value(setting, key) for setting in settings]
    return columns


def _number_columns(runs: Sequence[Run]) -> dict[str, list[str]]:
    columns = {"overall": [points(run.metrics.get("overall")) for run in runs]}
    main_metrics = {task: run.main_metric(task) for run in runs for task in run.tasks}
    for task, metric in main_metrics.items():
        heading = f"{one_line(task)}\n{metric_name(metric)}"
        columns[heading] = [
            format_main_score(run.metrics["dev"][task]) if task in run.tasks else NOTHING for run in runs
        ]
    columns["seconds"] = [seconds(run.metrics.get("train_seconds")) for run in runs]
    return columns


def _describe_stops(runs: Sequence[Run]) -> str:
    stopped_count = sum(run.is_behind for run in runs)
    if not stopped_count:
        return ""
    return (
        f"prune stopped {stopped_count} of {len(runs)} jobs, whose settings were clearly behind. "
        "To finish them, repeat the sweep in this folder with prune=false."
    )


def _describe_errors(runs: Sequence[Run]) -> str:
    """Write a line for each distinct error with the runs that it stopped, as one cause often stops many."""
    folders_by_error: dict[str, list[str]] = {}
    for run in runs:
        if run.error and not run.is_behind:
            error = f"{run.status}: {clip(run.error, 400)}"
            folders_by_error.setdefault(error, []).append(one_line(run.folder.name))
    return "\n".join(f"{', '.join(folders)} {error}" for error, folders in folders_by_error.items())
