"""`sloth duplicates`: list similar pairs of texts, or give each row its group or its match."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from sloth.data.tables import Additions, ReadOptions, Row, write_extended
from sloth.errors import SlothError, options_spelled

if TYPE_CHECKING:
    from sloth.data.examples import Examples
    from sloth.runtime.task_spec import TaskSpec


@model_command
def duplicates(
    model: SiameseModel,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table of texts, or - for standard input.")],
    output: OutputOption = None,
    text: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of text. [default: inferred]")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="Match FILE's texts with this file's, not with each other."),
    ] = None,
    against_text: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column of text in OTHER. [default: the same as in FILE]"),
    ] = None,
    against_id: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column of ids in OTHER. [default: the same as in FILE]"),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many pairs to list.")] = 1000,
    copies: Annotated[bool, typer.Option(help="Whether to list identical texts as pairs too.")] = True,
    task: Annotated[
        str | None, typer.Option(help="Compare the vectors of this task's head, if it has a projection.")
    ] = None,
    rescore: Annotated[
        Path | None,
        typer.Option(metavar="CROSS_MODEL", help="Score the closest pairs again with this model."),
    ] = None,
    rescore_task: Annotated[
        str | None, typer.Option(help="The task of the --rescore model to use, if it has several.")
    ] = None,
    groups: Annotated[
        bool,
        typer.Option(
            "--groups", help="Write each row of FILE with its group, or with its match in --against."
        ),
    ] = False,
    min_score: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Minimum similarity for --groups. [default: 0.9, or 0.6 with --against]",
        ),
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
    if min_score is not None and not groups:
        raise SlothError("--min-score applies only to --groups. To shorten a list of pairs, use --top.")
    if min_score is not None and not rescore and not -1 <= min_score <= 1:
        raise SlothError(f"--min-score is a cosine, so it must be from -1 to 1, and not {min_score:g}.")

    spec = TaskSpec("duplicates", "regression", ("text",), "label")  # only to read one column of text
    loaded = ExampleTable.for_task(file, spec, _as_list(text), options)
    examples = loaded.unlabelled()
    others = None
    if against:
        same_column = replace(spec, text_columns=tuple(loaded.text_names))
        others = _read_other_file(against, same_column, against_text, against_id, options)

    from sloth.inference.search.duplicates import find_duplicates, find_matches, write_pairs
    from sloth.inference.search.matching import Matcher

    embedder = runtime.load(model).embedder(task)
    reranker = None
    if rescore:
        reranker = runtime.load(rescore).reranker(rescore_task, "rescore-task")

    if groups:
        if runtime.long_texts == "cut":
            log.info("--groups reads long texts whole, or those that only begin alike would be duplicates.")
        matcher = Matcher(embedder, reranker, min_score, exact)
        answers: list[Row]
        if others:
            columns = ["match_id", "match_text", "score" if reranker else "similarity"]
            answers = matcher.matches((examples, others), one_to_one)
        else:
            columns = ["group"]
            answers = [[group] for group in matcher.groups(examples)]
        write_extended(loaded.table, file, output, Additions.beside(loaded.table, columns, answers))
        return

    if others:
        pairs = find_matches(embedder, (examples, others), top, reranker=reranker, copies=copies, exact=exact)
    else:
        pairs = find_duplicates(embedder, examples, top, reranker=reranker, copies=copies, exact=exact)
    write_pairs(output, (examples, others or examples), pairs, scored=reranker is not None)


def _read_other_file(
    file: str, spec: "TaskSpec", text_column: str | None, id_column: str | None, options: ReadOptions
) -> "Examples":
    """Read the file given as --against. Its columns are those of the first file, unless they are named."""
    from sloth.data.datasets.from_tables import read_examples

    def spell_option(key: str, value: object) -> str:
        if key in ("text", "id"):
            return f"--against-{key} ..."
        return f"--{key} ..."

    if id_column:
        file_options = replace(options, id=id_column)
    else:
        file_options = options.for_another_file()
    with options_spelled(spell_option):
        examples = read_examples(file, spec, labelled=False, text=_as_list(text_column), options=file_options)

    row_numbers = [str(number) for number in range(1, len(examples) + 1)]
    if options.id and examples.ids == row_numbers:
        log.info(f"The ids of {file} are its row numbers. To name a column, pass --against-id.")
    return examples


def _as_list(column: str | None) -> list[str] | None:
    if column:
        return [column]
    return None
