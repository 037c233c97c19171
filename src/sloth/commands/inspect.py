"""`sloth inspect`: how is this file read, and what is wrong with it?"""

import json
from typing import Annotated

import typer

from sloth.commands.options import LabelOption, TextOption, with_read_options
from sloth.data.tables import DETECT, ReadOptions


@with_read_options
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, or - for standard input.")],
    dev: Annotated[str | None, typer.Argument(metavar="DEV", help="A dev file to check for overlap.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    text: TextOption = None,
    label: LabelOption = None,
    kind: Annotated[
        str | None, typer.Option(help="binary, multiclass or regression. [default: inferred]")
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            help="Whose tokens to count: a preset, hub id or folder. [default: minilm, if downloaded]"
        ),
    ] = None,
    max_length: Annotated[
        int | None,
        typer.Option(min=1, help="Longer rows count as truncated. [default: the backbone's limit]"),
    ] = None,
    options: ReadOptions = DETECT,
) -> None:
    """Show how a file is read, and what is wrong with it."""
    from sloth.data.inspection import inspect_file

    report = inspect_file(
        file,
        dev,
        text=text,
        label=label,
        kind=kind,
        options=options,
        backbone=backbone,
        max_length=max_length,
    )
    typer.echo(
        json.dumps(report.as_json(), indent=2, ensure_ascii=False)
        if as_json
        else "\n".join(report.as_lines())
    )
