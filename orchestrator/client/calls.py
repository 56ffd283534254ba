"""The call forms of a graph: each is one run, from its submission to its result or its last chunk."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import AsyncIterable, Callable, Iterable
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ..engine.driver import Driver
from ..errors import InvalidInput
from ..execution.resources import Resources
from ..execution.runner import TaskRunner
from ..execution.runtime import Runtime
from ..graph.plan import Plan
from ..graph.runnable import CallOptions, In, Out, Runnable
from ..store.memory import MemoryStore
from ..store.tail import RECHECK_SECONDS
from ..streams import background
from ..streams.isolation import copy_context
from ..streams.iterators import running_loop
from ..streams.routines import Routine, Wait, Wakeup, run_async, run_sync, stream_of
from ..streams.stream import Stream
from .handle import Handle
from .local import LocalDriver
from .runs import AsyncRun, Run
from .session import RunWaiter, Session, codec_of
from .submissions import FED
from .submitting import submit

FOREVER_SECONDS = 1e9
"""The leases of a call's own store never run out, so a debugger may hold the process for any time."""

_resources = Resources()
atexit.register(_resources.close)


class Calls(Runnable[In, Out]):
    """A graph's call forms on any kind of session.

    `connect(options, asynchronous)` returns the session for one call. `private` says that each call gets a
    store of its own, which no other caller can reach.
    """

    def __init__(
        self,
        name: str,
        plan: Plan | None,
        connect: Callable[[CallOptions, bool], Session],
        private: bool = False,
    ) -> None:
        self._name, self._plan, self._connect, self._private = name, plan, connect, private

    def _result(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        session = self._connect(options, False)
        return cast(Out, run_sync(self._call(session, input, feeds, options, False)))

    async def _aresult(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        session = self._connect(options, True)
        return cast(Out, await run_async(self._call(session, input, feeds, options, False), session.spawn))

    def _chunks(self, input: Any, feeds: bool, options: CallOptions, asynchronous: bool) -> Stream[Out]:
        session = self._connect(options, asynchronous)
        return stream_of(self._call(session, input, feeds, options, True), session.spawn)

    def _call(
        self, session: Session, input: Any, feeds: bool, options: CallOptions, chunks: bool
    ) -> Routine[Any]:
        # A stream submits its run at the first read, but with the context variables of the call that made it.
        return self._run(session, input, feeds, options, chunks, copy_context())

    def _run(
        self, session: Session, input: Any, feeds: bool, options: CallOptions, chunks: bool, context: Context
    ) -> Routine[Any]:
        if feeds and (
            isinstance(input, str | bytes | dict) or not isinstance(input, Iterable | AsyncIterable)
        ):
            raise InvalidInput(f"Pass an iterable of chunks, such as a list, not a {type(input).__name__}.")
        given: Any = {name: value for name, value in options.items() if name not in ("handlers", "resources")}
        anonymous = options.get("run_id") is None
        chunks_only, first = chunks and anonymous, FED if feeds else input
        run = context.run(
            submit, session, self._name, self._plan, first, None, chunks_only, stream=feeds or chunks, **given
        )
        if feeds:
            background.spawn(partial(context.run, run_sync, _feed(run, input)))
        try:
            return (yield from run.chunks() if chunks else run.result(None))
        except (GeneratorExit, KeyboardInterrupt):
            if anonymous or self._private:  # No other caller could ask for this run's result.
                run.abandon()
            raise


def _feed(run: Handle, chunks: Any) -> Routine[None]:
    """Send the caller's chunks to the run as its input, as soon as the run is ready for them."""
    session, wakeup = run.session, Wakeup()
    runner = TaskRunner(
        session.store, {}, worker=f"client-{run.id}", runtime=session.runtime, locator=session.locator
    )
    unsubscribe = session.store.watch_run(run.id, wakeup.set)
    try:
        while not runner.feed(run.id, chunks, codec_of(run.plan)):
            record = yield from RunWaiter(session, run.id).retrying(partial(session.store.run, run.id))
            if record is None or record.status.finished:
                return
            yield Wait(wakeup, RECHECK_SECONDS / 10)
    finally:
        unsubscribe()
        runner.release_if_idle()


def in_process(plan: Plan) -> Calls[Any, Any]:
    """The calls of a compiled graph itself.

    Each call gets a store and a driver of its own, which last for as long as anything refers to its run.
    """
    name = plan.name or "graph"

    def connect(options: CallOptions, asynchronous: bool) -> Session:
        runtime = _on_callers_loop(
            Runtime(_resources, options.get("resources") or {}, tuple(options.get("handlers") or ())),
            asynchronous,
        )
        store = MemoryStore(lease_seconds=FOREVER_SECONDS, window=2**20)
        start = partial(Driver, store, {name: plan}, runtime, private=True, retention_seconds=FOREVER_SECONDS)
        driver, wrap = LocalDriver(start), AsyncRun if asynchronous else Run
        return Session(store, wrap, driver.plans, runtime=runtime, causes=driver.causes, driver=driver)

    return Calls(name, plan, connect, private=True)


def through(session: Session, name: str, plan: Plan | None) -> Calls[Any, Any]:
    """The calls of `client.runnable`, which run wherever that client's runs do."""

    def connect(options: CallOptions, asynchronous: bool) -> Session:
        if options.get("handlers") or options.get("resources"):
            raise TypeError(
                "handlers= and resources= are objects of this process. Use the graph's own calls."
            )
        wrap = AsyncRun if asynchronous else Run
        return replace(session, wrap=wrap, runtime=_on_callers_loop(Runtime(), asynchronous))

    return Calls(name, plan, connect)


def _on_callers_loop(runtime: Runtime, asynchronous: bool) -> Runtime:
    loop: asyncio.AbstractEventLoop | None = running_loop()
    runtime.loop, runtime.blocked = (loop, None) if asynchronous else (None, loop)
    return runtime
