"""`sloth evaluate`"""

import json
from pathlib import Path
from typing import Annotated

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


@model_command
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
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Score it under typos, case changes and dropped words too.")
    ] = False,
    kind: Annotated[
        str | None, typer.Option(help="ranking: score a file by query, with any model of pairs.")
    ] = None,
    split: Annotated[str, typer.Option(help="Of a BEIR folder: which file of qrels/.")] = "test",
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="OLD", help="Compare with this model. The status is 1 if that is better beyond noise."
        ),
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="A class that the file has renamed; with --against, of OLD."),
    ] = None,
    *,
    retrieval: Retrieval,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Score a model or an ensemble on a labelled file or a BEIR folder, with 95% intervals."""
    from sloth.data.scores import overall
    from sloth.inference.search.index import check_outside_index
    from sloth.reports.runs.folder import RunFolder
    from sloth.reports.summary import against_tables, detail_tables, score_table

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

    from sloth.inference.evaluation import describe_dev_sets, open_data
    from sloth.inference.evaluation.against import evaluate_against

    data = open_data(file, options)  # so that a mistake in it does not wait for the models
    found = evaluate_against(
        runtime.load(*models),
        runtime.load(against) if against else None,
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
    scores = {found.spec.name: found.scores}
    if output:
        found.write(output)
        folder = RunFolder(output)
        how: dict[str, object] = {"int8": runtime.int8, "bf16": runtime.bf16, "hybrid": retrieval.hybrid}
        if retrieval.rerank:
            how |= {"rerank": str(retrieval.rerank), "rerank_depth": retrieval.rerank_depth}
        folder.write_config(
            {"models": list(map(str, models)), "data": file} | {k: v for k, v in how.items() if v}
        )
        described = describe_dev_sets({found.spec: found.examples})
        folder.update(status="finished", dev=scores, overall=overall(scores), **described)
    if as_json:
        print(json.dumps({"task": found.spec.name, **found.scores}, indent=2))
    else:
        stdout.print(score_table(scores), *detail_tables(found.scores))
        if against:
            stdout.print(*against_tables(found.scores["against"]))
    if output:
        log.info(f"For a report: sloth report {shell_word(output)} -o report.html")
    if against and found.scores["against"]["verdict"] == "worse":
        where = ""
        if found.scores["against"].get("verdict_on_all", "worse") != "worse":
            where = " on the classes that both have"
        raise SlothError(f"The model is worse than {against}{where}, beyond noise.")
