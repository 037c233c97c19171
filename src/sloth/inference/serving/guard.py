"""What every request passes first: the key, then the limits, before its body is read. It is counted too."""

import asyncio
import hmac
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sloth.inference.serving import Limits
from sloth.inference.serving.schemas import COHERES, Refusal

POSTS = (
    "/predict",
    "/rerank",
    "/embed",
    "/similarity",
    "/tokenize",
    "/embeddings",
    "/v1/embeddings",
    *COHERES,
)
GETS = ("/health", "/ping", "/info", "/metrics", "/v1/models", "/openapi.json")
CLIENT_LEFT = 499  # nginx's code for it
BODY_SECONDS = 30  # for a request's body to arrive


class Meters:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "sloth_requests", "Requests that ended.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "sloth_request_seconds", "From arrival to answer.", ["route"], registry=registry
        )
        self.queue = Gauge("sloth_queue_requests", "Being read, waiting or running.", registry=registry)
        self.drift = Gauge(
            "sloth_drift", "How unlike its training data the model's latest rows are.", registry=registry
        )
        sizes = [4**power for power in range(2, 9)]
        self.batches = Histogram("sloth_batch_tokens", "Tokens in a batch.", buckets=sizes, registry=registry)


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, key: str | None, meters: Meters) -> None:
        self.app, self.limits, self.key, self.meters = app, limits, key, meters
        self.admitted = 0
        meters.queue.set_function(lambda: self.admitted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, path, status = time.perf_counter(), scope["path"], CLIENT_LEFT

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if not (is_open := path in ("/health", "/ping")):  # needs no key, so it must never hold a place
                self._check_key(Headers(scope=scope))
            is_work = scope["method"] == "POST" and not is_open
            await (self._admit if is_work else self.app)(scope, receive, noting)
        except Refusal as refusal:
            await refusal.response(path)(scope, receive, noting)
        finally:
            route = path if path in ("/", *POSTS, *GETS) else "other"
            self.meters.requests.labels(route, status).inc()
            self.meters.seconds.labels(route).observe(time.perf_counter() - started)

    def _check_key(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if self.key and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(token.strip().encode("latin-1"), self.key.encode())
        ):
            raise Refusal(401, "This server needs its key, in the header Authorization: Bearer KEY.")

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        if self.admitted >= self.limits.max_queue:
            raise Refusal(
                429, f"The server is busy with {self.admitted:,} requests, its limit. Try again soon."
            )
        self.admitted += 1
        try:
            await self.app(scope | {"body": await self._read(receive)}, receive, send)  # type: ignore[operator]
        finally:
            self.admitted -= 1

    async def _read(self, receive: Receive) -> bytearray:
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while has_more:
                    if (message := await receive())["type"] == "http.disconnect":
                        raise Refusal(CLIENT_LEFT, "The client left.")
                    body += message.get("body", b"")
                    self._check_size(len(body))
                    has_more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
        return body

    def _check_size(self, size: int) -> None:
        if size > (limit := self.limits.max_body_bytes):
            raise Refusal(
                413, f"The body is over the limit of {limit:,} bytes. Split it, or raise --max-body-bytes."
            )
