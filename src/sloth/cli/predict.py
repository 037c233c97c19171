"""`sloth predict`: add a model's prediction to each row of a file."""

from typing import Annotated

import typer

from sloth.cli.options import (
    LabelsOption,
    MinConfidenceOption,
    ModelsAndFile,
    OutputOption,
    Runtime,
    TaskOption,
    TextOption,
    check_output,
    model_command,
    split_labels,
    split_paths,
)
from sloth.data.tables import ReadOptions, check_can_extend, open_table


@model_command
def predict(
    paths: ModelsAndFile,
    output: OutputOption = None,
    task: TaskOption = None,
    text: TextOption = None,
    min_confidence: MinConfidenceOption = None,
    labels: LabelsOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add a column, because, with the words that mattered most.")
    ] = False,
    top: Annotated[
        int, typer.Option(min=0, metavar="K", help="Add the K likeliest classes, with their probabilities.")
    ] = 0,
    *,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Add a prediction to each row of a file."""
    models, file = split_paths(paths)
    table = open_table(file, options)
    check_output(output, folders=models)
    check_can_extend(table, file, output)

    from sloth.inference.streaming import predict_table

    ensemble = runtime.load(*models).ensemble(task, len(text or ()), split_labels(labels))
    predict_table(ensemble, table, file, output, text or None, min_confidence, top, explain)
