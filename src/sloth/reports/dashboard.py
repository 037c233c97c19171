"""What W&B shows: a finished run's tables, and a workspace. Only saving a workspace makes a request."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sloth.errors import SlothError, import_extra
from sloth.reports.groups import setting_of, varying_keys
from sloth.reports.mistakes import worst_first
from sloth.reports.runs.predictions import Predictions
from sloth.reports.runs.reading import Run

PAPER_TASKS = {"sst": ["accuracy", "f1"], "quora": ["accuracy", "f1"], "sts": ["pearson", "spearman"]}
HEAD_GRID = ["head.layers", "head.dropout", "head.layernorm", "head.pooling"]
MOST_MISTAKES = 100

ColumnsAndRows = tuple[list[Any], list[list[Any]]]


def tracking_tables(run: Run, with_rows: bool) -> dict[str, ColumnsAndRows]:
    tables = {}
    for task in run.tasks:
        if (found := run.predictions(task)) is None:
            continue
        if with_rows:
            tables[f"mistakes/{task}"] = _mistakes(found)
        if (names := found.classes) and not found.has_sets:
            counts = Counter(zip(found.labels.tolist(), found.predicted.tolist(), strict=True))
            rows = [[names[label], names[guess], count] for (label, guess), count in sorted(counts.items())]
            tables[f"confusion/{task}"] = ["label", "prediction", "rows"], rows
    return tables


def _mistakes(found: Predictions) -> ColumnsAndRows:
    queries, worst = found.queries, worst_first(found)[:MOST_MISTAKES]

    def answers(row: int) -> list[Any]:
        if queries:
            return [queries.relevant[row], queries.first[row], int(queries.ranks[row]) or None]
        confidence = None if found.confidence is None else float(found.confidence[row])
        return [found.shown(found.labels[row]), found.shown(found.predicted[row]), confidence]

    texts = [f"text{place}" for place, _ in enumerate(found.texts[0], 1)]
    columns = [*texts, "label", "prediction", "confidence"]
    if queries:
        columns = ["query", "relevant", "first", "rank"]
    return ["id", *columns], [[found.ids[row], *found.texts[row], *answers(row)] for row in worst]


def build_workspace(runs: Sequence[Run], entity: str, project: str, name: str) -> Any:
    """Panels for the tasks and varying keys of `runs`, or with no runs for the papers' tasks."""
    workspaces = import_extra("wandb_workspaces.workspaces", "dashboard")
    panels = import_extra("wandb_workspaces.reports.v2", "dashboard")

    def section(title: str, *contents: Any) -> Any:
        return workspaces.Section(name=title, panels=list(contents), is_open=True)

    def lines(title: str, *names: str, **options: Any) -> Any:
        return panels.LinePlot(title=title, x="epoch", y=list(names), **options)

    def curves(name: str) -> Any:
        return lines(name, f"dev/{name}", f"train/{name}")

    class FlatKey(panels.ParallelCoordinatesPlotColumn):  # type: ignore[name-defined]
        """The library takes a dot for nesting, and the keys of sloth's W&B config are flat."""

        def _to_model(self) -> Any:
            return super()._to_model().model_copy(update={"accessor": f"config:{self.metric.name}.value"})

    def parallel_coordinates(title: str, keys: Sequence[str]) -> Any:
        columns = [FlatKey(metric=panels.Config(key), display_name=key) for key in keys]
        score = panels.ParallelCoordinatesPlotColumn(metric=panels.SummaryMetric("best/overall"))
        return panels.ParallelCoordinatesPlot(title=title, columns=[*columns, score])

    tasks = {task: _metrics(run, task) for run in runs for task in run.tasks} or PAPER_TASKS
    best = ["best/overall", *(f"best/{task}/{metrics[0]}" for task, metrics in tasks.items())]
    grids = {"Head grid": HEAD_GRID, "Keys that vary": _varying_config_keys(runs)}
    sections = [
        section(
            "Overview",
            curves("overall"),
            panels.BarPlot(title="Best on dev", metrics=[panels.SummaryMetric(score) for score in best]),
        ),
        *(section(task, *(curves(f"{task}/{metric}") for metric in tasks[task])) for task in tasks),
        section(
            "Loss",
            lines("total", "loss/total"),
            # By pattern, so that a user's own term shows too.
            lines("each task and term, before its weight", metric_regex="^loss/", log_y=True),
        ),
        section("Sweeps", *(parallel_coordinates(title, keys) for title, keys in grids.items() if keys)),
        section("Training", lines("tokens a second", "tokens_per_second"), lines("learning rate", "lr")),
    ]
    try:
        return workspaces.Workspace(entity=entity, project=project, name=name, sections=sections)
    except ValueError as error:
        raise SlothError(f"W&B does not accept the name {name}. Give a --name without emoji.") from error


def outline(workspace: Any) -> str:
    return "\n".join(
        f"{section.name}: {'; '.join(panel.title for panel in section.panels)}"
        for section in workspace.sections
    )


def save(workspace: Any) -> str:
    """Save it as a new view, under the user's default entity if it names none, and return its address."""
    import wandb

    try:
        workspace.entity = workspace.entity or wandb.Api().default_entity
        return workspace.save().url
    except Exception as error:  # W&B's errors share no base class
        raise SlothError(
            f"W&B did not save the workspace: {error}\nRun wandb login, and check that the project "
            f"{workspace.project} exists: wandb sync creates it from offline runs."
        ) from error


def _metrics(run: Run, task: str) -> list[str]:
    main = run.main_metric(task)
    return [main, *(metric for metric in run.scores(task) if metric != main)]


def _varying_config_keys(runs: Sequence[Run]) -> list[str]:
    """As W&B knows them, where the preset `reg` is `presets.reg`."""
    presets = {key for run in runs for key in run.config.get("presets") or {}}
    keys = varying_keys([setting_of(run) for run in runs if run.seed is not None])
    return [f"presets.{key}" if key in presets else key for key in keys]
