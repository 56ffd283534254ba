"""`Thread` and its async twin."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..execution.records import Records
from ..protocol.summaries import RunSummary
from ..streams.routines import run_async, run_sync
from . import pruning
from .directory import ThreadHandle
from .session import off_loop


class _Thread:
    """What `Thread` and `AsyncThread` have in common."""

    def __init__(self, handle: ThreadHandle) -> None:
        self._handle = handle
        self.id = handle.id
        """The thread's id."""
        self.graph = handle.graph
        """The name of the thread's graph."""
        self.tenant = handle.tenant
        """The thread's tenant, or None."""

    @property
    def records(self) -> Records:
        """What the thread's turns have written to `ctx.thread_records`."""
        return self._handle.records()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r} of {self.graph}>"


class Thread(_Thread):
    """The runs of one graph that share a state, as the turns of a chat do."""

    def state(self) -> Any:
        """The latest committed state, or None if the thread has none yet."""
        return self._handle.state()

    def update(self, changes: Any, *, replace: bool = False, by: str | None = None) -> Any:
        """Change the state in a turn of its own, in which no node runs, and return the new state.

        The fields that `changes` sets replace those of the state, except that lists are extended. With
        `replace`, `changes` is the whole new state.
        """
        return run_sync(self._handle.update(changes, replace, by))

    def runs(self, limit: int | None = 100) -> list[RunSummary]:
        """The thread's turns that have not expired, newest first."""
        return self._handle.runs(limit)

    def forks(self, limit: int | None = 100, *, before: str | None = None) -> list[RunSummary]:
        """The forks of the thread's turns, and their forks, newest first. Each has a copy of the state."""
        return self._handle.forks(limit, before)

    def prune(self, keep: int = 0) -> int:
        """Free the versions of the state that neither the current one nor the latest `keep` turns need.

        Returns how many were freed. Like `update`, it takes a turn of its own. The earlier turns keep their
        events and usage, and raise `ThreadPruned` when their state is needed.
        """
        return run_sync(pruning.prune(self._handle, keep))

    def own(self, keys: Collection[str]) -> None:
        """Have `delete` remove these keys of the tenant's memory too. Each call replaces the list."""
        self._handle.own(keys)

    def delete(self, *, forks: bool = False) -> None:
        """Remove the thread, its state and its turns. Raises `ThreadBusy` while a turn holds it.

        With `forks`, its forks are removed too, even those that are unfinished.
        """
        self._handle.delete(forks)


class AsyncThread(_Thread):
    """A `Thread` for an event loop."""

    async def state(self) -> Any:
        """The latest committed state, or None if the thread has none yet."""
        return await off_loop(self._handle.session, self._handle.state)

    async def update(self, changes: Any, *, replace: bool = False, by: str | None = None) -> Any:
        """Change the state in a turn of its own, and return the new state. See `Thread.update`."""
        return await run_async(self._handle.update(changes, replace, by), self._handle.session.spawn)

    async def runs(self, limit: int | None = 100) -> list[RunSummary]:
        """The thread's turns that have not expired, newest first."""
        return await off_loop(self._handle.session, lambda: self._handle.runs(limit))

    async def forks(self, limit: int | None = 100, *, before: str | None = None) -> list[RunSummary]:
        """The forks of the thread's turns, and their forks, newest first."""
        return await off_loop(self._handle.session, lambda: self._handle.forks(limit, before))

    async def prune(self, keep: int = 0) -> int:
        """Free the old versions of the state, and return how many. See `Thread.prune`."""
        return await run_async(pruning.prune(self._handle, keep), self._handle.session.spawn)

    async def own(self, keys: Collection[str]) -> None:
        """Have `delete` remove these keys of the tenant's memory too. See `Thread.own`."""
        await off_loop(self._handle.session, lambda: self._handle.own(keys))

    async def delete(self, *, forks: bool = False) -> None:
        """Remove the thread, its state and its turns, and perhaps its forks. See `Thread.delete`."""
        await off_loop(self._handle.session, lambda: self._handle.delete(forks), long=True)
