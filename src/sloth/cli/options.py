"""The flags that commands share, and the checks that come before a model is loaded."""

import csv
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sloth.data.tables import ReadOptions
from sloth.errors import SlothError
from sloth.files import check_no_overwrite

if TYPE_CHECKING:
    from sloth.inference.loading import LoadedModels
    from sloth.inference.search.searcher import SearchOptions

ModelsAndFile = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL... FILE",
        help="Model folders or hub ids (several make an ensemble), then the file, or - for standard input.",
    ),
]
SiameseModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A siamese model: a folder or a hub id.")]
RunFolders = Annotated[
    list[Path], typer.Argument(metavar="FOLDER...", help="Run folders, or any folders above them.")
]
OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Its extension sets the format. [default: CSV on standard output]"),
]
PairSeedsOption = Annotated[
    bool,
    typer.Option(
        "--pair-seeds",
        help="Take gains seed by seed: sharper where settings share their batches and starting weights.",
    ),
]
TextOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The column of text; twice for a pair. [default: inferred]"),
]
LabelOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of labels. [default: inferred]")
]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="Classify by these names alone, with an embedding or NLI model."),
]
TaskOption = Annotated[str | None, typer.Option(help="Which task, where the model has several.")]
MinConfidenceOption = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="X", help="Give no answer below this confidence.")
]
HybridOption = Annotated[bool, typer.Option("--hybrid", help="Search by BM25 too, and blend the scores.")]
ExactOption = Annotated[
    bool, typer.Option("--exact", help="Compare with every vector, however many there are.")
]
IndexOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Keep the corpus's vectors here, and reuse those that still hold."),
]
TrustOption = Annotated[
    bool, typer.Option("--trust-code", help="Import the classes outside sloth that a model's folder names.")
]


@dataclass(frozen=True)
class Runtime:
    """Where, and in which precision, a command runs its models."""

    int8: Annotated[bool, typer.Option("--int8", help="Faster on a CPU, at a small cost in score.")] = False
    bf16: Annotated[bool, typer.Option("--bf16", help="Faster on a GPU, and on a CPU that has bf16.")] = False
    device: Annotated[
        str | None, typer.Option(help="Such as cpu or cuda:1. [default: a GPU, if there is one]")
    ] = None
    long_texts: Annotated[
        str,
        typer.Option(
            metavar="HOW", help="windows or cut. [default: as the model was trained]", show_default=False
        ),
    ] = "auto"

    def load(self, *paths: Path) -> "LoadedModels":
        """Open models. That takes a while, so a command checks what it can first."""
        from sloth.inference.loading import LoadedModels

        long_texts: Any = self.long_texts  # which `open` checks
        return LoadedModels.open(paths, self.device, int8=self.int8, bf16=self.bf16, long_texts=long_texts)


@dataclass(frozen=True)
class Retrieval:
    """How a command searches, beside its model."""

    hybrid: HybridOption = False
    rerank: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Rank the best documents again with this cross-encoder."),
    ] = None
    rerank_depth: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many documents a reranker reads.")
    ] = 50
    index: IndexOption = None

    def method(self, runtime: Runtime) -> "SearchOptions":
        from sloth.inference.search.searcher import SearchOptions

        reranker = runtime.load(self.rerank).reranker() if self.rerank else None
        return SearchOptions(self.hybrid, reranker, self.rerank_depth, self.index)


def read_options(
    separator: Annotated[
        str | None,
        typer.Option(help="One character, or tab, comma, semicolon, pipe, or none for one column."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Such as cp1252. [default: UTF-8, or as the file is marked]")
    ] = None,
    header: Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")] = None,
    quoting: Annotated[
        bool | None, typer.Option(help="Whether double quotes enclose cells, or are text.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(help="The decimal mark of numbers and scores: point or comma.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook, by name or from 1.")] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="A label that means no label; repeat it, or give '' for none."),
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The column of ids. [default: inferred]")
    ] = None,
) -> ReadOptions:
    return ReadOptions(separator, encoding, header, quoting, decimal, sheet, missing, id)


# A command's parameter of one of these names stands for a group of flags: the parameters of what makes it.
GROUPS: dict[str, Callable[..., Any]] = {"runtime": Runtime, "retrieval": Retrieval, "options": read_options}


def model_command(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the flags of the command's GROUPS, and `--trust-code`."""
    own = inspect.signature(command).parameters
    groups = {name: inspect.signature(GROUPS[name]).parameters for name in own if name in GROUPS}

    @functools.wraps(command)
    def run(trust_code: bool, **given: Any) -> None:
        from sloth.config.settings import trusting_code

        for name, flags in groups.items():
            given[name] = GROUPS[name](**{flag: given.pop(flag) for flag in flags})
        with trusting_code(trust_code):
            command(**given)

    by_name = inspect.Parameter.KEYWORD_ONLY
    shown = [each for name in own for each in (groups[name].values() if name in groups else [own[name]])]
    shown.append(inspect.Parameter("trust_code", by_name, default=False, annotation=TrustOption))
    run.__signature__ = inspect.Signature([each.replace(kind=by_name) for each in shown])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


def split_labels(given: list[str] | None) -> list[str] | None:
    """As lines of CSV, so a name in double quotes may hold a comma."""
    lines = csv.reader("\n".join(given or []).splitlines(), skipinitialspace=True)
    return [name.strip() for line in lines for name in line] if given else None


def split_paths(paths: list[str]) -> tuple[list[Path], str]:
    *models, file = paths
    if not models:
        raise SlothError("Give a model and then a file, such as: runs/my-run data.csv")
    find_models(*models)
    return list(map(Path, models)), file


def find_models(*models: str | Path | None) -> list[Path]:
    """The folders of those that were given. A mistyped one is refused before torch is imported."""
    from sloth.models.store.spec import find_any_model

    return [find_any_model(model) for model in models if model]


def check_output(
    output: Path | None,
    *,
    files: Iterable[str | Path | None] = (),
    folders: Iterable[str | Path | None] = (),
    index: Path | None = None,
) -> None:
    """Refuse an output, or else standard output, that would destroy something that the command reads."""
    from sloth.reports.runs.reading import records_of

    check_no_overwrite([*filter(None, files), *records_of(filter(None, folders))], [output or "-"])
    if index:
        from sloth.inference.search.index import check_outside_index

        check_outside_index(output, index)
