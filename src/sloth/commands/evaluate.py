"""`sloth evaluate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from sloth.commands.options import (
    LabelOption,
    LabelsOption,
    MinConfidenceOption,
    ModelsAndFile,
    Retrieval,
    Runtime,
    TaskOption,
    TextOption,
    model_command,
    split_labels,
    split_paths,
)
from sloth.console import log, shell_word, stdout
from sloth.errors import SlothError
from sloth.tables import ReadOptions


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
    *,
    retrieval: Retrieval,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Score a model or an ensemble on a labelled file or a BEIR folder, with 95% intervals."""
    from sloth.analysis.summary import detail_tables, score_table
    from sloth.data.scores import overall
    from sloth.datasets.from_tables import read_examples
    from sloth.runs.folder import RunFolder
    from sloth.search.index import check_outside_index

    models, file = split_paths(paths)
    if test and not output:
        raise SlothError("--test writes predictions into a run folder, so it needs -o DIR.")
    if retrieval.index:
        check_outside_index(output, retrieval.index)
    if output and RunFolder(output).contents():
        raise SlothError(f"{output} holds a run already. Choose another folder.")

    from sloth.inference import evaluation
    from sloth.search import judging
    from sloth.search.evaluation import with_intervals, write_queries
    from sloth.tasks import make_task

    model, text = runtime.load(*models), text or None
    predictors, method = model.predictors, retrieval.method(runtime)
    table = judging.opened(file, options)
    if spec := judging.ranking_task(predictors, table, kind or method.kind, task, bool(label or labels)):
        if test or labels or robustness or min_confidence is not None:
            raise SlothError("--test, --labels, --robustness and --min-confidence are not for a ranking.")
        spec, judged = judging.judge_data(
            predictors, spec, table, method, task=task, split=split, text=text, label=label, options=options
        )
        dev, found = judged.collection.as_examples(), with_intervals(judged, make_task(spec).metric)
        if output:
            write_queries(output / "predictions" / f"{spec.name}-dev.csv", judged)
    else:
        ensemble = model.ensemble(task, len(text or ()), split_labels(labels))
        ensemble.check_min_confidence(min_confidence)
        spec = ensemble.task.spec
        with judging.suggesting_a_ranking(spec):
            dev = read_examples(table, spec, labelled=True, text=text, label=label, options=options)
        test_rows = read_examples(test, spec, labelled=False, text=text, options=options) if test else None
        answers = ensemble.estimate(dev.texts)
        found = evaluation.score_with_intervals(ensemble, dev, answers.estimates, None, min_confidence)
        if robustness:
            from sloth.inference.robustness import measure_robustness

            found["robustness"] = measure_robustness(ensemble, dev)
        if output:
            choices = evaluation.scored_choices(ensemble, answers.estimates)
            evaluation.write_dev_predictions(output, ensemble, dev, answers, choices)
        if output and test_rows:
            evaluation.write_test_predictions(output, ensemble, test_rows, ensemble.estimate(test_rows.texts))
    scores = {spec.name: found}
    if output:
        folder = RunFolder(output)
        how: dict[str, object] = {"int8": runtime.int8, "bf16": runtime.bf16, "hybrid": retrieval.hybrid}
        if retrieval.rerank:
            how |= {"rerank": str(retrieval.rerank), "rerank_depth": retrieval.rerank_depth}
        folder.write_config(
            {"models": list(map(str, models)), "data": file} | {k: v for k, v in how.items() if v}
        )
        described = evaluation.describe_dev_sets({spec: dev})
        folder.update(status="finished", dev=scores, overall=overall(scores), **described)
    if as_json:
        print(json.dumps({"task": spec.name, **found}, indent=2))
    else:
        stdout.print(score_table(scores), *detail_tables(found))
    if output:
        log.info(f"For a report: sloth report {shell_word(output)} -o report.html")
