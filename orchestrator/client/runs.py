"""`Run` and its async twin."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast

from ..execution.records import Records, reading
from ..protocol.records import Status
from ..protocol.summaries import WEBHOOK_GRAPH, RunSummary, summarize
from ..protocol.usage import RunUsage
from ..streams.routines import Routine, at_once, run_async, run_sync, stream_of
from ..streams.stream import Stream
from . import cancelling
from .attempts import AttemptInfo, attempts, run_input, run_options
from .directory import RunFilters, runs
from .failures import failures
from .handle import UNSET, Handle
from .obstacles import obstacles
from .session import off_loop
from .views import Checkpoint, Event, FailedItem, Interrupt

T = TypeVar("T")
Out = TypeVar("Out")


class _Run(Generic[Out]):
    """What `Run` and `AsyncRun` have in common."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def id(self) -> str:
        """The run's id, by which `client.run(id)` finds the run from any process."""
        return self._handle.id

    @property
    def thread(self) -> str | None:
        """The id of the run's thread, or None if the run is not a turn of a thread."""
        return self._handle.thread

    @property
    def records(self) -> Records:
        """What the run's nodes have written to `ctx.records`."""
        session, run_id = self._handle.session, self.id
        read = reading(partial(session.store.values, run_id))
        return Records(False, read, lambda: session.codec(self._handle.plan, run_id), session.spawn)

    def _deliveries(self) -> list[RunSummary]:
        return runs(self._handle.session, RunFilters(graph=WEBHOOK_GRAPH, parent=self.id), None, None)

    def stream(self) -> Stream[Out]:
        """The chunks of the run's result, from the first one, as they are produced.

        A run that was submitted without `stream=True` gives its result as one chunk. If the run fails or
        pauses, the stream raises what `result` would. It raises `StreamRetracted` if a chunk that it has
        already given becomes void.
        """
        return stream_of(self._handle.chunks(), self._handle.session.spawn)

    def events(
        self,
        after: str | None = None,
        *,
        output: bool = False,
        nodes: Collection[str] | None = None,
        kinds: Collection[str] | None = None,
        follow: bool = True,
    ) -> Stream[Event]:
        """The run's events as they happen, from the start or from after the cursor `after`.

        The stream ends once the run is paused or finished and every event has been read. `output` keeps only
        the result's chunks, their retractions, and the events with which the run pauses or ends. `nodes`
        keeps only the events of those paths and of the nodes inside them, and `kinds` only those kinds.
        With `follow=False`, the stream ends after the events that there are now.
        """
        return stream_of(self._handle.events(after, output, nodes, kinds, follow), self._handle.session.spawn)


class Run(_Run[Out]):
    """A handle on one run, which `client.submit` and `client.run` return.

    A method that changes the run returns once a coordinator has accepted the request, and raises if the
    coordinator refuses it. Its `by` says who makes the request, and goes into the run's events.
    """

    def status(self) -> Status:
        """The run's current status."""
        return self._handle.status()

    def summary(self) -> RunSummary:
        """The run's status, with its graph, tenant, times, error and what it waits for."""
        return summarize(self._handle.record())

    def result(self, timeout: float | None = None) -> Out:
        """Wait for the run's result.

        Raises the run's error if the run fails or is cancelled, and `Interrupted` if it pauses. After
        `timeout` seconds it raises `TimeoutError`, and the run goes on.
        """
        return cast(Out, run_sync(self._handle.result(timeout)))

    def options(self) -> dict[str, Any]:
        """The `options` that the run was submitted with."""
        return run_options(self._handle)

    def input(self) -> Any:
        """The input as it was submitted, with its secrets masked.

        Raises `RunConflict` for a fork, and for a run that was fed a stream.
        """
        return run_input(self._handle)

    def attempts(
        self,
        node: str | None = None,
        failed: bool = False,
        *,
        after: int | None = None,
        limit: int | None = 100,
    ) -> list[AttemptInfo]:
        """The attempts that workers have begun, oldest first, each with its input, output and error.

        `node` keeps only those of that path and of the nodes inside it, and `failed` only those that failed
        or were lost. A `limit` of None lists all. For the next page, pass the last one's `id` as `after`.
        """
        return attempts(self._handle, node, failed, after, limit)

    def obstacles(self) -> list[str]:
        """What the run waits for, such as a worker or a limit, besides interrupts and `summary().waiting`."""
        return obstacles(self._handle)

    def state(self, step: int | None = None) -> Any:
        """The latest committed state, or the state after a step of `history`. None if there is none."""
        return self._handle.state(step)

    def usage(self) -> RunUsage:
        """What the run's model calls have used so far, in every node and attempt, with their cost."""
        return self._handle.usage()

    def history(self, *, offset: int = 0, limit: int | None = None) -> list[Checkpoint]:
        """The finished steps of the run's top graph, oldest first. `offset` is how many to skip."""
        return self._handle.history(offset, limit)

    def failures(self, *, limit: int | None = 100, after: int | None = None) -> list[FailedItem]:
        """The items whose failures the run has collected, oldest first, each with its error and traceback.

        A `limit` of None lists them all. For the next page, pass the last one's `number` as `after`.
        """
        return failures(self._handle, limit, after)

    def interrupts(self) -> list[Interrupt]:
        """The run's open interrupts."""
        return self._handle.interrupts()

    def resume(
        self,
        value: Any = UNSET,
        *,
        answers: Mapping[str, Any] | None = None,
        state: Any = UNSET,
        by: str | None = None,
    ) -> Self:
        """Answer interrupts, or go on after a pause, optionally with another state.

        `value` answers the one interrupt that this handle last saw or, if it has seen none, the one that is
        open. `answers` gives several answers, each under the id of its interrupt. `by` says who answered,
        and goes into the `interrupt_answered` event along with the answer.
        """
        run_sync(self._handle.resume(value, answers, state, by))
        return self

    def unpause(self, *, state: Any = UNSET, by: str | None = None) -> Self:
        """Go on after a breakpoint or `pause()`. Unlike `resume()`, it never answers a question with None.

        Raises `UnknownInterrupt` if only questions hold the run up.
        """
        run_sync(self._handle.unpause(state, by))
        return self

    def signal(self, name: str, value: Any = None, *, id: str | None = None, by: str | None = None) -> Self:
        """Send `value` to one `ctx.receive(name)`. The run keeps the signal until a node makes that call.

        A signal with the name and `id` of an earlier one is ignored, even once the run is over. `by` says who
        sent it, for the `signal_sent` event. Raises `AlreadyFinished` if the run is over, `LimitExceeded` if
        it keeps 1,000 signals already, and `InvalidInput` if a node is waiting for another type.
        """
        run_sync(self._handle.signal(name, value, id, by))
        return self

    def deliveries(self) -> list[RunSummary]:
        """The runs that post this run's endings to its `webhook`, newest first."""
        return self._deliveries()

    def pause(self, seconds: float | None = None, *, by: str | None = None) -> Self:
        """Suspend the run, so that it starts no more tasks until `resume()`.

        Running tasks finish. With `seconds`, those that take longer are stopped, and run again later.
        """
        run_sync(self._handle.pause(seconds, by))
        return self

    def cancel(self, *, by: str | None = None) -> Self:
        """End the run and stop its tasks. Raises `AlreadyFinished` if it has succeeded or failed."""
        run_sync(cancelling.cancel(self._handle, by))
        return self

    def retry(self, *, by: str | None = None) -> Self:
        """Go on with a failed or cancelled run. Tasks that finished do not run again."""
        run_sync(self._handle.retry(by))
        return self

    def fork(
        self,
        step: int | None = None,
        state: Any = UNSET,
        *,
        run_id: str | None = None,
        failed: bool = False,
        by: str | None = None,
    ) -> Run[Out]:
        """Start a new, independent run from after a step of `history`, optionally with another state.

        With `failed` in place of a step, it starts before the first `Each` that collected a failure, and
        reuses the results of the items that succeeded. That raises `RunConflict` unless this run has ended
        and has a failed item.
        """
        return cast(Run[Out], run_sync(self._handle.fork(step, state, run_id, failed, by)))

    def delete(self, *, force: bool = False) -> None:
        """Remove a finished run. Its thread keeps its state.

        With `force`, a run that is not finished is cancelled and removed at once, and no handler is told.
        """
        cancelling.delete(self._handle.session, self.id, force)


class AsyncRun(_Run[Out]):
    """A `Run` for an event loop. Await its methods, and read `stream` and `events` with `async for`."""

    def __await__(self) -> Generator[Any, None, Self]:
        """Check that the run exists."""
        yield from off_loop(self._handle.session, self._handle.record).__await__()
        return self

    async def _finish(self, routine: Routine[T]) -> T:
        return await run_async(routine, self._handle.session.spawn)

    async def status(self) -> Status:
        """The run's current status."""
        return await self._finish(at_once(self._handle.status))

    async def summary(self) -> RunSummary:
        """The run's status, with its graph, tenant, times, error and what it waits for."""
        return summarize(await self._finish(at_once(self._handle.record)))

    async def result(self, timeout: float | None = None) -> Out:
        """Wait for the run's result. It raises the same errors as `Run.result`."""
        return cast(Out, await self._finish(self._handle.result(timeout)))

    async def options(self) -> dict[str, Any]:
        """The `options` that the run was submitted with."""
        return await self._finish(at_once(lambda: run_options(self._handle)))

    async def input(self) -> Any:
        """The input as it was submitted. See `Run.input`."""
        return await self._finish(at_once(lambda: run_input(self._handle)))

    async def attempts(
        self,
        node: str | None = None,
        failed: bool = False,
        *,
        after: int | None = None,
        limit: int | None = 100,
    ) -> list[AttemptInfo]:
        """The attempts that workers have begun, oldest first. See `Run.attempts`."""
        return await off_loop(
            self._handle.session, lambda: attempts(self._handle, node, failed, after, limit), long=True
        )

    async def obstacles(self) -> list[str]:
        """What the run waits for, such as a worker or a limit. See `Run.obstacles`."""
        return await off_loop(self._handle.session, lambda: obstacles(self._handle), long=True)

    async def state(self, step: int | None = None) -> Any:
        """The latest committed state, or the state after a step of `history`. None if there is none."""
        return await self._finish(at_once(lambda: self._handle.state(step)))

    async def usage(self) -> RunUsage:
        """What the run's model calls have used so far, in every node and attempt, with their cost."""
        return await self._finish(at_once(self._handle.usage))

    async def history(self, *, offset: int = 0, limit: int | None = None) -> list[Checkpoint]:
        """The finished steps of the run's top graph, oldest first. `offset` is how many to skip."""
        return await self._finish(at_once(lambda: self._handle.history(offset, limit)))

    async def failures(self, *, limit: int | None = 100, after: int | None = None) -> list[FailedItem]:
        """The items whose failures the run has collected, oldest first. See `Run.failures`."""
        return await self._finish(at_once(lambda: failures(self._handle, limit, after)))

    async def interrupts(self) -> list[Interrupt]:
        """The run's open interrupts."""
        return await self._finish(at_once(self._handle.interrupts))

    async def resume(
        self,
        value: Any = UNSET,
        *,
        answers: Mapping[str, Any] | None = None,
        state: Any = UNSET,
        by: str | None = None,
    ) -> Self:
        """Answer interrupts, or go on after a pause. The arguments are those of `Run.resume`."""
        await self._finish(self._handle.resume(value, answers, state, by))
        return self

    async def unpause(self, *, state: Any = UNSET, by: str | None = None) -> Self:
        """Go on after a breakpoint or `pause()`, and answer no question. See `Run.unpause`."""
        await self._finish(self._handle.unpause(state, by))
        return self

    async def signal(
        self, name: str, value: Any = None, *, id: str | None = None, by: str | None = None
    ) -> Self:
        """Send `value` to one `ctx.receive(name)`. See `Run.signal`."""
        await self._finish(self._handle.signal(name, value, id, by))
        return self

    async def deliveries(self) -> list[RunSummary]:
        """The runs that post this run's endings to its `webhook`, newest first."""
        return await self._finish(at_once(self._deliveries))

    async def pause(self, seconds: float | None = None, *, by: str | None = None) -> Self:
        """Suspend the run, so that it starts no more tasks until `resume()`. See `Run.pause`."""
        await self._finish(self._handle.pause(seconds, by))
        return self

    async def cancel(self, *, by: str | None = None) -> Self:
        """End the run and stop its tasks. Raises `AlreadyFinished` if it has succeeded or failed."""
        await self._finish(cancelling.cancel(self._handle, by))
        return self

    async def retry(self, *, by: str | None = None) -> Self:
        """Go on with a failed or cancelled run. Tasks that finished do not run again."""
        await self._finish(self._handle.retry(by))
        return self

    async def fork(
        self,
        step: int | None = None,
        state: Any = UNSET,
        *,
        run_id: str | None = None,
        failed: bool = False,
        by: str | None = None,
    ) -> AsyncRun[Out]:
        """Start a new, independent run from after a step, or for the failed items. See `Run.fork`."""
        return cast(AsyncRun[Out], await self._finish(self._handle.fork(step, state, run_id, failed, by)))

    async def delete(self, *, force: bool = False) -> None:
        """Remove a finished run or, with `force`, any run. See `Run.delete`."""
        await self._finish(at_once(lambda: cancelling.delete(self._handle.session, self.id, force)))
