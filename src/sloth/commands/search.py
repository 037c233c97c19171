"""`sloth search`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from sloth.commands.model_options import (
    Bf16Option,
    DepthOption,
    DeviceOption,
    HybridOption,
    IndexOption,
    Int8Option,
    RerankOption,
    TaskOption,
)
from sloth.commands.options import OutputOption, with_read_options
from sloth.tables import ReadOptions


@with_read_options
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
    hybrid: HybridOption = False,
    rerank: RerankOption = None,
    rerank_depth: DepthOption = 50,
    index: IndexOption = None,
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
    int8: Int8Option = False,
    bf16: Bf16Option = False,
    device: DeviceOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Find each query's best documents in a corpus."""
    from sloth.data.collection import Corpus
    from sloth.datasets.corpus import read_corpus
    from sloth.errors import SlothError
    from sloth.files import check_no_overwrite
    from sloth.runs.records import records_of
    from sloth.search.index_folder import check_spares_index
    from sloth.store.spec import find_any_model, ranked_columns, read_spec
    from sloth.tables import write_table

    if (queries is None) == (not query):
        raise SlothError("Give either a file of queries after the corpus, or --query TEXT.")
    if query and not all(map(str.strip, query)):
        raise SlothError("--query is empty. Give a text.")
    if queries and " " in queries and not os.path.lexists(Path(queries).expanduser()):
        raise SlothError(f"There is no file {queries}. If that is the query itself, put --query before it.")
    models = [model, *filter(None, [rerank])]
    check_no_overwrite([corpus, queries or corpus, *records_of(models)], [output or "-"])
    check_spares_index(index, output)
    folder, *_ = map(find_any_model, models)
    tasks = read_spec(folder).tasks if (folder / "model.json").is_file() else []
    query_column, document_column = ranked_columns(tasks)
    documents = read_corpus(corpus, "document", text, options, document_column)
    documents = documents if copies else documents.without_copies()
    if query:
        asked = Corpus(
            [str(number) for number in range(1, len(query) + 1)], read_corpus(query, "query").texts
        )
    else:
        asked = read_corpus(queries, "query", query_text, options, query_column)

    from sloth.inference.ensemble import open_predictors
    from sloth.search.scorers import Reranker, scorer_of
    from sloth.search.searcher import Searcher

    searcher = Searcher(
        documents.texts,
        scorer_of(open_predictors([model], device, int8, bf16=bf16), task),
        hybrid=hybrid,
        reranker=Reranker(open_predictors([rerank], device, int8, bf16=bf16), option=None)
        if rerank
        else None,
        reranked=max(rerank_depth, k),
        index=index,
    )
    columns = ["query_id", "doc_id", "rank", "score", *["query", "document"] * with_text]
    rows = (
        [name, hit["doc_id"], hit["rank"], round(hit["score"], 6), words, hit["text"]][: len(columns)]
        for name, words, hits in zip(*asked, searcher.top(asked.texts, k), strict=True)
        for hit in hits.listed(documents)
    )
    write_table(output, columns, rows)
