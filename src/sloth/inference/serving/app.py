"""The server's routes, as a FastAPI app."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import orjson
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from sloth.console import log
from sloth.errors import SlothError, options_spelled
from sloth.inference.serving import Limits, schemas
from sloth.inference.serving.batching import Batcher, Job
from sloth.inference.serving.guard import CLIENT_LEFT, GET_PATHS, POST_PATHS, Guard, Meters
from sloth.inference.serving.schemas import COHERE_PATHS, OPENAI_PATHS, Refusal
from sloth.inference.serving.service import Service
from sloth.version import __version__

QUICK_BYTES = 4096  # a larger body is parsed and tokenised in a thread, so that /health stays prompt
ERRORS = {
    400: "Bad JSON, or an empty list",
    401: "No key, or a wrong one",
    413: "Too many bytes, rows or tokens",
    422: "A wrong shape or value",
    424: "This model cannot serve the route",
    429: "The queue is full",
}


class Route(NamedTuple):
    """A route that runs the model.

    Attributes:
        request: The class that validates its body.
        start: The method of `Service` that turns a request into a job.
        response: The type of its response, for the OpenAPI document.
    """

    request: type[schemas.Request]
    start: Callable[[Any], Job]
    response: Any


def make_app(service: Service, limits: Limits, key: str | None = None) -> FastAPI:
    """Build the app that serves a model. Its threads run while the app's lifespan lasts.

    Args:
        service: The model's side of each route.
        limits: The largest request, and the longest queue.
        key: The bearer token that requests must carry, if any.

    Returns:
        An ASGI app.
    """
    meters = Meters()
    batcher = Batcher(service.batch_tokens, meters.batches.observe)
    reader = ThreadPoolExecutor(1, "reader")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with batcher, reader:
            yield

    # The pages of interactive docs would load scripts from elsewhere.
    app = FastAPI(title="sloth", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, limits=limits, key=key, meters=meters)

    for path, route in _model_routes(service).items():
        handler = _make_handler(path, _make_parser(path, route, service, limits), reader, batcher)
        app.post(path, name=path.strip("/") or "default", **_documentation(path, route))(handler)
    _add_status_routes(app, service, limits, meters)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        hint = f"POST to {', '.join(POST_PATHS)}; or GET {', '.join(GET_PATHS)}."
        return Refusal(error.status_code, f"{error.detail}. {hint}").response(request.url.path)

    return app


def _model_routes(service: Service) -> dict[str, Route]:
    predictions = list[schemas.Prediction] | list[list[schemas.Prediction]]
    openai = Route(schemas.OpenAiRequest, service.embeddings, schemas.Embeddings)
    cohere = Route(schemas.CohereRequest, service.rerank_documents, schemas.Results)
    routes = {
        "/predict": Route(schemas.PredictRequest, service.predict, predictions),
        "/embed": Route(schemas.EmbedRequest, service.embed, list[list[float]]),
        "/rerank": Route(schemas.RerankRequest, service.rerank, list[schemas.Rank]),
        "/similarity": Route(schemas.SimilarityRequest, service.similarity, list[float]),
        "/tokenize": Route(schemas.TokenizeRequest, service.tokenize, list[list[schemas.Token]]),
        "/v1/embeddings": openai,
        "/embeddings": openai,
        **dict.fromkeys(COHERE_PATHS, cohere),
    }
    routes["/"] = routes["/embed" if service.is_for_vectors else "/predict"]  # where huggingface_hub posts
    return routes


def _make_parser(path: str, route: Route, service: Service, limits: Limits) -> Callable[[bytes], Job]:
    """Make the function that validates a route's body and tokenises its texts."""

    @options_spelled(lambda field, value: f'"{field}": "{value}" in the request')
    def parse(body: bytes) -> Job:
        content = schemas.read_object(body, limits.max_rows)
        inputs = content.get("inputs")
        if path == "/" and isinstance(inputs, dict) and "source_sentence" in inputs:
            return service.similarity(schemas.SimilarityRequest.parse(content))
        return route.start(route.request.parse(content))

    return parse


def _make_handler(
    path: str, parse: Callable[[bytes], Job], reader: Executor, batcher: Batcher
) -> Callable[[Request], Any]:
    """Make the endpoint that queues a request's job, waits for it, and turns any failure into a refusal."""

    async def route(request: Request) -> Response:
        body = request.scope["body"]
        disconnect = asyncio.ensure_future(request.receive())  # all that can come after the body
        try:
            if len(body) <= QUICK_BYTES:
                job = parse(body)
            else:
                job = await _wait_for(reader.submit(parse, body), disconnect)
            content = await _wait_for(batcher.submit(job), disconnect)
            if job.truncated_count:
                return _json(content, {"X-Truncated": str(job.truncated_count)})
            return _json(content)
        except Refusal:
            raise
        except SlothError as error:
            raise Refusal(422, str(error)) from None
        except Exception as error:  # its message may quote a text, so only the traceback is logged
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.info(f"{path} failed with {type(error).__name__}:\n{frames}")
            raise Refusal(500, f"The model failed on this request ({type(error).__name__}).") from None
        finally:
            disconnect.cancel()

    return route


def _add_status_routes(app: FastAPI, service: Service, limits: Limits, meters: Meters) -> None:
    @app.get("/v1/models")
    async def models() -> Response:
        model = {"id": service.name, "object": "model", "created": 0, "owned_by": "sloth"}
        return _json({"object": "list", "data": [model]})

    @app.get("/ping")
    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/info")
    async def info() -> Response:
        return _json(service.describe(limits))

    @app.get("/metrics")
    async def metrics() -> Response:
        meters.drift.set(await asyncio.to_thread(service.drift))
        return Response(generate_latest(meters.registry), media_type=CONTENT_TYPE_LATEST)


async def _wait_for(submitted: Future[Any], disconnect: asyncio.Future[Any]) -> Any:
    """Wait for work in another thread, and cancel it if the client disconnects first."""
    work = asyncio.wrap_future(submitted)
    await asyncio.wait([disconnect, work], return_when=asyncio.FIRST_COMPLETED)
    if work.cancel():
        raise Refusal(CLIENT_LEFT, "The client left.")
    return work.result()


def _json(content: Any, headers: dict[str, str] | None = None) -> Response:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return Response(orjson.dumps(content, option=options), headers=headers, media_type="application/json")


def _documentation(path: str, route: Route) -> dict[str, Any]:
    """Build the arguments of `app.post` that describe a route in the OpenAPI document."""
    errors = dict(ERRORS)
    error_model: Any = schemas.Error
    if path in COHERE_PATHS:
        error_model = schemas.CohereError
    elif path in OPENAI_PATHS:
        error_model = schemas.OpenAiError
        del errors[422], errors[424]  # both are sent as 400

    body = {"application/json": {"schema": _without_references(route.request.model_json_schema())}}
    return {
        "response_model": route.response,
        "responses": {code: {"description": cause, "model": error_model} for code, cause in errors.items()},
        "openapi_extra": {"requestBody": {"required": True, "content": body}},
    }


def _without_references(schema: dict[str, Any]) -> dict[str, Any]:
    """Inline a schema's own `$defs`, since inside the OpenAPI document a reference would lead nowhere."""
    definitions = schema.pop("$defs", {})
    for field in schema["properties"].values():
        name = field.pop("$ref", "").rpartition("/")[2]
        field |= definitions.get(name, {})
    return schema
