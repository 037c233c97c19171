"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from sloth.tables import ReadOptions

OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Its extension sets the format. [default: CSV on standard output]"),
]
PairSeedsOption = Annotated[
    bool,
    typer.Option(
        "--pair-seeds",
        help="Take gains seed by seed: sharper where settings share their batches and starting weights.",
    ),
]
TextOption = Annotated[
    list[str] | None,
    typer.Option(
        "--text", metavar="COLUMN", help="The column of text; twice for a pair. [default: inferred]"
    ),
]
LabelOption = Annotated[
    str | None, typer.Option("--label", metavar="COLUMN", help="The column of labels. [default: inferred]")
]

READ_FLAGS = {
    "separator": Annotated[
        str | None,
        typer.Option(help="One character, or tab, comma, semicolon, pipe, or none for one column."),
    ],
    "encoding": Annotated[
        str | None, typer.Option(help="Such as cp1252. [default: UTF-8, or as the file is marked]")
    ],
    "header": Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")],
    "quoting": Annotated[bool | None, typer.Option(help="Whether double quotes enclose cells, or are text.")],
    "decimal": Annotated[str | None, typer.Option(help="The decimal mark of scores: point or comma.")],
    "sheet": Annotated[str | None, typer.Option(help="The sheet of a workbook, by name or from 1.")],
    "missing": Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="A label that means no label; repeat it, or give '' for none."),
    ],
}


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer one flag for each field of the command's `options: ReadOptions` parameter."""

    @functools.wraps(command)
    def with_flags(*args: Any, **kwargs: Any) -> None:
        options = ReadOptions(**{name: kwargs.pop(name, None) for name in READ_FLAGS})
        command(*args, **{"options": options, **kwargs})

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [parameter for name, parameter in own.items() if name != "options"] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in READ_FLAGS.items()
    ]
    return with_parameters(with_flags, parameters)


def with_parameters(command: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
