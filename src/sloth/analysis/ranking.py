"""Every run of a sweep in one table, best first."""

import math
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from sloth.analysis.settings import Setting, describe, differences, keys_of, setting_of, show
from sloth.analysis.wording import NOTHING, clip, metric_name, one_line, points, seconds
from sloth.runs.reading import Run

MOST_KEY_COLUMNS = 4  # more would not fit a terminal, and share one column that wraps


def ranked(runs: Sequence[Run]) -> list[Run]:
    def rank(run: Run) -> tuple[bool, float]:
        overall = run.metrics.get("overall")
        return run.status != "finished", math.inf if overall is None else -overall

    return sorted(runs, key=rank)


def ranked_table(runs: Sequence[Run]) -> Table:
    """Runs that did not finish come last, and their errors under the table."""
    runs = ranked(runs)
    settings = _setting_columns(differences([setting_of(run) | {"seed": run.seed} for run in runs]))
    numbers = {"overall": [points(run.metrics.get("overall")) for run in runs]}
    for task, metric in {task: run.main_metric(task) for run in runs for task in run.tasks}.items():
        scores = [points(run.main_score(task) if task in run.tasks else None) for run in runs]
        numbers[f"{one_line(task)}\n{metric_name(metric)}"] = scores
    numbers["seconds"] = [seconds(run.metrics.get("train_seconds")) for run in runs]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, caption_justify="left")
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

    stricken: dict[str, list[str]] = {}  # one cause often stops many jobs
    for run in runs:
        if run.error:
            stricken.setdefault(f"{run.status}: {clip(run.error, 400)}", []).append(one_line(run.folder.name))
    table.caption = Text("\n".join(f"{', '.join(names)} {why}" for why, names in stricken.items()), "red")
    return table


def _setting_columns(settings: Sequence[Setting]) -> dict[str, list[str]]:
    keys = keys_of(settings)
    if len(keys) > MOST_KEY_COLUMNS:
        return {"setting": [describe(setting) for setting in settings]}
    dot = ".\n" if sum(map(len, keys)) > 24 else "."  # long headings go on two lines
    return {
        one_line(key).replace(".", dot): [show(each[key]) if key in each else NOTHING for each in settings]
        for key in keys
    }
