"""`sloth predict`"""

from sloth.commands.model_options import (
    Bf16Option,
    DeviceOption,
    Int8Option,
    LabelsOption,
    MinConfidenceOption,
    ModelsAndFile,
    TaskOption,
    split_labels,
    split_paths,
)
from sloth.commands.options import OutputOption, TextOption, with_read_options
from sloth.tables import ReadOptions


@with_read_options
def predict(
    paths: ModelsAndFile,
    output: OutputOption = None,
    task: TaskOption = None,
    text: TextOption = None,
    min_confidence: MinConfidenceOption = None,
    labels: LabelsOption = None,
    int8: Int8Option = False,
    bf16: Bf16Option = False,
    device: DeviceOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Add a prediction to each row of a file."""
    from sloth.files import check_no_overwrite
    from sloth.runs.records import records_of
    from sloth.tables import check_can_extend, open_table

    models, file = split_paths(paths)
    table = open_table(file, options)
    check_no_overwrite(records_of(models), [output or "-"])
    check_can_extend(table, file, output)

    from sloth.inference.ensemble import Ensemble, open_predictors
    from sloth.inference.streaming import predict_table

    ensemble = Ensemble(
        open_predictors(models, device, int8, bf16=bf16), task, len(text or ()), split_labels(labels)
    )
    predict_table(ensemble, table, file, output, text or None, min_confidence)
