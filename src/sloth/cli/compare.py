"""`sloth compare`: did it help?"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import PairSeedsOption, RunFolders, check_output
from sloth.console import log, stdout
from sloth.errors import SlothError, suggest
from sloth.files import write_text

FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex"}


def compare(
    folders: RunFolders,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE|FOLDER",
            help="What to measure against; repeat it to narrow the choice. Default: the plainest setting.",
        ),
    ] = None,
    pair_seeds: PairSeedsOption = False,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="terminal|json|csv|markdown|latex",
            help="Default: what the extension of -o says, else terminal.",
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Short for --format json.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Such as macro_f1 or test/accuracy; repeat it for several. Default: the main one.",
        ),
    ] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="OUT.md|csv|tex", help="Write a table of settings by tasks.")
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(metavar="OUT.pdf|svg", help="Draw the curves over seeds, and any grid.")
    ] = None,
) -> None:
    """Compare runs over their seeds, and say which differences are more than noise."""
    from sloth.reports.comparison import baseline_folders, compare_runs
    from sloth.reports.findings import absence
    from sloth.reports.formats import FORMATS, print_comparison
    from sloth.reports.paper_table import TABLE_FORMATS, PaperTable
    from sloth.reports.runs.reading import find_runs
    from sloth.reports.wording import one_line

    if json and form not in (None, "json"):
        raise SlothError(f"--json and --format {form} disagree. Give only one of them.")
    suffix = output.suffix.lower() if output else ".txt"
    if output and not (json or form) and suffix not in (*FORMAT_OF_SUFFIX, ".txt"):
        raise SlothError(
            f"{output.name} names no format. Use {', '.join(FORMAT_OF_SUFFIX)} or .txt, or --format."
        )
    form = "json" if json else form or FORMAT_OF_SUFFIX.get(suffix, "terminal")
    if form not in FORMATS:
        raise SlothError(f"There is no format called {form}. {suggest(form, FORMATS)}")

    for path, suffixes in ((table, TABLE_FORMATS), (figure, (".pdf", ".svg"))):
        if path and path.suffix.lower() not in suffixes:
            raise SlothError(f"{path.name} names no format. Use {' or '.join(suffixes)}.")
    if output and table and output.resolve() == table.resolve():
        raise SlothError("-o and --table name the same file. Choose another for one of them.")
    choices = baseline or []
    runs = find_runs([*folders, *baseline_folders(choices)])
    for path in (output, *filter(None, (table, figure))):
        check_output(path, folders=[run.folder for run in runs])
    comparison = compare_runs(runs, choices, pair_seeds, metric or ())
    if not comparison.tables:
        reasons = "".join(f"\n  {one_line(absence(run))}" for run in comparison.left_out)
        raise SlothError(f"No run has finished with dev scores. Finish or repeat one of these:{reasons}")

    if table:
        write_text(table, TABLE_FORMATS[table.suffix.lower()](PaperTable(comparison)))
        log.info(f"Wrote {table}")
    if figure:
        from sloth.reports.paper_figure import write_figure

        write_figure(comparison, figure)
        log.info(f"Wrote {figure}")
    if output:
        write_text(output, FORMATS[form](comparison))
        log.info(f"Wrote {output}")
    elif form == "terminal":
        print_comparison(comparison, stdout)
    else:
        sys.stdout.write(FORMATS[form](comparison))
