"""`sloth compare`: compare runs over their seeds."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import PairSeedsOption, RunFolders, check_output
from sloth.console import log, stdout
from sloth.errors import SlothError, suggest
from sloth.files import write_text

FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex", ".txt": "terminal"}
FIGURE_SUFFIXES = (".pdf", ".svg")

BaselineOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE|FOLDER",
        help="The setting to measure the others against. Repeat it to narrow the choice. "
        "By default, it is the plainest setting.",
    ),
]
NameOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'SETTING: NAME'",
        help="Name the rows with this KEY=VALUE or folder, as in 'reg=smart: SMART'. It can be repeated.",
    ),
]


def compare(
    folders: RunFolders,
    baseline: BaselineOption = None,
    name: NameOption = None,
    pair_seeds: PairSeedsOption = False,
    output_format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="terminal|json|csv|markdown|latex",
            help="The format of the comparison. By default, the extension of -o decides it.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Short for --format json.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the comparison to this file.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="The metric to compare by, such as macro_f1, test/accuracy or SET/spearman. It can be "
            "repeated. By default, it is the main one.",
        ),
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT.md|csv|tex",
            help="Also write a table for a paper, with a column for each task and evaluation set.",
        ),
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="OUT.pdf|svg", help="Also draw the learning curves, and a grid's heat map."),
    ] = None,
) -> None:
    """Compare runs over their seeds, and say which differences are more than noise."""
    from sloth.reports.comparison import compare_runs
    from sloth.reports.comparison.findings import describe_left_out
    from sloth.reports.comparison.formats import FORMATS, print_comparison
    from sloth.reports.comparison.paper_table import TABLE_FORMATS, PaperTable
    from sloth.reports.comparison.selectors import baseline_folders
    from sloth.reports.runs.reading import find_runs
    from sloth.reports.wording import one_line

    output_format = _choose_format(output_format, as_json, output)
    if output_format not in FORMATS:
        raise SlothError(f"There is no format called {output_format}. {suggest(output_format, FORMATS)}")
    _check_suffix(table, TABLE_FORMATS)
    _check_suffix(figure, FIGURE_SUFFIXES)
    if output and table and output.resolve() == table.resolve():
        raise SlothError("-o and --table name the same file. Choose another for one of them.")

    runs = find_runs([*folders, *baseline_folders(baseline or ())])
    run_folders = [run.folder for run in runs]
    check_output(output, folders=run_folders)
    for path in (table, figure):
        if path:
            check_output(path, folders=run_folders)

    comparison = compare_runs(runs, baseline or (), pair_seeds, metric or (), name or ())
    if not comparison.tables:
        reasons = "".join(f"\n  {one_line(describe_left_out(run))}" for run in comparison.left_out)
        raise SlothError(f"No run has finished with dev scores. Finish or repeat one of these:{reasons}")

    if table:
        write_table = TABLE_FORMATS[table.suffix.lower()]
        write_text(table, write_table(PaperTable(comparison)))
        log.info(f"Wrote {table}")
    if figure:
        from sloth.reports.comparison.paper_figure import write_figure

        write_figure(comparison, figure)
        log.info(f"Wrote {figure}")
    if output:
        write_text(output, FORMATS[output_format](comparison))
        log.info(f"Wrote {output}")
    elif output_format == "terminal":
        print_comparison(comparison, stdout)
    else:
        sys.stdout.write(FORMATS[output_format](comparison))


def _choose_format(named_format: str | None, as_json: bool, output: Path | None) -> str:
    if as_json:
        if named_format not in (None, "json"):
            raise SlothError(f"--json and --format {named_format} disagree. Give only one of them.")
        return "json"
    if named_format:
        return named_format
    if output is None:
        return "terminal"
    if output.suffix.lower() not in FORMAT_OF_SUFFIX:
        raise SlothError(f"{output.name} names no format. Use {', '.join(FORMAT_OF_SUFFIX)}, or --format.")
    return FORMAT_OF_SUFFIX[output.suffix.lower()]


def _check_suffix(path: Path | None, suffixes: Collection[str]) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise SlothError(f"{path.name} names no format. Use {' or '.join(suffixes)}.")
