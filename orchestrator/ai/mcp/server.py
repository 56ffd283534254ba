"""How to reach one MCP server: a command to start, or a URL."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from orchestrator import GraphError

if TYPE_CHECKING:
    import httpx2
    from mcp import Client

CONNECT_SECONDS = 60
_MAX_REPLY_BYTES = 256 * 2**20
"""Room for the largest value that can be stored, sent both as text and as structured content."""
_HEADER = re.compile(r"[\t -~]*")

_refusals: ContextVar[list[httpx2.Response]] = ContextVar("refusals")


class Server:
    """The arguments of `mcp_tools` that say how to connect. `label` names the server, and holds no secret."""

    def __init__(self, target: Any, headers: Mapping[str, str] | None, options: Mapping[str, Any]) -> None:
        from mcp import StdioServerParameters

        if isinstance(target, list | tuple) and target:
            target = StdioServerParameters(command=str(target[0]), args=[str(each) for each in target[1:]])
        if isinstance(target, StdioServerParameters):
            self.label = target.command
            if headers or options.get("auth"):
                raise GraphError("headers= and auth= need a URL. A command takes secrets in its environment.")
        elif isinstance(target, str) and target.startswith(("http://", "https://")):
            self.label = urlsplit(target).netloc.rpartition("@")[2]
        else:
            raise GraphError(
                "mcp_tools takes an http(s) URL, or a command as a list such as ['python', 'server.py']."
            )
        for name, value in (headers or {}).items():
            # The HTTP library would quote the value, which is often a secret, in its own error.
            if not (isinstance(value, str) and _HEADER.fullmatch(value.strip())):
                raise GraphError(f"The header {name!r} must be one line of ASCII text.")
        self._target = target
        self._headers = {name: value.strip() for name, value in (headers or {}).items()}
        # The SDK would check a result with Python's patterns, and refuse it after the tool has acted.
        self._options = {"validate_tool_results": False, **options}
        self._auth = self._options.pop("auth", None)
        self._options.pop("keep_open_on_network_error", None)
        self.client()  # Refuses an unknown option now.

    def client(self, on_end: Callable[[], None] = lambda: None, **options: Any) -> Client:
        """A client to open with `async with`. `on_end` is called if the server's process ends."""
        from mcp import Client

        transport = self._http() if isinstance(self._target, str) else self._stdio(on_end)
        return Client(transport, **{**self._options, **options})

    async def list_tools(self) -> dict[str, Any]:
        """The SDK's description of every tool, by name. Raises `ConnectionError` unless it gets them all."""
        refused = collect_refusals()
        try:
            async with asyncio.timeout(CONNECT_SECONDS), self.client() as client:
                return await _all_pages(client)
        except Exception as error:
            problem = f"The MCP server {self.label!r} did not list its tools. {cause(error, refused)}"
            raise ConnectionError(problem) from None

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note_refusal(response: httpx2.Response) -> None:
            if response.is_error and response.request.method == "POST":
                _refusals.get([]).append(response)

        http = httpx2.AsyncClient(
            headers=self._headers,
            auth=self._auth,
            timeout=httpx2.Timeout(30, read=None),  # The tool's own `timeout` ends a long call.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            event_hooks={"response": [note_refusal]},
        )
        transport = streamable_http_client(
            self._target,
            http_client=http,
            max_sse_event_size=_MAX_REPLY_BYTES,
            keep_open_on_network_error=True,
        )
        async with http, transport as streams:
            yield streams

    @asynccontextmanager
    async def _stdio(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        import anyio
        from mcp.client.stdio import stdio_client

        # The SDK does not tell when an idle server has died, so its messages pass through here.
        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def forward(messages: Any) -> None:
            with sender:
                try:
                    async for message in messages:
                        await sender.send(message)
                except anyio.BrokenResourceError:
                    return  # The client is closing.
            on_end()

        with sender, receiver:
            async with stdio_client(self._target) as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(forward, read)
                yield receiver, write
                tasks.cancel_scope.cancel()


async def _all_pages(client: Client) -> dict[str, Any]:
    from mcp import MCPError, types

    listed: dict[str, Any] = {}
    cursors: list[str | None] = [None]
    while True:
        # An empty cursor is a cursor like any other. But some servers send one with their last page, and
        # then refuse it, or answer it with their first page.
        try:
            page = await client.list_tools(cursor=cursors[-1])
        except MCPError as error:
            if cursors[-1] == "" and error.code == types.INVALID_PARAMS:
                return listed
            raise
        if cursors[-1] == "" and page.tools and all(each.name in listed for each in page.tools):
            return listed
        listed |= {each.name: each for each in page.tools}
        if page.next_cursor is None or page.next_cursor == cursors[-1] == "":
            return listed
        if page.next_cursor in cursors:
            raise ValueError("Its pages go round in a circle.")
        cursors.append(page.next_cursor)


def collect_refusals() -> list[httpx2.Response]:
    """A list that gets the HTTP errors of this asyncio task's requests. The SDK's errors lack the status."""
    refused: list[httpx2.Response] = []
    _refusals.set(refused)
    return refused


def cause(error: BaseException, refused: list[httpx2.Response]) -> str:
    """Why a request failed, in a few words."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    status = f" (HTTP {refused[-1].status_code})" if refused else ""
    return f"{type(error).__name__}: {error}{status}"
