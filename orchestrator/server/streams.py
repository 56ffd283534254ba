"""Server-sent events, and the limits on requests that stay open."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from fastapi import Response
from fastapi.sse import format_sse_event
from prometheus_client import Gauge
from starlette.types import Receive, Scope, Send

from orchestrator import OrchestratorError, StreamRetracted

from . import problems
from .problems import Refusal

MEDIA_TYPE = "text/event-stream"

_OPEN = Gauge("orchestrator_http_open_streams", "Event streams, and requests that wait for a result.")


def frame(cursor: object, kind: str, data: Any) -> bytes:
    return format_sse_event(id=str(cursor), event=kind, data_str=json.dumps(data, separators=(",", ":")))


class OpenStreams:
    """Counts the requests that stay open, and ends them all at a drain."""

    def __init__(self, most: int, most_of_tenant: int) -> None:
        self._most, self._most_of_tenant = most, most_of_tenant
        self._drains: set[asyncio.Future[None]] = set()
        self._by_tenant: Counter[str | None] = Counter()
        self.draining = False

    @contextmanager
    def one_more(self, tenant: str | None) -> Iterator[asyncio.Future[None]]:
        """Gives a future that is done once the request must end."""
        if self.draining:
            raise Refusal(503, "The server is stopping. Connect again.")
        if len(self._drains) >= self._most:
            raise Refusal(429, f"The server has {self._most:,} open streams, which is its limit.", 1)
        if tenant is not None and self._by_tenant[tenant] >= self._most_of_tenant:
            raise Refusal(429, f"A tenant may have {self._most_of_tenant:,} open streams on a server.", 1)
        self._drains.add(drained := asyncio.get_running_loop().create_future())
        self._by_tenant[tenant] += 1
        try:
            with _OPEN.track_inprogress():
                yield drained
        finally:
            self._drains.remove(drained)
            self._by_tenant[tenant] -= 1
            if not self._by_tenant[tenant]:
                del self._by_tenant[tenant]

    def drain(self) -> None:
        self.draining = True
        for drained in list(self._drains):
            drained.get_loop().call_soon_threadsafe(drained.cancel)


class EventStream(Response):
    """Sends `frames` until they end, the reader leaves, the server drains or `may_go_on` says no."""

    media_type = MEDIA_TYPE
    opening, heartbeat = format_sse_event(retry=1000), format_sse_event(comment="heartbeat")

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        first: bytes,
        streams: OpenStreams,
        tenant: str | None,
        heartbeat_seconds: float,
        may_go_on: Callable[[], Awaitable[bool]],
    ) -> None:
        super().__init__(headers={"x-accel-buffering": "no"})
        del self.headers["content-length"]
        self._frames, self._first, self._streams, self._tenant = frames, first, streams, tenant
        self._heartbeat_seconds, self._may_go_on = heartbeat_seconds, may_go_on

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async with aclosing(self._frames):
            with self._streams.one_more(self._tenant) as drained, suppress(OSError):
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                await write(self.opening + self._first)
                jobs = self.pump(write), _reader_left(receive), self._rights_lost()
                tasks = [asyncio.create_task(job) for job in jobs]
                try:
                    await self._beat(write, [*tasks, drained])
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks)
                for task in tasks:
                    if not task.cancelled():
                        task.result()
                if await self.may_close(reader_left=not tasks[1].cancelled()):
                    await write(b"", more=False)

    async def may_close(self, reader_left: bool) -> bool:
        """Called as the stream stops. False breaks the connection, in place of ending the response."""
        return True

    async def _beat(
        self, write: Callable[[bytes], Awaitable[None]], ends: list[asyncio.Future[None]]
    ) -> None:
        """Comments keep proxies from closing a quiet stream."""
        while True:
            done, _ = await asyncio.wait(ends, timeout=self._heartbeat_seconds, return_when="FIRST_COMPLETED")
            if done:
                return
            await write(self.heartbeat)

    async def _rights_lost(self) -> None:
        """The check waits for the store. In an outage, that must hold up neither heartbeats nor a drain."""
        await asyncio.sleep(self._heartbeat_seconds)
        while await self._may_go_on():
            await asyncio.sleep(self._heartbeat_seconds)

    async def pump(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        try:
            async for each in self._frames:
                await write(each)
        except OrchestratorError as error:
            # After a retraction, a reader that reconnects must begin again.
            cursor = "0" if isinstance(error, StreamRetracted) else None
            text = problems.text_of(problems.problem_of(error))
            await write(format_sse_event(id=cursor, event="problem", data_str=text))


async def _reader_left(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
