"""The tools of an MCP server, through the official SDK."""

from __future__ import annotations

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from orchestrator import Context, GraphError, Limit, Retry, resource

from .blocks import Media, Text, ToolResult
from .errors import ToolError
from .extras import require
from .tools import Tool

if TYPE_CHECKING:
    from mcp import Client

CONNECT_SECONDS = 60


def mcp_tools(
    server: Any,
    *,
    only: Sequence[str] | None = None,
    prefix: str = "",
    queue: str | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    limits: Sequence[Limit] = (),
    **client_options: Any,
) -> list[Tool]:
    """Connect to an MCP server at once, and return its tools.

    `server` is a URL, a command as a list, or `StdioServerParameters`. `only` names the tools to return, by
    default all, and `prefix` is put before each name. `queue`, `retry`, `timeout` and `limits` apply to the
    task of each call, as in `tool`. Other keywords, such as `auth`, go to `mcp.Client`.

    Each worker process connects at its first call, and again after the connection has broken. Raises
    `GraphError` if the server does not list its tools, or lacks one of `only`.
    """
    require("mcp", "mcp_tools")
    from mcp import Client, StdioServerParameters

    if isinstance(server, list | tuple) and server:
        server = StdioServerParameters(command=str(server[0]), args=[str(each) for each in server[1:]])
    if isinstance(server, StdioServerParameters):
        label = server.command
    elif isinstance(server, str) and server.startswith(("http://", "https://")):
        label = urlsplit(server).netloc.rpartition("@")[2]
    else:
        raise GraphError(
            "mcp_tools takes an http(s) URL, or a command as a list such as ['python', 'server.py']."
        )
    connect = partial(Client, server, **client_options)
    with ThreadPoolExecutor(1) as pool:  # The caller's thread may be running an event loop.
        try:
            listed = pool.submit(asyncio.run, _list_tools(connect)).result()
        except Exception as error:
            raise GraphError(f"The MCP server {label!r} did not list its tools. {_cause(error)}") from None
    if missing := [name for name in only or () if name not in listed]:
        raise GraphError(f"The MCP server {label!r} has no tool {missing[0]!r}. It has: {', '.join(listed)}.")

    @resource
    async def mcp_connection() -> AsyncIterator[_Connection]:
        connection = _Connection(connect, label)
        try:
            yield connection
        finally:
            await connection.close()

    async def call(name: str, ctx: Context, arguments: dict[str, Any]) -> ToolResult:
        connection = await ctx.aresource(mcp_connection)
        return await connection.call(name, arguments)

    return [
        Tool(
            _safe_name(prefix + name),
            listed[name].description or "",
            listed[name].input_schema,
            partial(call, name),
            validate=partial(_validate, name, listed[name].input_schema),
            queue=queue,
            retry=retry,
            timeout=timeout,
            limits=limits,
        )
        for name in (listed if only is None else only)
    ]


class _Connection:
    """An MCP client that the tool calls of one process share.

    The SDK requires that the asyncio task that opens a client also closes it, so `_hold` does both.
    """

    def __init__(self, connect: Callable[[], Client], label: str) -> None:
        self._connect, self._label = connect, label
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Client]
        self._release = asyncio.Event()

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        if self._holder is None or self._holder.done() or self._release.is_set():
            self._opened, self._release = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holder = asyncio.create_task(self._hold(self._opened, self._release, self._holder))
        release = self._release
        client = await asyncio.shield(self._opened)
        try:
            answer = await client.call_tool(name, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            release.set()
            raise ConnectionError(
                f"The connection to the MCP server {self._label!r} broke: {error}"
            ) from None
        result = ToolResult(content=[_part(each) for each in answer.content])
        for part in result.content[:-1]:
            if isinstance(part, Text):
                part.text += "\n"
        if not result.content and answer.structured_content is not None:
            result.content = [Text(text=json.dumps(answer.structured_content, ensure_ascii=False))]
        if answer.is_error:
            raise ToolError(result.text or f"The tool {name!r} failed.")
        return result

    async def close(self) -> None:
        self._release.set()
        if self._holder:
            await asyncio.wait([self._holder])

    async def _hold(
        self, opened: asyncio.Future[Client], release: asyncio.Event, previous: asyncio.Task[None] | None
    ) -> None:
        try:
            if previous:
                await asyncio.wait([previous])
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, self._connect() as client:
                deadline.reschedule(None)
                opened.set_result(client)
                await release.wait()
        except Exception as error:
            # Once the client is open, the SDK gives each call in flight an error of its own.
            if not opened.done():
                problem = f"The MCP server {self._label!r} cannot be reached. {_cause(error)}"
                opened.set_exception(ConnectionError(problem))


async def _list_tools(connect: Callable[[], Client]) -> dict[str, Any]:
    listed: dict[str, Any] = {}
    async with asyncio.timeout(CONNECT_SECONDS), connect() as client:
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            listed |= {each.name: each for each in page.tools}
            if not (cursor := page.next_cursor):
                return listed


def _validate(name: str, schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    from jsonschema.validators import validator_for
    from referencing import Registry

    # With a registry of its own, the validator never fetches a URL that the schema refers to.
    errors = validator_for(schema)(schema, registry=Registry()).iter_errors(arguments)
    if problems := [f"{error.json_path}: {error.message:.200}" for error in errors]:
        raise ToolError(f"Invalid arguments for {name!r}. {'; '.join(problems[:10])}")
    return {"arguments": arguments}


def _part(content: Any) -> Text | Media:
    if content.type == "text":
        return Text(text=content.text)
    if content.type in ("image", "audio"):
        return Media(kind=content.type, data=content.data, mime_type=content.mime_type)
    if content.type != "resource":
        return Text(text=content.model_dump_json(by_alias=True, exclude_none=True))
    held = content.resource
    if hasattr(held, "text"):
        return Text(text=held.text)
    media = Media.from_bytes(
        b"", held.mime_type or "application/octet-stream", str(held.uri).rpartition("/")[2]
    )
    return media.model_copy(update={"data": held.blob})


def _safe_name(name: str) -> str:
    """A tool name that models accept. MCP allows other characters, and longer names."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return safe if len(safe) <= 64 else f"{safe[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
