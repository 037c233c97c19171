"""The command `sloth export`."""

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
    """The runtimes that a model can be exported for."""

    ONNX = "onnx"
    TRANSFORMERS = "transformers"
    SENTENCE_TRANSFORMERS = "sentence-transformers"


@model_command
def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A run or model folder, or a hub id.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write, new or empty.")
    ],
    format: Annotated[
        Format, typer.Option(help="The runtime to export for. Only onnx holds every model whole.")
    ] = Format.ONNX,
    task: TaskOption = None,
    encoder_only: Annotated[
        bool,
        typer.Option(
            "--encoder-only",
            help="Leave out the model's baselines and its windows for long texts. This changes its answers.",
        ),
    ] = False,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The rows to check the export on, best with labels. [default: the run's dev rows]",
        ),
    ] = None,
    rows: Annotated[
        int, typer.Option(min=1, metavar="N", help="Check the export on a sample of at most N rows.")
    ] = 1000,
    text: TextOption = None,
    label: LabelOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Write a model for another runtime, and check it against the original."""
    find_models(model)
    output = output.expanduser()
    require_free(output)
    if data is None and (text or label):
        raise SlothError("--text and --label name columns of a file, so they need --data FILE.")

    from sloth.inference.export.check_rows import CheckData
    from sloth.inference.export.exporting import export_model

    check_data = CheckData(data, text or None, label, options, rows)
    lines = export_model(model, format, output, task, check_data, encoder_only)
    lines.append(f"Saved in {output}. Its README.md shows how to run it.")
    stdout.print("\n".join(lines), soft_wrap=True)
