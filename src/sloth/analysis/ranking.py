"""Every run of a sweep in one table, best first."""

import math
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from sloth.analysis.runs import Run
from sloth.analysis.settings import describe, differences, setting_of
from sloth.analysis.wording import NOTHING, clip, metric_name, one_line, points, seconds


def ranked(runs: Sequence[Run]) -> list[Run]:
    def rank(run: Run) -> tuple[bool, float]:
        overall = run.metrics.get("overall")
        return run.status != "finished", math.inf if overall is None else -overall

    return sorted(runs, key=rank)


def ranked_table(runs: Sequence[Run]) -> Table:
    """Runs that did not finish come last, and their errors under the table."""
    runs = ranked(runs)
    settings = differences([setting_of(run) | {"seed": run.seed} for run in runs])
    metrics = {task: run.main_metric(task) for run in runs for task in run.tasks}
    errors = [
        f"{one_line(run.folder.name)} {run.status}: {clip(run.error, 400)}" for run in runs if run.error
    ]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    # One column for all keys: it wraps between them, where a column for each would not fit a terminal.
    table.add_column("setting", overflow="fold")
    table.add_column("status", no_wrap=True)
    scores = [f"{one_line(task)}\n{metric_name(metric)}" for task, metric in metrics.items()]
    for heading in ["overall", *scores, "seconds"]:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column("folder", overflow="fold")
    for run, setting in zip(runs, settings, strict=True):
        cells = [
            describe(setting) or NOTHING,
            run.status,
            points(run.metrics.get("overall")),
            *(points(run.main_score(task) if task in run.tasks else None) for task in metrics),
            seconds(run.metrics.get("train_seconds")),
            run.folder.name,
        ]
        style = None if run.status == "finished" else "red"
        table.add_row(*(Text(one_line(cell)) for cell in cells), style=style)
    if errors:
        table.caption, table.caption_justify = Text("\n".join(errors), style="red"), "left"
    return table
