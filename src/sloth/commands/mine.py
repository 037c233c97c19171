"""`sloth mine`"""

from pathlib import Path
from typing import Annotated

import typer

from sloth.commands.model_options import Bf16Option, DeviceOption, IndexOption, Int8Option, TaskOption
from sloth.commands.options import LabelOption, OutputOption, TextOption, with_read_options
from sloth.tables import ReadOptions


@with_read_options
def mine(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A siamese model: a folder or a hub id.")],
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
    text: TextOption = None,
    label: LabelOption = None,
    corpus_text: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The column of the corpus. [default: inferred]")
    ] = None,
    task: TaskOption = None,
    int8: Int8Option = False,
    bf16: Bf16Option = False,
    device: DeviceOption = None,
    *,
    options: ReadOptions,
) -> None:
    """Add hard negatives to pairs of a query and its positive."""
    from sloth.datasets.beir import TASK, BeirFolder, is_beir
    from sloth.datasets.corpus import read_corpus
    from sloth.datasets.from_tables import read_ranking
    from sloth.files import check_no_overwrite
    from sloth.runs.records import records_of
    from sloth.search.index_folder import check_spares_index
    from sloth.store.spec import find_any_model

    models = [model, *filter(None, [rerank])]
    own_files = [*Path(file).glob("*.jsonl"), *Path(file).glob("qrels/*")] if is_beir(file) else [file]
    check_no_overwrite([*own_files, *filter(None, [corpus]), *records_of(models)], [output or "-"])
    check_spares_index(index, output)
    for each in models:
        find_any_model(each)
    if is_beir(file):
        collection = BeirFolder(file).collection("train")
        spec, examples, documents = TASK, collection.as_examples(), collection.documents.texts
    else:
        spec, examples = read_ranking(file, (), text, label, options)
        documents = list(dict.fromkeys(document for _, document in examples.texts))
    if corpus:
        documents = read_corpus(corpus, "document", corpus_text, options, spec.text_columns[1]).texts

    from sloth.inference.ensemble import open_predictors
    from sloth.search.mining import Miner, write_negatives
    from sloth.search.scorers import Embedder, Reranker
    from sloth.search.searcher import Searcher

    searcher = Searcher(
        documents, Embedder(open_predictors([model], device, int8, bf16=bf16), task), index=index
    )
    checker = Reranker(open_predictors([rerank], device, int8, bf16=bf16), option=None) if rerank else None
    write_negatives(output, Miner(examples, searcher, margin, checker), negatives)
