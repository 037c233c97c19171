"""`sloth mine`: add hard negatives to pairs of a query and its positive."""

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
        str, typer.Argument(metavar="FILE", help="A table of queries and their positives, or a BEIR folder.")
    ],
    corpus: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The documents to take negatives from. [default: FILE's documents]"
        ),
    ] = None,
    output: OutputOption = None,
    negatives: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="How many negatives to add to each row.")
    ] = 3,
    margin: Annotated[
        float,
        typer.Option(
            max=1, help="How far below the positive's score a negative must be, as a share: 0.05 is 5%."
        ),
    ] = 0.05,
    rerank: Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL", help="Keep only negatives that this model also scores below the positive."
        ),
    ] = None,
    index: IndexOption = None,
    exact: ExactOption = False,
    text: TextOption = None,
    label: LabelOption = None,
    corpus_text: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The column of text in --corpus. [default: inferred]"),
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

    input_files: list[str | Path | None] = [file, corpus]
    if is_beir(file):
        input_files = [*Path(file).glob("*.jsonl"), *Path(file).glob("qrels/*"), corpus]
    check_output(output, files=input_files, folders=[model, rerank], index=index)
    find_models(model, rerank)

    if is_beir(file):
        collection = BeirFolder(file).collection("train")
        spec = TASK
        examples = collection.as_examples()
        documents = collection.documents.texts
    else:
        spec, examples = read_ranking(file, (), text, label, options)
        documents = list(dict.fromkeys(document for _, document in examples.texts))
    if corpus:
        _, document_column = spec.text_columns
        corpus_options = options.for_another_file()
        documents = read_corpus(corpus, "document", corpus_text, corpus_options, document_column).texts

    from sloth.inference.search.mining import Miner, write_negatives
    from sloth.inference.search.searcher import Searcher, SearchOptions

    embedder = runtime.load(model).embedder(task)
    searcher = Searcher(documents, embedder, SearchOptions(index=index, exact=exact))
    reranker = None
    if rerank:
        reranker = runtime.load(rerank).reranker()
    write_negatives(output, Miner(examples, searcher, margin, reranker), negatives)
