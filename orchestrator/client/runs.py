"""`Run` and `Thread`, and their async twins."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Mapping
from typing import Any, Generic, Self, TypeVar, cast

from ..protocol.messages import Request
from ..protocol.records import Status
from ..streams.routines import Routine, at_once, run_async, run_sync, stream_of
from ..streams.stream import Stream
from .directory import ThreadHandle
from .handle import UNSET, Handle, summarize
from .session import Session
from .views import Checkpoint, Event, Interrupt, RunSummary

T = TypeVar("T")
Out = TypeVar("Out")


class _Run(Generic[Out]):
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def id(self) -> str:
        return self._handle.id

    @property
    def thread(self) -> str | None:
        return self._handle.thread

    def stream(self) -> Stream[Out]:
        """The result's chunks from the start, live. It ends by raising whatever `result` would.

        A run that was submitted without `stream=True` gives its result as one chunk. Raises
        `StreamRetracted` if a chunk that it has given turns out to be void.
        """
        return stream_of(self._handle.chunks(), self._handle.session.spawn)

    def events(
        self,
        after: str | None = None,
        *,
        output: bool = False,
        nodes: Collection[str] | None = None,
        kinds: Collection[str] | None = None,
    ) -> Stream[Event]:
        """The events after a cursor, live, until the run is paused or over and there are no more.

        `output` keeps the result's chunks, their retractions, and the events on which the run comes to
        rest. `nodes` keeps those paths and all that is inside them.
        """
        return stream_of(self._handle.events(after, output, nodes, kinds), self._handle.session.spawn)


class Run(_Run[Out]):
    """A handle on one run. Requests return once a coordinator has accepted or refused them."""

    def status(self) -> Status:
        return self._handle.status()

    def summary(self) -> RunSummary:
        return summarize(self._handle.record())

    def result(self, timeout: float | None = None) -> Out:
        """Wait for the result. Raises the run's error, `Interrupted` if it pauses, or `TimeoutError`."""
        return cast(Out, run_sync(self._handle.result(timeout)))

    def state(self, step: int | None = None) -> Any:
        """The latest committed state, or the state after a step of `history`. None if there is none."""
        return self._handle.state(step)

    def history(self) -> list[Checkpoint]:
        return self._handle.history()

    def interrupts(self) -> list[Interrupt]:
        return self._handle.interrupts()

    def resume(
        self, value: Any = UNSET, *, answers: Mapping[str, Any] | None = None, state: Any = UNSET
    ) -> Self:
        """Answer interrupts, or go on after a pause, optionally with another state.

        `value` answers the one question that this handle last saw, or else the one that is open.
        """
        run_sync(self._handle.resume(value, answers, state))
        return self

    def pause(self, seconds: float | None = None) -> Self:
        """Start no more tasks. Running ones run_sync, or after `seconds` are stopped, to run again later."""
        run_sync(self._handle.pause(seconds))
        return self

    def cancel(self) -> Self:
        run_sync(self._handle.request(Request("cancel")))
        return self

    def retry(self) -> Self:
        """Go on with a failed or cancelled run. Tasks that finished do not run again."""
        run_sync(self._handle.request(Request("retry")))
        return self

    def fork(self, step: int, state: Any = UNSET, *, run_id: str | None = None) -> Run[Out]:
        """Start a new, independent run from after a step of `history`, optionally with another state."""
        return cast(Run[Out], run_sync(self._handle.fork(step, state, run_id)))

    def delete(self) -> None:
        """Remove a finished run. Its thread keeps its state."""
        self._handle.delete()


async def off_loop(session: Session, call: Callable[[], T]) -> T:
    return await run_async(at_once(call), session.spawn)


class AsyncRun(_Run[Out]):
    """`Run` for an event loop. Read `stream` and `events` with `async for`."""

    def __await__(self) -> Generator[Any, None, Self]:
        """Check that the run exists."""
        yield from off_loop(self._handle.session, self._handle.record).__await__()
        return self

    async def _finish(self, routine: Routine[T]) -> T:
        return await run_async(routine, self._handle.session.spawn)

    async def status(self) -> Status:
        return await self._finish(at_once(self._handle.status))

    async def summary(self) -> RunSummary:
        return summarize(await self._finish(at_once(self._handle.record)))

    async def result(self, timeout: float | None = None) -> Out:
        return cast(Out, await self._finish(self._handle.result(timeout)))

    async def state(self, step: int | None = None) -> Any:
        return await self._finish(at_once(lambda: self._handle.state(step)))

    async def history(self) -> list[Checkpoint]:
        return await self._finish(at_once(self._handle.history))

    async def interrupts(self) -> list[Interrupt]:
        return await self._finish(at_once(self._handle.interrupts))

    async def resume(
        self, value: Any = UNSET, *, answers: Mapping[str, Any] | None = None, state: Any = UNSET
    ) -> Self:
        await self._finish(self._handle.resume(value, answers, state))
        return self

    async def pause(self, seconds: float | None = None) -> Self:
        await self._finish(self._handle.pause(seconds))
        return self

    async def cancel(self) -> Self:
        await self._finish(self._handle.request(Request("cancel")))
        return self

    async def retry(self) -> Self:
        await self._finish(self._handle.request(Request("retry")))
        return self

    async def fork(self, step: int, state: Any = UNSET, *, run_id: str | None = None) -> AsyncRun[Out]:
        return cast(AsyncRun[Out], await self._finish(self._handle.fork(step, state, run_id)))

    async def delete(self) -> None:
        await self._finish(at_once(self._handle.delete))


class _Thread:
    def __init__(self, handle: ThreadHandle) -> None:
        self._handle = handle
        self.id, self.graph = handle.id, handle.graph

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r} of {self.graph}>"


class Thread(_Thread):
    """The runs of one graph that share a state, as the turns of a chat do."""

    def state(self) -> Any:
        """The latest committed state, or None if the thread has none yet."""
        return self._handle.state()

    def update(self, changes: Any, *, replace: bool = False) -> Any:
        """Change the state in a turn of its own, and give the new state.

        The fields that are set replace the thread's, and lists are extended. `replace` takes a whole state.
        """
        return run_sync(self._handle.update(changes, replace))

    def runs(self, limit: int | None = 100) -> list[RunSummary]:
        """Its turns that have not expired, newest first."""
        return self._handle.runs(limit)

    def delete(self) -> None:
        """Remove the thread, its state and its turns. Raises `ThreadBusy` while a turn holds it."""
        self._handle.delete()


class AsyncThread(_Thread):
    """`Thread` for an event loop."""

    async def state(self) -> Any:
        return await off_loop(self._handle.session, self._handle.state)

    async def update(self, changes: Any, *, replace: bool = False) -> Any:
        return await run_async(self._handle.update(changes, replace), self._handle.session.spawn)

    async def runs(self, limit: int | None = 100) -> list[RunSummary]:
        return await off_loop(self._handle.session, lambda: self._handle.runs(limit))

    async def delete(self) -> None:
        await off_loop(self._handle.session, self._handle.delete)
