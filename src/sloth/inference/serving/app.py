"""The routes."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from sloth.console import log
from sloth.errors import SlothError, options_spelled
from sloth.inference.serving import Limits, schemas
from sloth.inference.serving.batching import Batcher, Job
from sloth.inference.serving.guard import CLIENT_LEFT, GETS, POSTS, Guard, Meters
from sloth.inference.serving.schemas import Refusal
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


def make_app(service: Service, limits: Limits, key: str | None = None) -> FastAPI:
    meters = Meters()
    batcher, reader = Batcher(service.batch_tokens, meters.batches.observe), ThreadPoolExecutor(1, "reader")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with batcher, reader:
            yield

    # The pages of interactive docs would load scripts from elsewhere.
    app = FastAPI(title="sloth", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, limits=limits, key=key, meters=meters)

    def post(path: str, schema: type[schemas.Request], start: Callable[[Any], Job], answers: Any) -> None:
        @options_spelled(lambda field, value: f'"{field}": "{value}" in the request')
        def read(body: bytes) -> Job:
            content = schemas.read_object(body, limits.max_rows)
            if (
                path == "/"
                and isinstance(inputs := content.get("inputs"), dict)
                and "source_sentence" in inputs
            ):
                return service.similarity(schemas.SimilarityRequest.parse(content))
            return start(schema.parse(content))

        async def route(request: Request) -> Response:
            body, left = request.scope["body"], asyncio.ensure_future(request.receive())  # next, a disconnect
            try:
                if len(body) <= QUICK_BYTES:
                    job = read(body)
                else:
                    job = await _unless(left, reader.submit(read, body))
                found = await _unless(left, batcher.submit(job))
                return _json(
                    found, {"X-Truncated": str(job.truncated_count)} if job.truncated_count else None
                )
            except Refusal:
                raise
            except SlothError as error:
                raise Refusal(422, str(error)) from None
            except Exception as error:  # its message may quote a text, so only the place is logged
                place = "".join(traceback.format_tb(error.__traceback__))
                log.info(f"{path} failed with {type(error).__name__}:\n{place}")
                raise Refusal(500, f"The model failed on this request ({type(error).__name__}).") from None
            finally:
                left.cancel()

        is_openai = path in schemas.OPENAIS
        errors = {status: why for status, why in ERRORS.items() if not (is_openai and status in (422, 424))}
        error = (
            schemas.OpenAiError
            if is_openai
            else schemas.CohereError
            if path in schemas.COHERES
            else schemas.Error
        )
        body = {
            "required": True,
            "content": {"application/json": {"schema": _inlined(schema.model_json_schema())}},
        }
        app.post(
            path,
            name=path.strip("/") or "default",
            response_model=answers,
            responses={status: {"description": why, "model": error} for status, why in errors.items()},
            openapi_extra={"requestBody": body},
        )(route)

    predictions = list[schemas.Prediction] | list[list[schemas.Prediction]]
    predict = schemas.PredictRequest, service.predict, predictions
    embed = schemas.EmbedRequest, service.embed, list[list[float]]
    post("/predict", *predict)
    post("/embed", *embed)
    post("/rerank", schemas.RerankRequest, service.rerank, list[schemas.Rank])
    post("/similarity", schemas.SimilarityRequest, service.similarity, list[float])
    post("/tokenize", schemas.TokenizeRequest, service.tokenize, list[list[schemas.Token]])
    for path in ("/v1/embeddings", "/embeddings"):
        post(path, schemas.OpenAiRequest, service.embeddings, schemas.Embeddings)
    for path in schemas.COHERES:
        post(path, schemas.CohereRequest, service.rerank_documents, schemas.Results)
    post("/", *embed) if service.is_for_vectors else post("/", *predict)  # where huggingface_hub posts

    @app.get("/v1/models")
    async def models() -> Response:
        return _json(
            {
                "object": "list",
                "data": [{"id": service.name, "object": "model", "created": 0, "owned_by": "sloth"}],
            }
        )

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

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        known = f"POST to {', '.join(POSTS)}; or GET {', '.join(GETS)}."
        return Refusal(error.status_code, f"{error.detail}. {known}").response(request.url.path)

    return app


async def _unless(left: asyncio.Future[Any], submitted: Future[Any]) -> Any:
    """Work whose client has left is dropped."""
    work = asyncio.wrap_future(submitted)
    await asyncio.wait([left, work], return_when=asyncio.FIRST_COMPLETED)
    if work.cancel():
        raise Refusal(CLIENT_LEFT, "The client left.")
    return work.result()


def _json(content: Any, headers: dict[str, str] | None = None) -> Response:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return Response(orjson.dumps(content, option=options), headers=headers, media_type="application/json")


def _inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Inside OpenAPI's document, a reference to the schema's own `$defs` would lead nowhere."""
    definitions = schema.pop("$defs", {})
    for field in schema["properties"].values():
        field |= definitions.get(field.pop("$ref", "").rpartition("/")[2], {})
    return schema
