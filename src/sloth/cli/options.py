"""The flags that commands share, and the checks that come before a model is loaded."""

import csv
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sloth.data.tables import ReadOptions
from sloth.data.tables.filtering import parse_conditions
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
    typer.Option(
        "--output",
        "-o",
        help="The file to write. Its extension sets the format. [default: CSV on standard output]",
    ),
]
PairSeedsOption = Annotated[
    bool,
    typer.Option(
        "--pair-seeds",
        help="Compare runs seed by seed. It is more sensitive if they share batches and starting weights.",
    ),
]
TextOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The column of text. Give it twice for a pair. [default: inferred]"),
]
LabelOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of labels. [default: inferred]")
]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B,...", help="Class names for zero-shot classification, with an embedding or NLI model."
    ),
]
TaskOption = Annotated[str | None, typer.Option(help="The task to use, if the model has several.")]
MinConfidenceOption = Annotated[
    float | None,
    typer.Option(min=0, max=1, metavar="X", help="Leave a row unanswered if its confidence is lower."),
]
HybridOption = Annotated[bool, typer.Option("--hybrid", help="Search by BM25 too, and blend the scores.")]
ExactOption = Annotated[
    bool, typer.Option("--exact", help="Compare with every vector, and never use an approximate search.")
]
IndexOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A folder to store the corpus's vectors in, and to reuse them from."),
]
TrustOption = Annotated[
    bool,
    typer.Option(
        "--trust-code", help="Allow a model to import classes from outside sloth, which runs their code."
    ),
]


@dataclass(frozen=True)
class Runtime:
    """The flags that say how a command runs its models: the device, the precision and long texts."""

    int8: Annotated[
        bool, typer.Option("--int8", help="Quantize to int8: faster on a CPU, at a small cost in score.")
    ] = False
    bf16: Annotated[
        bool,
        typer.Option("--bf16", help="Compute in bfloat16: faster on a GPU, and on a CPU that supports it."),
    ] = False
    device: Annotated[
        str | None,
        typer.Option(help="The device to run on, such as cpu or cuda:1. [default: a GPU, if there is one]"),
    ] = None
    long_texts: Annotated[
        str,
        typer.Option(
            metavar="HOW",
            help="How to read texts beyond the model's length: windows, or cut to truncate them. "
            "[default: as the model was trained]",
            show_default=False,
        ),
    ] = "auto"

    def load(self, *paths: Path) -> "LoadedModels":
        """Load models with these options. That is slow, so a command checks its arguments first."""
        from sloth.inference.loading import LoadedModels

        long_texts: Any = self.long_texts  # which `open` checks
        return LoadedModels.open(paths, self.device, int8=self.int8, bf16=self.bf16, long_texts=long_texts)


@dataclass(frozen=True)
class Retrieval:
    """The flags that say how a command searches: BM25, a reranker and a stored index."""

    hybrid: HybridOption = False
    rerank: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Rank the best documents again with this cross-encoder."),
    ] = None
    rerank_depth: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many documents --rerank reads for each query.")
    ] = 50
    index: IndexOption = None

    def method(self, runtime: Runtime) -> "SearchOptions":
        """Convert the flags to `SearchOptions`, loading the reranker if one is named."""
        from sloth.inference.search.searcher import SearchOptions

        reranker = None
        if self.rerank:
            reranker = runtime.load(self.rerank).reranker()
        return SearchOptions(self.hybrid, reranker, self.rerank_depth, self.index)


def read_options(
    separator: Annotated[
        str | None,
        typer.Option(
            help="What separates cells: one character, tab, comma, semicolon or pipe, or none for one column."
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(help="The file's encoding, such as cp1252. [default: UTF-8, or as the file is marked]"),
    ] = None,
    header: Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")] = None,
    quoting: Annotated[
        bool | None, typer.Option(help="Whether double quotes enclose cells, or are text.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(help="The decimal mark of numbers and scores: point or comma.")
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(help="A workbook's sheet or a JSON file's list of rows, by its name or number."),
    ] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL",
            help="A value that marks a row as unlabelled. It can be repeated, and '' means that none does.",
        ),
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The column of ids. [default: inferred]")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE",
            help="Read only the rows with this value. Repeat it for more values or more columns.",
        ),
    ] = None,
    votes: Annotated[
        str,
        typer.Option(
            metavar="HOW",
            help="Whether lists, several label columns and repeated rows are votes: soft, majority or none. "
            "[default: as the model was trained, or inferred]",
            show_default=False,
        ),
    ] = "auto",
) -> ReadOptions:
    """Collect the flags that say how to read a table."""
    conditions = parse_conditions(where) if where else None
    return ReadOptions(
        separator, encoding, header, quoting, decimal, sheet, missing, id, where=conditions, votes=votes
    )


# A command's parameter with one of these names stands for a group of flags: the parameters of its factory.
FLAG_GROUPS: dict[str, Callable[..., Any]] = {
    "runtime": Runtime,
    "retrieval": Retrieval,
    "options": read_options,
}


def model_command(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared flags that its parameters ask for, and `--trust-code`.

    Typer has no groups of options. So the wrapper's signature lists each group's flags one by one, and the
    wrapper gathers their values into one object for the command.

    Args:
        command: A command whose parameters may include `runtime`, `retrieval` and `options`.

    Returns:
        The function to register with Typer.
    """
    flags: list[Parameter] = []
    flags_of_group = {}
    for name, parameter in signature(command).parameters.items():
        if name in FLAG_GROUPS:
            flags_of_group[name] = signature(FLAG_GROUPS[name]).parameters
            flags += flags_of_group[name].values()
        else:
            flags.append(parameter)
    flags.append(Parameter("trust_code", Parameter.KEYWORD_ONLY, default=False, annotation=TrustOption))

    @functools.wraps(command)
    def wrapper(trust_code: bool, **arguments: Any) -> None:
        from sloth.config.settings import trusting_code

        for group, names in flags_of_group.items():
            values = {name: arguments.pop(name) for name in names}
            arguments[group] = FLAG_GROUPS[group](**values)
        with trusting_code(trust_code):
            command(**arguments)

    # Only among keyword-only parameters may a required one follow one that has a default.
    keyword_flags = [flag.replace(kind=Parameter.KEYWORD_ONLY) for flag in flags]
    wrapper.__signature__ = Signature(keyword_flags)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return wrapper


def split_labels(values: list[str] | None) -> list[str] | None:
    """Split the values of `--labels` into class names. As in CSV, a quoted name may hold a comma."""
    if not values:
        return None
    lines = csv.reader("\n".join(values).splitlines(), skipinitialspace=True)
    return [name.strip() for line in lines for name in line]


def split_paths(paths: list[str]) -> tuple[list[Path], str]:
    """Split the arguments `MODEL... FILE` into the models and the file.

    Raises:
        SlothError: If no model is given, or one cannot be found.
    """
    *models, file = paths
    if not models:
        raise SlothError("Give a model and then a file, such as: runs/my-run data.csv")
    find_models(*models)
    return [Path(model) for model in models], file


def find_models(*models: str | Path | None) -> list[Path]:
    """Find the folder of each model that is not None, so that a typing mistake is reported before loading.

    Raises:
        SlothError: If a model cannot be found.
    """
    from sloth.models.store.spec import find_any_model

    return [find_any_model(model) for model in models if model]


def check_output(
    output: Path | None,
    *,
    files: Iterable[str | Path | None] = (),
    folders: Iterable[str | Path | None] = (),
    index: Path | None = None,
) -> None:
    """Check that writing a command's output will not destroy one of its inputs.

    Args:
        output: The file to write, or None for standard output, which the shell may have sent to a file.
        files: The files that the command reads. Any None is ignored.
        folders: The run and model folders that it reads. Any None is ignored.
        index: The folder of its search index, if it has one.

    Raises:
        SlothError: If the output is one of the inputs, or lies inside the index.
    """
    from sloth.reports.runs.reading import records_of

    inputs = [*filter(None, files), *records_of(filter(None, folders))]
    check_no_overwrite(inputs, [output or "-"])
    if index:
        from sloth.inference.search.index import check_outside_index

        check_outside_index(output, index)
