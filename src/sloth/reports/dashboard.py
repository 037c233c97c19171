"""Building a Weights & Biases workspace for sloth's runs. Only saving it makes a request."""

from collections.abc import Sequence
from typing import Any

from sloth.data.scores import main_metric
from sloth.errors import SlothError, import_extra
from sloth.reports.runs.reading import GRADIENT_NORM, Run
from sloth.reports.runs.settings import varying_keys

PAPER_TASKS = {"sst": ["accuracy", "f1"], "quora": ["accuracy", "f1"], "sts": ["pearson", "spearman"]}
STOPPED_SCORE = "stopped/overall"  # in W&B's summary of a stopped job, which has no `best/` scores
HEAD_GRID = ["head.layers", "head.dropout", "head.layernorm", "head.pooling"]


def build_workspace(runs: Sequence[Run], entity: str, project: str, name: str) -> Any:
    """Build a workspace with panels for the scores, losses and varying keys of some runs.

    Args:
        runs: The runs whose tasks, evaluation sets and keys get panels. With none, the papers' tasks do.
        entity: The W&B user or team, or an empty string for the user's default.
        project: The W&B project.
        name: The workspace's name.

    Returns:
        A `wandb_workspaces` Workspace, which is not saved yet.

    Raises:
        SlothError: If the `dashboard` extra is not installed, or W&B does not accept the name.
    """
    workspaces = import_extra("wandb_workspaces.workspaces", "dashboard")
    panels = _Panels(import_extra("wandb_workspaces.reports.v2", "dashboard"))
    tasks = {task: _metrics_of(run, task) for run in runs for task in run.tasks} or PAPER_TASKS

    dev_scores = ["best/overall", *(f"best/{task}/{metrics[0]}" for task, metrics in tasks.items())]
    overview = [panels.dev_and_train("overall"), panels.bars("Best on dev", dev_scores)]
    for split, title in (("test", "On test"), ("eval", "On the evaluation sets")):
        scores = _main_score_names(runs, split)
        if scores:
            overview.append(panels.bars(title, scores))

    if any(run.status == "stopped" for run in runs):
        overview.append(panels.bars("Stopped by prune, with the dev score at the time", [STOPPED_SCORE]))

    sections = [("Overview", overview)]
    for task, metrics in tasks.items():
        sections.append((task, [panels.dev_and_train(f"{task}/{metric}") for metric in metrics]))
    losses = [
        panels.lines("total", "loss/total"),
        # By pattern, so that a user's own term shows too.
        panels.lines("each task and term, before its weight", metric_regex="^loss/", log_y=True),
        panels.lines("on dev", metric_regex="^dev/.+/loss$"),
    ]
    sections.append(("Loss", losses))
    grids = {"Head grid": HEAD_GRID, "Keys that vary": _varying_config_keys(runs)}
    sections.append(
        ("Sweeps", [panels.parallel_coordinates(title, keys) for title, keys in grids.items() if keys])
    )
    training = [
        panels.lines("tokens a second", "tokens_per_second"),
        panels.lines("learning rate", "lr"),
        panels.lines("gradient norm, before clipping", GRADIENT_NORM, log_y=True),
    ]
    sections.append(("Training", training))

    open_sections = [
        workspaces.Section(name=title, panels=contents, is_open=True) for title, contents in sections
    ]
    try:
        return workspaces.Workspace(entity=entity, project=project, name=name, sections=open_sections)
    except ValueError as error:
        raise SlothError(f"W&B does not accept the name {name}. Give a --name without emoji.") from error


def outline(workspace: Any) -> str:
    """Write a line for each section of a workspace, with the titles of its panels."""
    return "\n".join(
        f"{section.name}: {'; '.join(panel.title for panel in section.panels)}"
        for section in workspace.sections
    )


def save(workspace: Any) -> str:
    """Save a workspace to W&B as a new view.

    Args:
        workspace: From `build_workspace`. If it names no entity, the user's default is used.

    Returns:
        The view's address.

    Raises:
        SlothError: If W&B refuses it or cannot be reached.
    """
    import wandb

    try:
        workspace.entity = workspace.entity or wandb.Api().default_entity
        return workspace.save().url
    except Exception as error:  # W&B's errors share no base class
        raise SlothError(
            f"W&B did not save the workspace: {error}\nRun wandb login, and check that the project "
            f"{workspace.project} exists: wandb sync creates it from offline runs."
        ) from error


class _Panels:
    """Makes the kinds of panel that the workspace uses, from the optional `wandb_workspaces.reports.v2`."""

    def __init__(self, library: Any) -> None:
        self.library = library

    def lines(self, title: str, *names: str, **options: Any) -> Any:
        return self.library.LinePlot(title=title, x="epoch", y=list(names), **options)

    def dev_and_train(self, name: str) -> Any:
        return self.lines(name, f"dev/{name}", f"train/{name}")

    def bars(self, title: str, names: Sequence[str]) -> Any:
        return self.library.BarPlot(title=title, metrics=[self.library.SummaryMetric(name) for name in names])

    def parallel_coordinates(self, title: str, keys: Sequence[str]) -> Any:
        library = self.library

        class FlatKey(library.ParallelCoordinatesPlotColumn):  # type: ignore[name-defined]
            """A column for a config key with dots in it, which the library would take for nesting."""

            def _to_model(self) -> Any:
                return super()._to_model().model_copy(update={"accessor": f"config:{self.metric.name}.value"})

        columns = [FlatKey(metric=library.Config(key), display_name=key) for key in keys]
        score = library.ParallelCoordinatesPlotColumn(metric=library.SummaryMetric("best/overall"))
        return library.ParallelCoordinatesPlot(title=title, columns=[*columns, score])


def _metrics_of(run: Run, task: str) -> list[str]:
    """List a task's metrics, with the main one first."""
    return list(dict.fromkeys([run.main_metric(task), *run.scores(task)]))


def _main_score_names(runs: Sequence[Run], split: str) -> list[str]:
    """List the logged names of the runs' main scores on their test files or their evaluation sets."""
    names = [
        f"{split}/{name}/{main_metric(scores)}"
        for run in runs
        for name, scores in (run.metrics.get(split) or {}).items()
    ]
    return list(dict.fromkeys(names))


def _varying_config_keys(runs: Sequence[Run]) -> list[str]:
    """List the keys that vary, by their names in W&B, where the preset `reg` is `presets.reg`."""
    training_runs = [run for run in runs if not run.is_evaluation]
    groups = {group for run in training_runs for group in run.config.get("presets") or {}}
    return [f"presets.{key}" if key in groups else key for key in varying_keys(training_runs)]
