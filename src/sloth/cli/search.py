"""`sloth search`"""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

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
        list[str] | None, typer.Option(metavar="TEXT", help="A query, in place of QUERIES.")
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Documents for each query.")] = 10,
    output: OutputOption = None,
    *,
    retrieval: Retrieval,
    exact: ExactOption = False,
    copies: Annotated[
        bool, typer.Option(help="Whether a text that is in several rows is listed for each.")
    ] = True,
    with_text: Annotated[
        bool, typer.Option("--with-text", help="Add the columns query and document.")
    ] = False,
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The corpus's column; several are joined. [default: inferred]"),
    ] = None,
    query_text: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The column of QUERIES. [default: inferred]")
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

    if (queries is None) == (not query):
        raise SlothError("Give either a file of queries after the corpus, or --query TEXT.")
    if query and not all(map(str.strip, query)):
        raise SlothError("--query is empty. Give a text.")
    if queries and " " in queries and not os.path.lexists(Path(queries).expanduser()):
        raise SlothError(f"There is no file {queries}. If that is the query itself, put --query before it.")
    check_output(output, files=[corpus, queries], folders=[model, retrieval.rerank], index=retrieval.index)
    folder, *_ = find_models(model, retrieval.rerank)
    query_column, document_column = ranked_columns(read_any_spec(folder).tasks)
    documents = read_corpus(corpus, "document", text, options, document_column)
    documents = documents if copies else documents.without_copies()
    if query:
        asked = Corpus([str(at + 1) for at in range(len(query))], read_corpus(query, "query").texts)
    else:
        asked = read_corpus(queries, "query", query_text, options.for_another_file(), query_column)

    found = runtime.load(model).best_documents(
        asked.texts, documents, k, task, replace(retrieval.method(runtime), exact=exact)
    )
    first = next(found)
    columns = ["query_id", "doc_id", "rank", "score", *["query", "document"] * with_text]
    columns += first[0].keys() & {"passage"}
    records = (
        hit | {"query_id": name, "score": round(hit["score"], 6), "query": words, "document": hit["text"]}
        for name, words, hits in zip(*asked, chain([first], found), strict=True)
        for hit in hits
    )
    write_table(output, columns, ([record[column] for column in columns] for record in records))
