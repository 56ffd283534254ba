"""`mcp_tools`: a `Tool` for each tool of an MCP server."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from orchestrator import Context, GraphError, Limit, MissingPart, Retry, resource

from ..blocks import ToolResult
from ..errors import ToolError
from ..extras import require
from ..tools import Tool
from ..unlisted import UnlistedTools
from .connection import Connection
from .elicitation import with_interrupts
from .results import to_result
from .schemas import mistakes
from .server import Server


def mcp_tools(
    server: Any,
    *,
    only: Sequence[str] | None = None,
    prefix: str = "",
    headers: Mapping[str, str] | None = None,
    elicitation: bool = False,
    queue: str | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    limits: Sequence[Limit] = (),
    **client_options: Any,
) -> list[Tool]:
    """Connect to an MCP server at once, and return its tools.

    `server` is a URL, a command as a list, or `StdioServerParameters`. `only` names the tools to return, by
    default all, and `prefix` is put before each name. `headers` go with every HTTP request. With
    `elicitation`, a question from the server becomes an interrupt, and the answer starts the call again.
    `queue`, `retry`, `timeout` and `limits` apply to the task of each call, as in `tool`. Other keywords,
    such as `auth`, go to the SDK.

    Raises `GraphError` if the server lacks one of `only`, or does not list its tools. In the latter case a
    coordinator or a worker starts all the same, and the graphs that have these tools wait for the server.
    """
    require("mcp", "mcp_tools")
    require("mcp", "mcp_tools", package="regress")
    target = Server(server, headers, client_options)
    try:
        listed = _list(target)
    except ConnectionError as error:
        part = MissingPart(str(error), ready=partial(_answers, target))
        marker = Tool(f"unlisted_{id(part)}", "", {"type": "object"}, dict, queue=queue, then=part)
        return UnlistedTools(marker, None if only is None else [_safe_name(prefix + name) for name in only])
    if missing := [name for name in only or () if name not in listed]:
        raise GraphError(
            f"The MCP server {target.label!r} has no tool {missing[0]!r}. It has: {', '.join(listed)}."
        )

    @resource
    async def mcp_connection() -> AsyncIterator[Connection]:
        connection = Connection(target, elicitation)
        try:
            yield connection
        finally:
            await connection.close()

    async def call(name: str, ctx: Context, arguments: dict[str, Any]) -> ToolResult:
        shown = _safe_name(prefix + name)

        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.emit({"tool": shown, "progress": progress, "total": total, "message": message})

        connection = await ctx.aresource(mcp_connection)
        send = partial(connection.call, lambda client: client.call_tool(name, arguments, None, report))
        answer = await (with_interrupts(send, shown, ctx) if elicitation else send())
        result = to_result(answer)
        if answer.is_error:
            raise ToolError(result.text or f"The tool {name!r} failed.")
        return result

    return [
        Tool(
            _safe_name(prefix + name),
            listed[name].description or "",
            {"properties": {}, **listed[name].input_schema},  # OpenAI refuses an object without them.
            partial(call, name),
            validate=partial(_validate, name, listed[name].input_schema),
            queue=queue,
            retry=retry,
            timeout=timeout,
            limits=limits,
            annotations=_annotations(listed[name]),
        )
        for name in (listed if only is None else only)
    ]


def _list(server: Server) -> dict[str, Any]:
    """The server's tools by name, but for those that run only as MCP tasks, which no call of ours starts."""
    with ThreadPoolExecutor(1) as pool:  # The caller's thread may be running an event loop.
        listed = pool.submit(asyncio.run, server.list_tools()).result()
    return {
        name: tool
        for name, tool in listed.items()
        if not (tool.execution and tool.execution.task_support == "required")
    }


def _answers(server: Server) -> bool:
    try:
        _list(server)
    except ConnectionError:
        return False
    return True


def _annotations(tool: Any) -> dict[str, Any]:
    """The tool's hints, with the protocol's defaults for those that the server left out."""
    given = tool.annotations.model_dump(by_alias=True, exclude_none=True) if tool.annotations else {}
    read_only = given.get("readOnlyHint", False)
    defaults = {"destructiveHint": not read_only, "idempotentHint": False, "openWorldHint": True}
    return {"readOnlyHint": read_only, **defaults, **given}


def _validate(name: str, schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    if found := mistakes(schema, arguments):
        raise ToolError(f"Invalid arguments for {name!r}. {found}")
    return {"arguments": arguments}


def _safe_name(name: str) -> str:
    """A tool name that models accept. MCP allows other characters, and longer names."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return safe if len(safe) <= 64 else f"{safe[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
