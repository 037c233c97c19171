"""`sloth serve`: answer predictions, embeddings and reranking over HTTP."""

from pathlib import Path
from typing import Annotated

import typer

from sloth.cli.options import Runtime, find_models, model_command
from sloth.errors import import_extra
from sloth.inference.serving import Limits


@model_command
def serve(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="Model folders or hub ids. Several make an ensemble."),
    ],
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond this machine, set SLOTH_API_KEY too.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on, or 0 for any free one.")
    ] = 8080,
    task: Annotated[str | None, typer.Option(help="The task for requests that do not name one.")] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--served-model-name", help="The model's name as clients see it. [default: the folder's name]"
        ),
    ] = None,
    max_body_bytes: Annotated[
        int, typer.Option(min=1, help="Maximum size of a request, in bytes.")
    ] = Limits.max_body_bytes,
    max_rows: Annotated[
        int, typer.Option(min=2, help="Maximum number of texts or pairs in a request.")
    ] = Limits.max_rows,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Maximum number of requests that are waiting or running.")
    ] = Limits.max_queue,
    *,
    runtime: Runtime,
) -> None:
    """Serve a model over HTTP, with the APIs of Text Embeddings Inference, OpenAI and Cohere."""
    for library in ("fastapi", "orjson", "prometheus_client", "uvicorn"):
        import_extra(library, "serve")
    find_models(*models)

    from sloth.inference.serving.server import run_server
    from sloth.inference.serving.service import Service

    service = Service(runtime.load(*models), name or "+".join(map(_public_name, models)), task)
    run_server(service, host, port, Limits(max_body_bytes, max_rows, max_queue))


def _public_name(model: Path) -> str:
    """Return a name for a model that does not reveal its path to clients: its hub id or its run's name."""
    folder = model.expanduser().resolve()
    if not folder.exists():
        return model.as_posix()
    if folder.name == "model":
        return folder.parent.name
    return folder.name
