"""`sloth inspect`: show how a file is read, and what is wrong with it."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import LabelOption, TextOption, check_output, model_command
from sloth.data.tables import DETECT, ReadOptions
from sloth.errors import SlothError


@model_command
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, or - for standard input.")],
    dev: Annotated[str | None, typer.Argument(metavar="DEV", help="A dev file to check for overlap.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    text: TextOption = None,
    label: LabelOption = None,
    kind: Annotated[
        str | None,
        typer.Option(help="The kind of task, such as multiclass, regression or ranking. [default: inferred]"),
    ] = None,
    group: Annotated[
        str, typer.Option(help="The column whose rows stay on one side of every split, or none.")
    ] = "auto",
    time: Annotated[str | None, typer.Option(help="A column of dates, whose latest rows become dev.")] = None,
    split: Annotated[
        str, typer.Option(help="The column that marks each row as train, dev or test, or none.")
    ] = "auto",
    backbone: Annotated[
        str | None,
        typer.Option(
            help="The backbone to count tokens and to plan with: a preset, a hub id or a folder. "
            "[default: auto, if minilm is downloaded]"
        ),
    ] = None,
    max_length: Annotated[
        int | None,
        typer.Option(min=1, help="Rows with more tokens count as truncated. [default: the backbone's limit]"),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="List the labels that are likely wrong, by this embedding model, such as minilm."),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, help="How many doubtful labels to show. --json and -o give them all.")
    ] = 20,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the rows with doubtful labels to this file.")
    ] = None,
    options: ReadOptions = DETECT,
) -> None:
    """Show how a file is read, what training on it would do, and what is wrong with it."""
    from sloth.data.columns.reserved import SplitColumns
    from sloth.training.inspection.report import inspect_file

    if output and not model:
        raise SlothError("-o writes the rows whose labels are likely wrong, so it needs --model.")
    if output:
        check_output(output, files=[file, dev], folders=[model])
    report = inspect_file(
        file,
        dev,
        text=text,
        label=label,
        kind=kind,
        split_columns=SplitColumns(group, time, split),
        options=options,
        backbone=backbone,
        max_length=max_length,
    )
    summary = report.as_json()
    lines = report.as_lines()
    if model:
        from sloth.training.inspection.suspects import describe_suspects, suspects_of, write_suspects

        suspects = suspects_of(report, model)
        summary["suspects"] = [suspect._asdict() for suspect in suspects]
        lines = report.as_lines(has_suspects=bool(suspects))
        lines += describe_suspects(suspects, len(report.examples), top)
        if output:
            write_suspects(output, suspects, report.loaded.text_names)

    if as_json:
        typer.echo(json.dumps(summary, indent=2, ensure_ascii=False))
    else:
        typer.echo("\n".join(lines))
