"""`sloth duplicates`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sloth.commands.options import (
    OutputOption,
    Runtime,
    SiameseModel,
    check_output,
    find_models,
    model_command,
)
from sloth.errors import SlothError, options_spelled
from sloth.tables import ReadOptions


@model_command
def duplicates(
    model: SiameseModel,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, or - for standard input.")],
    output: OutputOption = None,
    text: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of text. [default: inferred]")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="Match FILE's texts with this file's, not with each other."),
    ] = None,
    against_text: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Its column. [default: as FILE's]")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many pairs to list.")] = 1000,
    copies: Annotated[bool, typer.Option(help="Whether a repeated text is listed as a pair.")] = True,
    task: Annotated[str | None, typer.Option(help="Compare after this task's projection, if any.")] = None,
    rescore: Annotated[
        Path | None, typer.Option(metavar="CROSS_MODEL", help="Rank the closest pairs again with this model.")
    ] = None,
    rescore_task: Annotated[str | None, typer.Option(help="Which of its tasks, if it has several.")] = None,
    *,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Find the closest pairs of texts in one column, or between two files."""
    from sloth.data.examples import TaskSpec
    from sloth.datasets.example_table import ExampleTable
    from sloth.datasets.from_tables import read_examples
    from sloth.store.pretrained import read_any_spec

    check_output(output, files=[file, against], folders=[model, rescore])
    (folder,) = find_models(model)
    if read_any_spec(folder).trained_as == "cross":
        raise SlothError(
            f"{model} is a cross-encoder, which would have to read every pair. Search with a model trained "
            "with model=sbert, and give this one as --rescore."
        )
    if rescore_task and not rescore:
        raise SlothError("--rescore-task names a task of the model given as --rescore. Add that model.")
    one_column = TaskSpec("duplicates", "regression", ("text",), "label")

    loaded = ExampleTable.for_task(file, one_column, [text] if text else None, options)
    examples, others = loaded.unlabelled(), None
    if against:
        same_column = replace(one_column, text_columns=tuple(loaded.text_names))
        with options_spelled(lambda key, value: f"--{'against-text' if key == 'text' else key} ..."):
            column = [against_text] if against_text else None
            others = read_examples(against, same_column, labelled=False, text=column, options=options)

    from sloth.search.duplicates import find_duplicates, find_matches, write_pairs

    embedder = runtime.load(model).embedder(task)
    judge = runtime.load(rescore).reranker(rescore_task, "rescore-task") if rescore else None
    if others:
        pairs = find_matches(embedder, (examples, others), top, judge=judge, copies=copies)
    else:
        pairs = find_duplicates(embedder, examples, top, judge=judge, copies=copies)
    write_pairs(output, (examples, others or examples), pairs, scored=judge is not None)
