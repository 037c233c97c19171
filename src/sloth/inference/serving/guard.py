"""The middleware that every request passes first: the key, the limits, and the counts for Prometheus."""

import asyncio
import hmac
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sloth.inference.serving import Limits
from sloth.inference.serving.schemas import COHERE_PATHS, Refusal

POST_PATHS = (
    "/predict",
    "/rerank",
    "/embed",
    "/similarity",
    "/tokenize",
    "/embeddings",
    "/v1/embeddings",
    *COHERE_PATHS,
)
HEALTH_PATHS = ("/health", "/ping")  # these need no key, so they must never take a place in the queue
GET_PATHS = (*HEALTH_PATHS, "/info", "/metrics", "/v1/models", "/openapi.json")
CLIENT_LEFT = 499  # nginx's status for it
BODY_SECONDS = 30  # for a request's body to arrive


class Meters:
    """The Prometheus metrics of one app, in a registry of their own."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.registry = registry
        self.requests = Counter(
            "sloth_requests", "Requests that have ended.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "sloth_request_seconds", "Time from a request to its response.", ["route"], registry=registry
        )
        self.queue = Gauge(
            "sloth_queue_requests", "Requests that are being read, waiting or running.", registry=registry
        )
        self.drift = Gauge(
            "sloth_drift", "How unlike its training data the model's latest rows are.", registry=registry
        )
        sizes = [4**power for power in range(2, 9)]
        self.batches = Histogram("sloth_batch_tokens", "Tokens in a batch.", buckets=sizes, registry=registry)


class Guard:
    """ASGI middleware that checks the API key and the limits before a body is read, and counts requests.

    It reads the body of a POST itself, and hands it on as `scope["body"]`.

    Args:
        app: The app behind it.
        limits: The largest body, and the longest queue.
        key: The bearer token that requests must carry, or None.
        meters: Where to count.
    """

    def __init__(self, app: ASGIApp, limits: Limits, key: str | None, meters: Meters) -> None:
        self.app = app
        self.limits = limits
        self.key = key
        self.meters = meters
        self.admitted = 0
        meters.queue.set_function(lambda: self.admitted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started_at = time.perf_counter()
        path = scope["path"]
        status = CLIENT_LEFT  # unless a response is sent

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._dispatch(scope, receive, send_and_note_status)
        except Refusal as refusal:
            await refusal.response(path)(scope, receive, send_and_note_status)
        finally:
            route = path if path in ("/", *POST_PATHS, *GET_PATHS) else "other"
            self.meters.requests.labels(route, status).inc()
            self.meters.seconds.labels(route).observe(time.perf_counter() - started_at)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in HEALTH_PATHS:
            await self.app(scope, receive, send)
            return
        self._check_key(Headers(scope=scope))
        if scope["method"] == "POST":
            await self._admit(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _check_key(self, headers: Headers) -> None:
        if not self.key:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.strip().encode("latin-1"), self.key.encode())
        if scheme.lower() != "bearer" or not is_right:
            raise Refusal(401, "This server needs its key, in the header Authorization: Bearer KEY.")

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Give a request a place in the queue while its body is read and answered."""
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        if self.admitted >= self.limits.max_queue:
            raise Refusal(
                429, f"The server is busy with {self.admitted:,} requests, its limit. Try again soon."
            )
        self.admitted += 1
        try:
            body = await self._read_body(receive)
            await self.app({**scope, "body": body}, receive, send)
        finally:
            self.admitted -= 1

    async def _read_body(self, receive: Receive) -> bytearray:
        body = bytearray()
        has_more = True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while has_more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise Refusal(CLIENT_LEFT, "The client left.")
                    body += message.get("body", b"")
                    self._check_size(len(body))
                    has_more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
        return body

    def _check_size(self, size: int) -> None:
        limit = self.limits.max_body_bytes
        if size > limit:
            raise Refusal(
                413, f"The body is over the limit of {limit:,} bytes. Split it, or raise --max-body-bytes."
            )
