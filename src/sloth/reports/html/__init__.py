"""Writing a run or a sweep as one self-contained HTML page."""

import base64
import hashlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import escape

from sloth.config.keys import show
from sloth.data.scores import AT_HALF, distinct_figures, main_metric
from sloth.data.tables import count_of
from sloth.files import check_no_overwrite, write_text
from sloth.reports import wording
from sloth.reports.comparison import Comparison, compare_runs, findings
from sloth.reports.comparison.selectors import baseline_folders
from sloth.reports.drawing import styled
from sloth.reports.html.prediction_plots import prediction_plots
from sloth.reports.html.svg import Plot
from sloth.reports.html.sweep_plots import comparison_plots
from sloth.reports.html.training_plots import main_plots, training_plots
from sloth.reports.intervals import BUILT_IN_METRICS
from sloth.reports.mistakes import flip_rate, worst_first
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.predictions import Predictions
from sloth.reports.runs.reading import Run, find_runs, records_of
from sloth.reports.runs.settings import setting_of, shorten_paths

TEMPLATES = Path(__file__).parent
MAX_MISTAKES = 500  # for each task
MAX_MISTAKE_BYTES = 2_000_000  # of quoted text on the whole page
FIELD_MARKUP_BYTES = 60  # of the tags around one column's name and value
# These are shown × 100, as the main metric is. Any other, such as an error, has a scale of its own.
IN_POINTS: tuple[str, ...] = (*BUILT_IN_METRICS, "auroc", "threshold", "accuracy_at_threshold")
IN_POINTS += tuple(f"{metric}{AT_HALF}" for metric in BUILT_IN_METRICS)


class QuotedRow(NamedTuple):
    """A mistake as the page quotes it.

    Attributes:
        row: Its index in the predictions.
        texts: Its clipped texts.
        fields: The name and the clipped value of each other column that the model read.
    """

    row: int
    texts: list[str]
    fields: list[tuple[str, str]]


@dataclass
class TaskView:
    """What the page shows of one run on one task.

    Attributes:
        name: The task's name.
        run: The run.
        predictions: Its dev predictions, if it has any.
        interval: The main score's 95% interval.
        flip_rate: The share of pairs whose answer changes when their texts are swapped.
        plots: The plots of the predictions.
        wrong: The number of wrong rows.
        listed: The mistakes that are quoted.
    """

    name: str
    run: Run
    predictions: Predictions | None = None
    interval: tuple[float, float] | None = None
    flip_rate: float | None = None
    plots: list[Plot] = field(default_factory=list)
    wrong: int = 0
    listed: list[QuotedRow] = field(default_factory=list)


def write_report(
    folders: Sequence[Path],
    output: Path,
    baseline: Sequence[str] = (),
    pair_seeds: bool = False,
    names: Sequence[str] = (),
) -> None:
    """Write the page of one run or, for several runs, their comparison and a close-up of the best setting.

    Args:
        folders: Run folders, or any folders above them.
        output: The HTML file to write.
        baseline: What a comparison measures against, as for `compare_runs`.
        pair_seeds: Whether a comparison takes differences seed by seed.
        names: Names for a comparison's rows, as for `compare_runs`.

    Raises:
        SlothError: If a folder holds no run, a run's file is damaged, or `output` is one of a run's files.
    """
    runs = find_runs([*folders, *baseline_folders(baseline)])
    check_no_overwrite(records_of(run.folder for run in runs), [output])
    if len(runs) > 1:
        comparison = compare_runs(runs, baseline, pair_seeds, names=names)
        close_ups = _close_ups(comparison)
        detailed_runs = list(dict.fromkeys(run for run, _ in close_ups))
    else:
        comparison = None
        close_ups = [(runs[0], task) for task in runs[0].tasks]
        detailed_runs = runs

    script = (TEMPLATES / "search.js").read_text(encoding="utf-8")
    with styled():
        page = _template("page.html").render(
            name=", ".join(RunFolder(folder).final_path.resolve().name for folder in folders),
            runs=runs,
            comparison=comparison,
            tasks=[_view_task(run, task, MAX_MISTAKE_BYTES // len(close_ups)) for run, task in close_ups],
            curves={run: list(training_plots(run)) for run in detailed_runs},
            settings={run: shorten_paths([setting_of(run) | {"seed": run.seed}])[0] for run in detailed_runs},
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    write_text(output, page)


def _close_ups(comparison: Comparison) -> list[tuple[Run, str]]:
    """Pick the run and task to show in detail for each set of rows: the best setting's first seed.

    Its best seed would flatter it. The sets of `dataset.eval` get no close-up, as they are not for tuning on.
    """
    results = [table.results()[0] for table in comparison.tables if not table.is_combined]
    return [(result.run, result.key) for result in results if result.split == "dev"]


def _view_task(run: Run, task: str, max_bytes: int) -> TaskView:
    predictions = run.predictions(task)
    if not predictions:
        return TaskView(task, run)
    spec = run.metrics["tasks"][task]
    score_range = (spec.get("high") or 0) - (spec.get("low") or 0)
    wrong_rows = worst_first(predictions)
    return TaskView(
        task,
        run,
        predictions,
        interval=predictions.interval(),
        flip_rate=flip_rate(predictions, score_range),
        plots=list(prediction_plots(predictions)),
        wrong=len(wrong_rows),
        listed=_quote_rows(predictions, wrong_rows[:MAX_MISTAKES].tolist(), max_bytes),
    )


def notebook_view(run: Run) -> str:
    """Render a run's scores, baselines and curves as a fragment of HTML for a notebook's cell."""
    with styled():
        return _template("notebook.html").render(run=run, plots=main_plots(run))


def _quote_rows(predictions: Predictions, rows: list[int], max_bytes: int) -> list[QuotedRow]:
    """Clip the texts of as many of the rows as fit in `max_bytes` of HTML."""
    quoted = []
    size = 0
    for row in rows:
        texts = [wording.clip(text, 1000) for text in predictions.texts[row]]
        if predictions.queries:
            documents = (predictions.queries.relevant[row], predictions.queries.first[row])
            texts += [wording.clip(document, 300) for document in documents]
        fields = _quote_fields(predictions, row)
        size += len(escape("".join([*texts, *chain(*fields)])).encode()) + FIELD_MARKUP_BYTES * len(fields)
        if size > max_bytes:
            break
        quoted.append(QuotedRow(row, texts, fields))
    return quoted


def _quote_fields(predictions: Predictions, row: int) -> list[tuple[str, str]]:
    if predictions.fields is None:
        return []
    quoted = []
    for name, value in predictions.fields[row].items():
        if isinstance(value, float):
            value = f"{value:.15g}"
        quoted.append((wording.clip(name, 60), wording.clip(value or "", 300)))
    return quoted


def _format_metric(value: float | None, metric: str) -> str:
    if value is None or metric in IN_POINTS:
        return wording.points(value)
    return f"{value:.4g}"


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"words": findings, "comparison_plots": comparison_plots}
    environment.filters |= dict(inspect.getmembers(wording, inspect.isfunction))
    environment.filters |= {
        "count_of": count_of,
        "distinct_figures": distinct_figures,
        "format_metric": _format_metric,
        "main_metric": main_metric,
        "show": show,
    }
    return environment.get_template(name)
