"""Arguments that the commands which run a model share."""

import csv
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from sloth.commands.options import with_parameters
from sloth.errors import SlothError

ModelsAndFile = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL... FILE",
        help="Model folders or hub ids (several make an ensemble), then the file, or - for standard input.",
    ),
]
TaskOption = Annotated[str | None, typer.Option(help="Which task, where the model has several.")]
TrustOption = Annotated[
    bool, typer.Option("--trust-code", help="Import the classes outside sloth that a model's folder names.")
]
Int8Option = Annotated[bool, typer.Option("--int8", help="Faster on a CPU, at a small cost in score.")]
Bf16Option = Annotated[bool, typer.Option("--bf16", help="Faster on a GPU, and on a CPU that has bf16.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1. [default: a GPU, if there is one]")
]

HybridOption = Annotated[bool, typer.Option("--hybrid", help="Search by BM25 too, and blend the scores.")]
RerankOption = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="Rank the best documents again with this cross-encoder.")
]
DepthOption = Annotated[int, typer.Option(min=1, metavar="N", help="How many documents a reranker reads.")]
IndexOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Keep the corpus's vectors here, and reuse those that still hold."),
]

MinConfidenceOption = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="X", help="Give no answer below this confidence.")
]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="Classify by these names alone, with an embedding model."),
]


def split_labels(given: list[str] | None) -> list[str] | None:
    """As lines of CSV, so a name in double quotes may hold a comma."""
    lines = csv.reader("\n".join(given or []).splitlines(), skipinitialspace=True)
    return [name.strip() for line in lines for name in line] if given else None


def split_paths(paths: list[str]) -> tuple[list[Path], str]:
    """The model folders and the file, checked before torch is imported."""
    from sloth.store.spec import find_any_model

    *models, file = paths
    if not models:
        raise SlothError("Give a model and then a file, such as: runs/my-run data.csv")
    for model in models:
        find_any_model(model)
    return list(map(Path, models)), file


def with_trust(command: Callable[..., None]) -> Callable[..., None]:
    """Give `--trust-code` to a command that loads models."""

    @functools.wraps(command)
    def with_flag(*args: Any, trust_code: bool = False, **kwargs: Any) -> None:
        from sloth.settings import trusting_code

        with trusting_code(trust_code):
            command(*args, **kwargs)

    flag = inspect.Parameter(
        "trust_code", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=TrustOption
    )
    return with_parameters(with_flag, [*inspect.signature(command, eval_str=True).parameters.values(), flag])
