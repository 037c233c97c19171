"""`sloth evaluate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from sloth.commands.model_options import (
    DeviceOption,
    Int8Option,
    LabelsOption,
    MinConfidenceOption,
    ModelsAndFile,
    TaskOption,
    split_labels,
    split_paths,
)
from sloth.commands.options import LabelOption, TextOption, with_read_options
from sloth.data.tables import ReadOptions


@with_read_options
def evaluate(
    paths: ModelsAndFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Also write a run folder, to compare."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    test: Annotated[Path | None, typer.Option(help="With -o: a file to write test predictions for.")] = None,
    task: TaskOption = None,
    text: TextOption = None,
    label: LabelOption = None,
    min_confidence: MinConfidenceOption = None,
    labels: LabelsOption = None,
    int8: Int8Option = False,
    device: DeviceOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Score a model or an ensemble on a labelled file, with 95% intervals."""
    from sloth.analysis.summary import detail_tables, score_table
    from sloth.console import stdout
    from sloth.data.reading import read_examples
    from sloth.data.scores import overall
    from sloth.errors import SlothError
    from sloth.runs.folder import RunFolder

    models, file = split_paths(paths)
    if test and not output:
        raise SlothError("--test writes predictions into a run folder, so it needs -o DIR.")
    if output and RunFolder(output).contents():
        raise SlothError(f"{output} holds a run already. Choose another folder.")

    from sloth.inference import evaluation
    from sloth.inference.ensemble import Ensemble, open_predictors

    ensemble = Ensemble(open_predictors(models, device, int8), task, len(text or ()), split_labels(labels))
    ensemble.check_min_confidence(min_confidence)
    spec, text = ensemble.task.spec, text or None
    dev = read_examples(file, spec, labelled=True, text=text, label=label, options=options)
    test_rows = read_examples(test, spec, labelled=False, text=text, options=options) if test else None
    answers = ensemble.estimate(dev.texts)
    scores = {
        spec.name: evaluation.score_with_intervals(ensemble, dev, answers.estimates, None, min_confidence)
    }
    if output:
        choices = evaluation.scored_choices(ensemble, answers.estimates)
        evaluation.write_dev_predictions(output, ensemble, dev, answers, choices)
        if test_rows:
            evaluation.write_test_predictions(output, ensemble, test_rows, ensemble.estimate(test_rows.texts))
        folder = RunFolder(output)
        folder.write_config(
            {"models": list(map(str, models)), "data": file, **({"int8": True} if int8 else {})}
        )
        described = evaluation.describe_dev_sets({spec: dev})
        folder.update(status="finished", dev=scores, overall=overall(scores), **described)
    if as_json:
        print(json.dumps({"task": spec.name, **scores[spec.name]}, indent=2))
    else:
        stdout.print(score_table(scores), *detail_tables(scores[spec.name]))
