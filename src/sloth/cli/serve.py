"""`sloth serve`"""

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
        str, typer.Option(help="To listen beyond this machine, set SLOTH_API_KEY too.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8080,
    task: Annotated[str | None, typer.Option(help="The task of requests that name none.")] = None,
    name: Annotated[
        str | None, typer.Option("--served-model-name", help="What clients see. [default: the folder's]")
    ] = None,
    max_body_bytes: Annotated[int, typer.Option(min=1, help="Of a request.")] = Limits.max_body_bytes,
    max_rows: Annotated[int, typer.Option(min=2, help="In a request.")] = Limits.max_rows,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests in hand at a time.")] = Limits.max_queue,
    *,
    runtime: Runtime,
) -> None:
    """Answer over HTTP, as Text Embeddings Inference, OpenAI's embeddings and Cohere's reranking do."""
    for library in ("fastapi", "orjson", "prometheus_client", "uvicorn"):
        import_extra(library, "serve")
    find_models(*models)

    from sloth.inference.serving.server import run_server
    from sloth.inference.serving.service import Service

    service = Service(runtime.load(*models), name or "+".join(map(_public_name, models)), task)
    run_server(service, host, port, Limits(max_body_bytes, max_rows, max_queue))


def _public_name(model: Path) -> str:
    """Clients see it, so it holds no path."""
    if not (folder := model.expanduser().resolve()).exists():
        return model.as_posix()
    return folder.parent.name if folder.name == "model" else folder.name
