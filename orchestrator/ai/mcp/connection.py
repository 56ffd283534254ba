"""A process's sessions with one MCP server, which are replaced when they break."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from .server import CONNECT_SECONDS, Server, cause, collect_refusals

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult, ElicitResult

Ask = Callable[[Any], Awaitable["ElicitResult"]]
"""Answers the question of an elicitation request."""
Request = Callable[["Client"], Awaitable["CallToolResult"]]

_MAX_IDLE_SESSIONS = 4


class _NotDelivered(ConnectionError):
    """The request did not reach the tool, so it is safe to send it again."""


class _Session:
    """One open client. The SDK requires that the asyncio task that opens a client also closes it."""

    def __init__(self, server: Server, elicitation: bool) -> None:
        self.opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.calls = 0
        """How many calls are using the session."""
        self.retired = False
        """Whether the session takes no more calls. It closes when the last one has ended."""
        self.ask: Ask | None = None
        self._closing = asyncio.Event()
        self.task = asyncio.create_task(self._hold(server, elicitation), context=contextvars.Context())

    def retire(self) -> None:
        self.retired = True
        if not self.calls:
            self.close()

    def close(self) -> None:
        self._closing.set()
        if not self.opened.done():
            self.task.cancel()

    async def _hold(self, server: Server, elicitation: bool) -> None:
        refused = collect_refusals()
        try:
            client = server.client(self.retire, **self._elicitation_options() if elicitation else {})
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, client:
                deadline.reschedule(None)
                self.opened.set_result(client)
                await self._closing.wait()
        except Exception as error:
            # Once the client is open, the SDK gives each call in flight an error of its own.
            if not self.opened.done():
                problem = f"The MCP server {server.label!r} cannot be reached. {cause(error, refused)}"
                self.opened.set_exception(ConnectionError(problem))
        finally:
            self.retired = True
            self.opened.cancel()

    def _elicitation_options(self) -> dict[str, Any]:
        from mcp import types

        async def answer(_context: Any, question: Any) -> ElicitResult:
            return await self.ask(question) if self.ask else types.ElicitResult(action="cancel")

        forms_only = types.ElicitationCapability()
        return {"elicitation_callback": answer, "elicitation_capabilities": forms_only}


class Connection:
    """Sends a process's calls to `server`.

    Calls share one session. With `elicitation`, each call has a session to itself while it runs, since a
    server's question does not say which call it is about.
    """

    def __init__(self, server: Server, elicitation: bool) -> None:
        self._server, self._elicitation = server, elicitation
        self._sessions: set[_Session] = set()

    async def call(self, request: Request, ask: Ask | None = None) -> CallToolResult:
        """Send `request`. Raises `ConnectionError` for a failure that may pass."""
        try:
            return await self._send(request, ask)
        except _NotDelivered:  # The server has restarted since the session was opened.
            pass
        try:
            return await self._send(request, ask)
        except _NotDelivered as error:
            raise ConnectionError(*error.args) from None

    async def close(self) -> None:
        for session in self._sessions:
            session.close()
        if self._sessions:
            await asyncio.wait([session.task for session in self._sessions])

    async def _send(self, request: Request, ask: Ask | None) -> CallToolResult:
        from mcp import MCPError

        session = self._free_session()
        session.calls, session.ask = session.calls + 1, ask
        refused = collect_refusals()
        try:
            return await request(await asyncio.shield(session.opened))
        except MCPError as error:
            if (failure := self._transport_failure(error, refused)) is None:
                raise
            session.retire()
            raise failure from None
        except asyncio.CancelledError:
            if self._elicitation:  # A late question about this call must not reach the next one.
                session.retire()
            raise
        finally:
            session.calls, session.ask = session.calls - 1, None
            if session.retired or len(self._idle()) > _MAX_IDLE_SESSIONS:
                session.retire()

    def _idle(self) -> list[_Session]:
        return [each for each in self._sessions if not each.retired and not each.calls]

    def _free_session(self) -> _Session:
        usable = self._idle() if self._elicitation else [each for each in self._sessions if not each.retired]
        if usable:
            return usable[0]
        self._sessions.add(session := _Session(self._server, self._elicitation))
        session.task.add_done_callback(lambda _: self._sessions.discard(session))
        return session

    def _transport_failure(self, error: Exception, refused: list[Any]) -> OSError | None:
        """What to raise if the connection failed, or None if `error` is the server's verdict on the call."""
        import httpx2
        from mcp.shared.exceptions import ConnectionClosedError

        label, why = self._server.label, cause(error, refused)
        broken = f"The connection to the MCP server {label!r} broke. {why}"
        if isinstance(error, ConnectionClosedError):
            unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            return _NotDelivered(broken) if unsent else ConnectionError(broken)
        if not refused:
            return None
        status = refused[-1].status_code
        # The protocol says 404 for a session that the server has lost. Many servers say 400.
        if status in (400, 404) and "mcp-session-id" in refused[-1].request.headers:
            return _NotDelivered(broken)
        if status in (401, 403):
            return PermissionError(f"The MCP server {label!r} refused the credentials. {why}")
        if status in (408, 429) or status >= 500:
            return ConnectionError(f"The MCP server {label!r} is unavailable. {why}")
        return None
