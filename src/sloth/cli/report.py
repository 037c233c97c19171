"""`sloth report`: write a run or a sweep as one HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.compare import BaselineOption, NameOption
from sloth.cli.options import PairSeedsOption, RunFolders
from sloth.console import log
from sloth.errors import SlothError


def report(
    folders: RunFolders,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    baseline: BaselineOption = None,
    name: NameOption = None,
    pair_seeds: PairSeedsOption = False,
) -> None:
    """Write one self-contained HTML page about a run or a sweep."""
    from sloth.reports.html import write_report

    if output.suffix.lower() not in (".html", ".htm"):
        raise SlothError(f"The report is a web page, and {output} is not named like one. Use -o FILE.html.")
    write_report(folders, output, baseline or (), pair_seeds, name or ())
    log.info(f"Wrote {output}")
