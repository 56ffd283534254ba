"""`Runner`: starts an agent's runs, and follows them as agent events."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from typing import Any, Self

from pydantic import ValidationError

from orchestrator import (
    AsyncClient,
    Client,
    Event,
    GraphError,
    Interrupt,
    InvalidId,
    InvalidInput,
    Run,
    RunUsage,
    Status,
)

from ..messages import Message, explain
from .events import AgentEvent, EventTranslator, restore_message
from .state import AgentInput, AgentState, Input


class AgentRun:
    """One run of an agent, as a `Runner` returns it.

    Iterate over it, with `for` or `async for`, to get its `AgentEvent`s until the run pauses or ends. `id` is
    the run's id. `run` is the underlying `Run`, which can also `pause`, `retry` and `fork`.
    """

    def __init__(self, run: Run[Any], after: int = 0, answered: Collection[str] = ()) -> None:
        self.run, self.id = run, run.id
        self._after, self._answered = after, answered

    def __repr__(self) -> str:
        return f"<AgentRun {self.id}>"

    def __iter__(self) -> Iterator[AgentEvent]:
        read = self._event_reader()
        with self.run.events() as events:
            for event in events:
                yield from read(event)

    async def __aiter__(self) -> AsyncIterator[AgentEvent]:
        read = self._event_reader()
        async with self.run.events() as events:
            async for event in events:
                for agent_event in read(event):
                    yield agent_event

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the agent's answer, for at most `timeout` seconds if that is given.

        Raises the run's error if it fails, `Interrupted` if it pauses, and `TimeoutError` if the time passes.
        """
        return restore_message(self.run.result(timeout))

    async def aresult(self) -> Any:
        """Wait for the answer as `result` does, without blocking the event loop."""
        async with self.run.events(kinds=()) as events:
            await anext(events, None)
        return await asyncio.to_thread(self.result)

    def status(self) -> Status:
        """The run's current status."""
        return self.run.status()

    def interrupts(self) -> list[Interrupt]:
        """The run's open interrupts, such as tool calls that wait for approval."""
        return self.run.interrupts()

    def cancel(self) -> Self:
        """Cancel the run, and return this object."""
        self.run.cancel()
        return self

    def state(self) -> AgentState:
        """The conversation, the session values and the to-do list, as last committed."""
        return AgentState.model_validate(self.run.state() or {})

    def usage(self) -> RunUsage:
        """Wait until the run pauses or ends, and give what all its model calls have used."""
        logged, counted = self._read("progress").usage, self.run.usage()
        # A run that began in format 1 has only its agents' events to show for the earlier calls.
        return counted if counted.total_tokens >= logged.total_tokens else RunUsage(**dict(logged), cost=None)

    def partial(self) -> list[Message]:
        """Wait until the run pauses or ends, and give the replies that never reached the conversation.

        These are replies that were streamed in part, as when the run was cancelled. Each has the
        `finish_reason` `partial`, and no tool calls.
        """
        return self._read(None).partial()

    def _read(self, kind: str | None) -> EventTranslator:
        translator = EventTranslator(self.id)
        for event in self.run.events(kinds=kind and [kind]):
            translator.translate(event)
        return translator

    def _event_reader(self) -> Callable[[Event], list[AgentEvent]]:
        """A function that turns each of the run's events into the agent events to yield.

        An agent event's path and usage depend on earlier events, so the log is always translated from its
        start. The function drops what comes before the cursor `after` or, after `resume`, before the answer.
        """
        translator, begun = EventTranslator(self.id), not self._answered

        def read(event: Event) -> list[AgentEvent]:
            nonlocal begun
            begun = begun or (event.kind == "interrupt_answered" and event.data["id"] in self._answered)
            return [
                agent_event
                for agent_event in translator.translate(event)
                if begun and agent_event.cursor > self._after
            ]

        return read


class Runner:
    """Starts and resumes the runs of an agent.

    With a `client`, the runs are submitted to that client, and `agent` may be just the agent's name. Without
    a client, they run in this process, and `local` are the options of `Client.local`, such as
    `store=FileStore(...)`.

    Each call returns as soon as the run is stored. The run goes on whether or not anyone reads its events.
    """

    def __init__(self, agent: Any, client: Client | AsyncClient | None = None, **local: Any) -> None:
        if not isinstance(client, Client | AsyncClient | None):
            raise GraphError(f"Runner takes a Client or an AsyncClient, not a {type(client).__name__}.")
        if client and local:
            raise GraphError(f"{next(iter(local))}= is for a Runner without a client.")
        self.agent, self._owns_client = agent, client is None
        self.client = client.as_sync() if client else Client.local(agent, **local)

    def run(self, input: Input, *, values: Mapping[str, Any] | None = None, **options: Any) -> AgentRun:
        """Start a run on `input`: a user's text, a message, a list of messages or an `AgentInput`.

        `values` are session values to set. `options` are those of `Client.submit`, such as `thread`.
        """
        if values is not None:
            given, own = (input.messages, input.values) if isinstance(input, AgentInput) else (input, {})
            try:
                input = AgentInput(messages=given, values={**own, **values})
            except ValidationError as error:
                raise InvalidInput(f"An agent takes text or messages. {explain(error)}") from None
        return AgentRun(self.client.submit(self.agent, input, **options))

    def stream(self, input: Input, *, values: Mapping[str, Any] | None = None, **options: Any) -> AgentRun:
        """Start a run as `run` does, with the chunks of the models' replies among its events."""
        return self.run(input, values=values, stream=True, **options)

    def resume(
        self, run_id: str, /, *value: Any, answers: Mapping[str, Any] | None = None, by: str | None = None
    ) -> AgentRun:
        """Resume the paused run `run_id`. The events of the returned run begin where it goes on.

        Pass one `value` to answer the only open interrupt, or `answers` to answer interrupts by their ids.
        Pass neither to resume a run that `pause()` suspended. `by` says who answered, for the run's log.
        """
        run = self._find(run_id)
        answered = list(answers or (each.id for each in run.interrupts()))
        # A suspended run has no answer at which its events could begin, so skip as many as it has now.
        already_seen = 0 if answered or run.status() is not Status.PAUSED else sum(1 for _ in AgentRun(run))
        return AgentRun(run.resume(*value, answers=answers, by=by), already_seen, answered)

    def attach(self, run_id: str, after: int | str | None = 0) -> AgentRun:
        """Follow the run `run_id`, which any process may have started.

        Its events begin after the `AgentEvent.cursor` given as `after`, and by default at the start. The
        cursor may be a text, as in a `Last-Event-ID` header.
        """
        if not re.fullmatch("[0-9]{1,15}", cursor := str(after or 0)):
            raise InvalidId(
                f"{after!r:.80} is not a cursor. Pass the `cursor` of an agent event of this run."
            )
        return AgentRun(self._find(run_id), int(cursor))

    async def arun(self, input: Input, **options: Any) -> AgentRun:
        """Start a run as `run` does, without blocking the event loop."""
        return await asyncio.to_thread(self.run, input, **options)

    async def astream(self, input: Input, **options: Any) -> AgentRun:
        """Start a run as `stream` does, without blocking the event loop."""
        return await asyncio.to_thread(self.stream, input, **options)

    async def aresume(
        self, run_id: str, /, *value: Any, answers: Mapping[str, Any] | None = None, by: str | None = None
    ) -> AgentRun:
        """Resume a run as `resume` does, without blocking the event loop."""
        return await asyncio.to_thread(self.resume, run_id, *value, answers=answers, by=by)

    async def aattach(self, run_id: str, after: int | str | None = 0) -> AgentRun:
        """Follow a run as `attach` does, without blocking the event loop."""
        return await asyncio.to_thread(self.attach, run_id, after)

    def close(self) -> None:
        """Close the client if this runner created it. A client that was passed in stays open."""
        if self._owns_client:
            self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(self, run_id: str) -> Run[Any]:
        return self.client.run(run_id, self.agent)
