"""`sloth mine`"""

from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import (
    ExactOption,
    IndexOption,
    LabelOption,
    OutputOption,
    Runtime,
    SiameseModel,
    TaskOption,
    TextOption,
    check_output,
    find_models,
    model_command,
)
from sloth.data.tables import ReadOptions


@model_command
def mine(
    model: SiameseModel,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Queries and their positives, or a BEIR folder.")
    ],
    corpus: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Where negatives come from. [default: FILE's documents]"),
    ] = None,
    output: OutputOption = None,
    negatives: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="How many to add to each row.")
    ] = 3,
    margin: Annotated[
        float, typer.Option(max=1, help="By what share a negative's cosine must be below the positive's.")
    ] = 0.05,
    rerank: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Keep only those that this model puts below the positive."),
    ] = None,
    index: IndexOption = None,
    exact: ExactOption = False,
    text: TextOption = None,
    label: LabelOption = None,
    corpus_text: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The column of the corpus. [default: inferred]")
    ] = None,
    task: TaskOption = None,
    *,
    runtime: Runtime,
    options: ReadOptions,
) -> None:
    """Add hard negatives to pairs of a query and its positive."""
    from sloth.data.datasets.beir import TASK, BeirFolder, is_beir
    from sloth.data.datasets.corpus import read_corpus
    from sloth.data.datasets.from_tables import read_ranking

    own_files = [*Path(file).glob("*.jsonl"), *Path(file).glob("qrels/*")] if is_beir(file) else [file]
    check_output(output, files=[*own_files, corpus], folders=[model, rerank], index=index)
    find_models(model, rerank)
    if is_beir(file):
        collection = BeirFolder(file).collection("train")
        spec, examples, documents = TASK, collection.as_examples(), collection.documents.texts
    else:
        spec, examples = read_ranking(file, (), text, label, options)
        documents = list(dict.fromkeys(document for _, document in examples.texts))
    if corpus:
        documents = read_corpus(
            corpus, "document", corpus_text, options.for_another_file(), spec.text_columns[1]
        ).texts

    from sloth.inference.search.mining import Miner, write_negatives
    from sloth.inference.search.searcher import Method, Searcher

    searcher = Searcher(documents, runtime.load(model).embedder(task), Method(index=index, exact=exact))
    checker = runtime.load(rerank).reranker() if rerank else None
    write_negatives(output, Miner(examples, searcher, margin, checker), negatives)
