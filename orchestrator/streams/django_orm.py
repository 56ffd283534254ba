"""Closes the database connections that Django opens for users' code. Django is never imported here.

Django keeps a connection for each thread, and relies on the end of a request to close it. Without that, a
connection that has broken stays broken, and one run's session settings reach the next.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..logs import log

T = TypeVar("T")


def close_connections() -> None:
    """Close this thread's connections. Django opens another at the next query."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    # Until the first query `settings` is not loaded, and loading it raises if Django is not configured.
    if connections is None or "settings" not in vars(connections):
        return
    for connection in connections.all(initialized_only=True):
        try:
            connection.close()
        except Exception as error:
            log.warning("database connection raised as it closed", error=type(error).__name__)


async def with_own_connections(start: Callable[[], Awaitable[T]]) -> T:
    """Await `start()` as Django serves an async request: its queries get a thread, which ends with it."""
    asgiref = sys.modules.get("asgiref.sync")
    if "django.db" not in sys.modules or asgiref is None or not hasattr(asgiref, "sync_to_async"):
        return await start()
    async with asgiref.ThreadSensitiveContext() as scope:
        try:
            return await start()
        finally:
            # The scope has no thread if nothing was queried, or if it is inside a request, which has its own.
            if scope in asgiref.SyncToAsync.context_to_thread_executor:
                await asgiref.sync_to_async(close_connections)()
