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
from sloth.data.tables import Additions, ReadOptions, Row, Table, open_table, write_extended
from sloth.errors import SlothError, options_spelled

if TYPE_CHECKING:
    from sloth.data.columns.example_table import ExampleTable
    from sloth.data.examples import Examples


@model_command
def duplicates(
    model: SiameseModel,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table of texts, or - for standard input.")],
    output: OutputOption = None,
    text: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of text. [default: inferred, or with --against all that both files have]",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="Match FILE's rows with this file's, not with each other."),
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
    from sloth.models.store.pretrained import read_any_spec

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

    table = open_table(file, options)
    others = None
    if against:
        examples, others = _read_two_files(table, against, text, against_text, against_id, options)
    else:
        examples = _read_one_column(table, text, "text", options).unlabelled()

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
        write_extended(table, file, output, Additions.beside(table, columns, answers))
        return

    if others:
        pairs = find_matches(embedder, (examples, others), top, reranker=reranker, copies=copies, exact=exact)
    else:
        pairs = find_duplicates(embedder, examples, top, reranker=reranker, copies=copies, exact=exact)
    write_pairs(output, (examples, others or examples), pairs, scored=reranker is not None)


def _read_one_column(table: Table, column: str | None, known: str, options: ReadOptions) -> "ExampleTable":
    """Read a table's column of text: the one that the user has named, or `known`, or else an inferred one."""
    from sloth.data.columns.example_table import ExampleTable
    from sloth.runtime.task_spec import TaskSpec

    spec = TaskSpec("duplicates", "regression", (known,), "label")  # only its text column matters
    return ExampleTable.for_task(table, spec, _as_list(column), options)


def _read_two_files(
    table: Table,
    other_file: str,
    text: str | None,
    other_text: str | None,
    other_id: str | None,
    options: ReadOptions,
) -> tuple["Examples", "Examples"]:
    """Read FILE and the file given as --against, by all the columns that they share unless one is named."""
    from sloth.data.columns.listings import read_listings

    def spell_option(key: str, value: object) -> str:
        if key in ("text", "id"):
            return f"--against-{key} ..."
        return f"--{key} ..."

    if other_id:
        other_options = replace(options, id=other_id)
    else:
        other_options = options.for_another_file()
    with options_spelled(spell_option):
        other_table = open_table(other_file, other_options)

    sides = None
    if not (text or other_text):
        sides = read_listings(table, other_table)
    if sides is None:
        loaded = _read_one_column(table, text, "text", options)
        with options_spelled(spell_option):
            others = _read_one_column(
                other_table, other_text, loaded.text_names[0], other_options
            ).unlabelled()
        sides = (loaded.unlabelled(), others)

    row_numbers = [str(number) for number in range(1, len(sides[1]) + 1)]
    if options.id and sides[1].ids == row_numbers:
        log.info(f"The ids of {other_file} are its row numbers. To name a column, pass --against-id.")
    return sides


def _as_list(column: str | None) -> list[str] | None:
    if column:
        return [column]
    return None
