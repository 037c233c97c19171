"""`sloth dashboard`: save a Weights & Biases workspace with panels for sloth's metrics."""

from pathlib import Path
from typing import Annotated

import typer

from sloth.console import stdout


def dashboard(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FOLDER]...",
            help="Run folders, whose tasks and varied settings get panels. [default: SST, Quora and STS]",
            show_default=False,
        ),
    ] = None,
    project: Annotated[str, typer.Option(help="The W&B project to save the workspace in.")] = "sloth",
    entity: Annotated[
        str | None, typer.Option(envvar="WANDB_ENTITY", help="The W&B user or team. [default: your own]")
    ] = None,
    name: Annotated[str, typer.Option(help="The name of the saved view.")] = "sloth",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the panels and send nothing.")] = False,
) -> None:
    """Save a W&B workspace with curves for each task, loss terms and the head grid."""
    from sloth.reports.dashboard import build_workspace, outline, save
    from sloth.reports.runs.reading import find_runs

    workspace = build_workspace(find_runs(folders or []), entity or "", project, name)
    if dry_run:
        message = outline(workspace)
    else:
        message = save(workspace)
    stdout.print(message, soft_wrap=True)
