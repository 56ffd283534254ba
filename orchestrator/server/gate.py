"""What every request passes before its body is read: authentication, and the limits on rate and size."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import prometheus_client
from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator import OrchestratorError
from orchestrator.logs import log

from . import problems
from .access import Authenticator, Caller
from .problems import Refusal

CALLER = "orchestrator.caller"
"""The key of the `Caller` in a request's scope."""

DEADLINE_SECONDS = 15.0
"""How long a request may wait for the store and for a coordinator."""

KEY_SECONDS = 5.0
"""How long it may wait for its key to be found. In an outage, that call queues behind every stream's."""

_REQUESTS = prometheus_client.Counter("orchestrator_http_requests", "HTTP requests.", ["operation", "status"])
_SECONDS = prometheus_client.Histogram(
    "orchestrator_http_request_seconds", "From a request to the start of its response.", ["operation"]
)
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


@asynccontextmanager
async def deadline(seconds: float = DEADLINE_SECONDS) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        detail = "The store or a coordinator did not answer in time. The request may still take effect."
        raise Refusal(503, detail) from None


class Gate:
    def __init__(
        self, app: ASGIApp, authenticator: Authenticator, requests_per_minute: int, max_body_bytes: int
    ) -> None:
        self._app, self._authenticator = app, authenticator
        self._requests_per_minute, self._max_body_bytes = requests_per_minute, max_body_bytes
        self._counts: Counter[tuple[str, str | None]] = Counter()
        self._minute_ends = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, began = Request(scope), time.monotonic()

        async def observed(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
                _observe(scope, message["status"], time.monotonic() - began)
            await send(message)

        try:
            async with deadline(KEY_SECONDS if self._authenticator.uses_keys else DEADLINE_SECONDS):
                scope[CALLER] = caller = await self._authenticator.caller(request)
            self._count(caller)
            self._check_size(
                int(length) if (length := request.headers.get("content-length", "")).isdecimal() else 0
            )
        except (HTTPException, OrchestratorError) as error:
            return await (await problems.respond(request, error))(scope, receive, observed)
        try:
            await self._app(scope, self._limited(receive), observed)
        except Exception:
            _observe(scope, 500, time.monotonic() - began)
            raise

    def _count(self, caller: Caller) -> None:
        if (now := time.monotonic()) >= self._minute_ends:
            self._counts.clear()
            self._minute_ends = now + 60
        self._counts[key := (caller.name, caller.tenant)] += 1
        if self._counts[key] > self._requests_per_minute:
            detail = f"A caller may make {self._requests_per_minute:,} requests in a minute."
            raise Refusal(429, detail, retry_after=int(self._minute_ends - now) + 1)

    def _limited(self, receive: Receive) -> Receive:
        """A body that is sent in chunks states no length."""
        size = 0

        async def counting() -> Message:
            nonlocal size
            size += len((message := await receive()).get("body", b""))
            self._check_size(size)
            return message

        return counting

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise Refusal(413, f"A request's body may have {self._max_body_bytes:,} bytes.")


def _observe(scope: Scope, status: int, seconds: float) -> None:
    """Count a request and, if it may have changed something, log who made it."""
    operation = getattr(scope.get("route"), "operation_id", None) or "none"
    _REQUESTS.labels(operation, status).inc()
    _SECONDS.labels(operation).observe(seconds)
    if scope["method"] not in ("GET", "HEAD") and (caller := scope.get(CALLER)):
        facts = {"caller": caller.name, "tenant": caller.tenant, "path": scope["path"], "status": status}
        log.info("request", operation=operation, **facts)
