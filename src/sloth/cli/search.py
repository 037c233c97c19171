"""`sloth search`: find each query's best documents in a corpus."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from sloth.cli.options import (
    ExactOption,
    OutputOption,
    Retrieval,
    Runtime,
    TaskOption,
    check_output,
    find_models,
    model_command,
)
from sloth.data.tables import ReadOptions, write_table
from sloth.errors import SlothError


@model_command
def search(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder or a hub id.")],
    corpus: Annotated[str, typer.Argument(metavar="CORPUS", help="A table of documents.")],
    queries: Annotated[
        str | None, typer.Argument(metavar="QUERIES", help="A table of queries, or - for standard input.")
    ] = None,
    query: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A query to search for, in place of QUERIES. It can be repeated."),
    ] = None,
    k: Annotated[
        int, typer.Option("-k", "--k", min=1, help="How many documents to list for each query.")
    ] = 10,
    output: OutputOption = None,
    *,
    retrieval: Retrieval,
    exact: ExactOption = False,
    copies: Annotated[
        bool, typer.Option(help="List every row of a repeated document, or only its first.")
    ] = True,
    with_text: Annotated[
        bool, typer.Option("--with-text", help="Add the texts, in the columns query and document.")
    ] = False,
    text: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="The column of CORPUS to search. Several are joined. [default: inferred]"
        ),
    ] = None,
    query_text: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="The column of QUERIES that holds the queries. [default: inferred]"
        ),
    ] = None,
    task: TaskOption = None,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Find each query's best documents in a corpus."""
    from sloth.data.collection import Corpus
    from sloth.data.datasets.corpus import read_corpus
    from sloth.models.store.pretrained import read_any_spec
    from sloth.models.store.spec import ranked_columns

    _check_queries(queries, query)
    check_output(output, files=[corpus, queries], folders=[model, retrieval.rerank], index=retrieval.index)
    folder, *_ = find_models(model, retrieval.rerank)

    query_column, document_column = ranked_columns(read_any_spec(folder).tasks)
    documents = read_corpus(corpus, "document", text, options, document_column)
    if not copies:
        documents = documents.without_copies()
    if query:
        query_ids = [str(number) for number in range(1, len(query) + 1)]
        all_queries = Corpus(query_ids, read_corpus(query, "query").texts)
    else:
        all_queries = read_corpus(queries, "query", query_text, options.for_another_file(), query_column)

    loaded_model = runtime.load(model)
    search_options = replace(retrieval.method(runtime), exact=exact)
    results = loaded_model.best_documents(all_queries.texts, documents, k, task, search_options)

    # The results are streamed, so the first query's show which columns there are.
    first_hits = next(results)
    columns = ["query_id", "doc_id", "rank", "score"]
    if with_text:
        columns += ["query", "document"]
    if "passage" in first_hits[0]:
        columns.append("passage")

    def rows() -> Iterator[list[Any]]:
        for query_id, query_words, hits in zip(*all_queries, chain([first_hits], results), strict=True):
            for hit in hits:
                cells = hit | {"query_id": query_id, "query": query_words, "document": hit["text"]}
                cells["score"] = round(hit["score"], 6)
                yield [cells[column] for column in columns]

    write_table(output, columns, rows())


def _check_queries(file: str | None, texts: list[str] | None) -> None:
    """Require either a file of queries or queries on the command line, and not both."""
    if (file is None and not texts) or (file is not None and texts):
        raise SlothError("Give either a file of queries after the corpus, or --query TEXT.")
    if texts and not all(map(str.strip, texts)):
        raise SlothError("--query is empty. Give a text.")
    if file and " " in file and not os.path.lexists(Path(file).expanduser()):
        raise SlothError(f"There is no file {file}. If that is the query itself, put --query before it.")
