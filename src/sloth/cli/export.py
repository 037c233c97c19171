"""`sloth export`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import LabelOption, TaskOption, TextOption, find_models, model_command
from sloth.console import stdout
from sloth.data.tables import ReadOptions
from sloth.errors import SlothError
from sloth.files import require_free


class Format(StrEnum):
    ONNX = "onnx"
    TRANSFORMERS = "transformers"
    SENTENCE_TRANSFORMERS = "sentence-transformers"


@model_command
def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A run or model folder, or a hub id.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    format: Annotated[Format, typer.Option(help="The runtime to export for.")] = Format.ONNX,
    task: TaskOption = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Rows to check on, best with labels. [default: the run's dev rows]"
        ),
    ] = None,
    rows: Annotated[int, typer.Option(min=1, metavar="N", help="Check on a sample of at most N.")] = 1000,
    text: TextOption = None,
    label: LabelOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Write a model for another runtime, and check it against the original."""
    find_models(model)
    require_free(output := output.expanduser())
    if data is None and (text or label):
        raise SlothError("--text and --label name columns of a file, so they need --data FILE.")

    from sloth.inference.export.check import Data
    from sloth.inference.export.exporting import export_model

    lines = export_model(model, format, output, task, Data(data, text or None, label, options, rows))
    lines.append(f"Saved in {output}. Its README.md shows how to run it.")
    stdout.print("\n".join(lines), soft_wrap=True)
