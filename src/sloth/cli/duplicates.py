"""`sloth duplicates`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import (
    ExactOption,
    OutputOption,
    Runtime,
    SiameseModel,
    check_output,
    find_models,
    model_command,
)
from sloth.console import log
from sloth.data.tables import Additions, ReadOptions, write_extended
from sloth.errors import SlothError, options_spelled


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
    against_id: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Its column of ids. [default: as FILE's]")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many pairs to list.")] = 1000,
    copies: Annotated[bool, typer.Option(help="Whether a repeated text is listed as a pair.")] = True,
    task: Annotated[str | None, typer.Option(help="Compare after this task's projection, if any.")] = None,
    rescore: Annotated[
        Path | None, typer.Option(metavar="CROSS_MODEL", help="Rank the closest pairs again with this model.")
    ] = None,
    rescore_task: Annotated[str | None, typer.Option(help="Which of its tasks, if it has several.")] = None,
    groups: Annotated[
        bool,
        typer.Option(
            "--groups", help="Write FILE's rows, each with its group; or with --against, its match."
        ),
    ] = False,
    least: Annotated[
        float | None,
        typer.Option("--min-score", metavar="X", help="For --groups. [default: 0.9; 0.6 for a match]"),
    ] = None,
    one_to_one: Annotated[
        bool, typer.Option("--one-to-one", help="Match each row of OTHER at most once.")
    ] = False,
    exact: ExactOption = False,
    *,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Find the closest pairs of texts in one column or between two files, or each row's group or match."""
    from sloth.data.columns.example_table import ExampleTable
    from sloth.data.datasets.from_tables import read_examples
    from sloth.models.store.pretrained import read_any_spec
    from sloth.runtime.task_spec import TaskSpec

    check_output(output, files=[file, against], folders=[model, rescore])
    (folder,) = find_models(model)
    if read_any_spec(folder).trained_as == "cross":
        raise SlothError(
            f"{model} is a cross-encoder, which would have to read every pair. Search with a model trained "
            "with model=sbert, and give this one as --rescore."
        )
    if rescore_task and not rescore:
        raise SlothError("--rescore-task names a task of the model given as --rescore. Add that model.")
    if one_to_one and not against:
        raise SlothError("--one-to-one matches the rows of two files. Add --against OTHER.")
    groups = groups or one_to_one
    if least is not None and not groups:
        raise SlothError("--min-score is for --groups. A list of pairs ends at --top.")
    if least is not None and not (rescore or -1 <= least <= 1):
        raise SlothError(f"--min-score is a cosine, up to 1, and not {least:g}.")
    one_column = TaskSpec("duplicates", "regression", ("text",), "label")

    loaded = ExampleTable.for_task(file, one_column, [text] if text else None, options)
    examples, others = loaded.unlabelled(), None
    if against:
        same_column = replace(one_column, text_columns=tuple(loaded.text_names))
        with options_spelled(lambda key, value: f"--{'against-' * (key in ('text', 'id'))}{key} ..."):
            column = [against_text] if against_text else None
            theirs = replace(options, id=against_id) if against_id else options.for_another_file()
            others = read_examples(against, same_column, labelled=False, text=column, options=theirs)
        if options.id and others.ids == [str(number + 1) for number in range(len(others))]:
            log.info(f"The ids of {against} are its row numbers. To name a column, pass --against-id.")

    from sloth.inference.search.duplicates import find_duplicates, find_matches, write_pairs

    embedder = runtime.load(model).embedder(task)
    judge = runtime.load(rescore).reranker(rescore_task, "rescore-task") if rescore else None
    if groups:
        from sloth.inference.search.matching import Matcher

        matcher, table = Matcher(embedder, judge, least, exact), loaded.table
        if others:
            columns = ["match_id", "match_text", "score" if judge else "similarity"]
            found = matcher.matches((examples, others), one_to_one)
        else:
            columns, found = ["group"], [[group] for group in matcher.groups(examples)]
        write_extended(table, file, output, Additions.beside(table, columns, found))
        return
    if others:
        pairs = find_matches(embedder, (examples, others), top, judge=judge, copies=copies, exact=exact)
    else:
        pairs = find_duplicates(embedder, examples, top, judge=judge, copies=copies, exact=exact)
    write_pairs(output, (examples, others or examples), pairs, scored=judge is not None)
