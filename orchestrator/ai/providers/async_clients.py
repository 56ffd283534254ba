"""The SDK's async clients for one server. Each belongs to one event loop, and is closed when that ends."""

from __future__ import annotations

import asyncio
import weakref
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openai import AsyncOpenAI

REQUESTS_PER_CLIENT = 100
"""A client has at most 1,000 connections, and looks through all of them at each request."""


class AsyncClients:
    """Lends clients that were made with these `settings`, and makes more while all are busy."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._requests: dict[asyncio.AbstractEventLoop, Counter[AsyncOpenAI]] = {}
        self._closers: dict[asyncio.AbstractEventLoop, AsyncGenerator[None, None]] = {}
        # Keeps the clients alive until their loops close them. Or they would be garbage-collected with this
        # object, while their sockets are open.
        weakref.finalize(self, self._closers.clear).atexit = False

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[AsyncOpenAI]:
        from openai import AsyncOpenAI, DefaultAsyncHttpxClient

        if (loop := asyncio.get_running_loop()) not in self._requests:
            for closed in [each for each in list(self._requests) if each.is_closed()]:
                self._requests.pop(closed, None)
                self._closers.pop(closed, None)
            self._requests[loop] = Counter()
            self._closers[loop] = _closing(self._requests[loop])
            await anext(self._closers[loop])
        requests = self._requests[loop]
        client = next((each for each, count in requests.items() if count < REQUESTS_PER_CLIENT), None)
        client = client or AsyncOpenAI(**self._settings, http_client=DefaultAsyncHttpxClient(verify=_tls()))
        requests[client] += 1
        try:
            yield client
        finally:
            requests[client] -= 1


async def _closing(clients: Counter[AsyncOpenAI]) -> AsyncGenerator[None, None]:
    """asyncio closes a suspended generator when its loop ends, or once nothing refers to it."""
    try:
        yield
    finally:
        for client in list(clients):
            await client.close()


@cache
def _tls() -> SSLContext:
    """Loading the certificates for each client would hold up the event loop."""
    import httpx2

    return httpx2.create_ssl_context()
