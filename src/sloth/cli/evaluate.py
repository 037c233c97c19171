"""`sloth evaluate`: score a model on labelled data."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sloth.cli.options import (
    LabelOption,
    LabelsOption,
    MinConfidenceOption,
    ModelsAndFile,
    Retrieval,
    Runtime,
    TaskOption,
    TextOption,
    find_models,
    model_command,
    split_labels,
    split_paths,
)
from sloth.console import log, shell_word, stdout
from sloth.data.tables import ReadOptions
from sloth.errors import SlothError

if TYPE_CHECKING:
    from sloth.inference.evaluation import Evaluation


@model_command
def evaluate(
    paths: ModelsAndFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Also write a run folder, for sloth compare and report."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    test: Annotated[
        Path | None, typer.Option(help="A test file, whose predictions go into the folder of -o.")
    ] = None,
    task: TaskOption = None,
    text: TextOption = None,
    label: LabelOption = None,
    min_confidence: MinConfidenceOption = None,
    labels: LabelsOption = None,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Also score with typos, case changes and dropped words.")
    ] = False,
    kind: Annotated[
        str | None,
        typer.Option(
            help="Give ranking to score a model of pairs by how it ranks the documents of each query."
        ),
    ] = None,
    split: Annotated[
        str, typer.Option(help="The split of a BEIR folder to score: a file's name in qrels/.")
    ] = "test",
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="OLD",
            help="Compare with this model, and exit with status 1 if it is significantly better.",
        ),
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OLD=NEW",
            help="A class of the model (or of --against), and its name in the file. It can be repeated.",
        ),
    ] = None,
    *,
    retrieval: Retrieval,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Score a model or an ensemble on a labelled file or a BEIR folder, with 95% intervals."""
    from sloth.inference.search.index import check_outside_index
    from sloth.reports.runs.folder import RunFolder
    from sloth.reports.score_tables import against_tables, detail_tables, score_table

    models, file = split_paths(paths)
    if test and not output:
        raise SlothError("--test writes predictions into a run folder, so it needs -o DIR.")
    if retrieval.index:
        check_outside_index(output, retrieval.index)
    if output and RunFolder(output).contents():
        raise SlothError(f"{output} holds a run already. Choose another folder.")

    find_models(against)
    if any("=" not in pair for pair in rename or ()):
        raise SlothError("--rename takes a class of the model and its name in the file: OLD=NEW.")

    from sloth.inference.evaluation import open_data
    from sloth.inference.evaluation.against import evaluate_against

    data = open_data(file, options)  # first, so that a mistake in the file is reported at once
    model = runtime.load(*models)
    old_model = None
    if against:
        old_model = runtime.load(against)
    evaluation = evaluate_against(
        model,
        old_model,
        data,
        task=task,
        text=text or None,
        label=label,
        options=options,
        kind=kind,
        split=split,
        method=retrieval.method(runtime),
        labels=split_labels(labels),
        min_confidence=min_confidence,
        rename=dict(pair.split("=", 1) for pair in rename or ()),
        robustness=robustness,
        test=test,
    )
    task_name = evaluation.spec.name
    scores = evaluation.scores
    if output:
        _write_run_folder(output, evaluation, _describe_command(models, file, runtime, retrieval))

    if as_json:
        print(json.dumps({"task": task_name, **scores}, indent=2))
    else:
        stdout.print(score_table({task_name: scores}), *detail_tables(scores))
        if against:
            stdout.print(*against_tables(scores["against"]))
    if output:
        log.info(f"For a report: sloth report {shell_word(output)} -o report.html")
    if against:
        _check_is_not_worse(scores["against"], against)


def _describe_command(
    models: list[Path], file: str, runtime: Runtime, retrieval: Retrieval
) -> dict[str, Any]:
    """Return the config that `sloth evaluate -o` stores: its inputs, options and how the model trained."""
    from sloth.reports.runs.evaluations import training_record

    config: dict[str, Any] = {"models": [str(model) for model in models], "data": file}
    switches = {"int8": runtime.int8, "bf16": runtime.bf16, "hybrid": retrieval.hybrid}
    config |= {name: True for name, is_on in switches.items() if is_on}
    if retrieval.rerank:
        config["rerank"] = str(retrieval.rerank)
        config["rerank_depth"] = retrieval.rerank_depth
    return config | training_record(models)


def _write_run_folder(path: Path, evaluation: "Evaluation", config: dict[str, Any]) -> None:
    from sloth.data.scores import overall
    from sloth.inference.evaluation import describe_dev_sets
    from sloth.reports.runs.folder import RunFolder

    evaluation.write(path)
    folder = RunFolder(path)
    folder.write_config(config)
    scores = {evaluation.spec.name: evaluation.scores}
    dev_sets = describe_dev_sets({evaluation.spec: evaluation.examples})
    folder.update(status="finished", dev=scores, overall=overall(scores), **dev_sets)


def _check_is_not_worse(comparison: dict[str, Any], old_model: Path) -> None:
    if comparison["verdict"] != "worse":
        return
    where = ""
    if comparison.get("verdict_on_all", "worse") != "worse":
        where = " on the classes that both have"
    raise SlothError(f"The model is worse than {old_model}{where}, beyond noise.")
