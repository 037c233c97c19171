"""`sloth predict`"""

from pathlib import Path
from typing import Annotated

import typer

from sloth.commands.model_options import DeviceOption, Int8Option, ModelsAndFile, TaskOption, split_paths
from sloth.commands.options import TextOption, with_read_options
from sloth.data.tables import ReadOptions


@with_read_options
def predict(
    paths: ModelsAndFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Its extension sets the format. [default: CSV on standard output]"
        ),
    ] = None,
    task: TaskOption = None,
    text: TextOption = None,
    int8: Int8Option = False,
    device: DeviceOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Add a prediction to each row of a file."""
    from sloth.data.tables import open_table
    from sloth.files import check_spares
    from sloth.runs.records import records_of

    models, file = split_paths(paths)
    table = open_table(file, options)
    # Rows that are written back whole may take the place of their file, once all of them have been read.
    is_kept = table.is_whole and output is not None
    check_spares([*records_of(models), *([] if is_kept else [file])], [output or "-"])

    from sloth.inference.ensemble import Ensemble, open_predictors
    from sloth.inference.streaming import predict_table

    predict_table(Ensemble(open_predictors(models, device, int8), task), table, output, text or None)
