"""`sloth leaderboard`: write prediction files in the format of the CS224N leaderboard."""

from pathlib import Path
from typing import Annotated

import typer

from sloth.console import stdout


def leaderboard(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Run folders, each trained on one or more of the tasks."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write the files in.")
    ],
) -> None:
    """Write prediction files for the CS224N leaderboard, and print the overall dev score."""
    from sloth.data.scores import overall
    from sloth.reports.leaderboard import write_leaderboard
    from sloth.reports.runs.reading import find_runs
    from sloth.reports.score_tables import score_table

    scores = write_leaderboard(find_runs(runs), output)
    stdout.print(score_table(scores))
    stdout.print(f"Overall {overall(scores):.4f} on dev, over {', '.join(scores)}.", soft_wrap=True)
