"""A run or a sweep on one self-contained HTML page."""

import base64
import hashlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from markupsafe import escape

from sloth.config.keys import show
from sloth.data.scores import distinct_figures
from sloth.data.tables import count_of
from sloth.files import check_no_overwrite, write_text
from sloth.reports import findings, wording
from sloth.reports.comparison import baseline_folders, compare_runs
from sloth.reports.groups import setting_of, shorten_paths
from sloth.reports.html.run_plots import run_curves, task_plots
from sloth.reports.html.svg import Plot, styled
from sloth.reports.html.sweep_plots import comparison_plots
from sloth.reports.intervals import BUILT_IN_METRICS, score_interval
from sloth.reports.mistakes import flip_rate, worst_first
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.predictions import Predictions
from sloth.reports.runs.reading import Run, find_runs, records_of

HERE = Path(__file__).parent
MOST_MISTAKES = 500  # for each task
MISTAKE_BYTES = 2_000_000  # of text on the whole page
# Shown × 100, as the main metric is. Any other, such as an error, has a scale of its own.
IN_POINTS = (*BUILT_IN_METRICS, "auroc", "threshold", "accuracy_at_threshold")


@dataclass
class TaskView:
    """One run on one task."""

    name: str
    run: Run
    predictions: Predictions | None = None
    interval: tuple[float, float] | None = None
    flip_rate: float | None = None
    plots: list[Plot] = field(default_factory=list)
    wrong: int = 0
    listed: list[tuple[int, list[str]]] = field(default_factory=list)  # a row, and its clipped texts


def write_report(
    folders: Sequence[Path], output: Path, baseline: Sequence[str] = (), pair_seeds: bool = False
) -> None:
    runs = find_runs([*folders, *baseline_folders(baseline)])
    check_no_overwrite(records_of(run.folder for run in runs), [output])
    comparison = compare_runs(runs, baseline, pair_seeds) if len(runs) > 1 else None
    if comparison:  # for each dev set, the best setting's first seed: its best seed would flatter it
        examined = [(table.task, table.runs[0]) for table in comparison.tables if not table.is_overall]
        detailed = list(dict.fromkeys(run for _, run in examined))
    else:
        examined, detailed = [(task, runs[0]) for task in runs[0].tasks], runs
    script = (HERE / "search.js").read_text(encoding="utf-8")
    with styled():
        page = _template().render(
            name=", ".join(RunFolder(folder).final_path.resolve().name for folder in folders),
            runs=runs,
            comparison=comparison,
            tasks=[_examine(run, task, MISTAKE_BYTES // len(examined)) for task, run in examined],
            curves={run: list(run_curves(run)) for run in detailed},
            settings={run: shorten_paths([setting_of(run) | {"seed": run.seed}])[0] for run in detailed},
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    write_text(output, page)


def _examine(run: Run, task: str, room: int) -> TaskView:
    predictions = run.predictions(task)
    if not predictions:
        return TaskView(task, run)
    spec = run.metrics["tasks"][task]
    wrong, listed = worst_first(predictions), []
    for row in wrong[:MOST_MISTAKES]:
        documents = (queries.relevant[row], queries.first[row]) if (queries := predictions.queries) else ()
        texts = [wording.clip(text, 1000) for text in predictions.texts[row]]
        texts += [wording.clip(text, 300) for text in documents]
        room -= len(escape("".join(texts)).encode())
        if room < 0:
            break
        listed.append((row, texts))
    return TaskView(
        task,
        run,
        predictions,
        interval=_interval(predictions),
        flip_rate=flip_rate(predictions, scale=(spec.get("high") or 0) - (spec.get("low") or 0)),
        plots=list(task_plots(predictions)),
        wrong=len(wrong),
        listed=listed,
    )


def _interval(predictions: Predictions) -> tuple[float, float] | None:
    if (answers := predictions.answers_for(predictions.metric)) is None:
        return None
    return score_interval(
        predictions.metric, predictions.labels, answers, len(predictions.classes), predictions.group_ids
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"words": findings, "comparison_plots": comparison_plots, "in_points": IN_POINTS}
    environment.filters |= dict(inspect.getmembers(wording, inspect.isfunction))
    environment.filters |= {"count_of": count_of, "distinct_figures": distinct_figures, "show": show}
    return environment.get_template("page.html")
