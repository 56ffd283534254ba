"""`Runner`: starts an agent's runs, and follows them as agent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from typing import Any, Self

from pydantic import ValidationError

from orchestrator import Client, Event, GraphError, Interrupt, InvalidInput, Run, Status

from ..messages import Message, Usage, explain
from .events import AgentEvent, EventTranslator, restore_message
from .state import AgentInput, AgentState, Input


class AgentRun:
    """One run of an agent. Iterate it, with `for` or `async for`, for its events until it pauses or ends.

    `run` is the graph's `Run`, which can also `pause`, `retry` and `fork`.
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
        """Wait for the answer. Raises the run's error, `Interrupted` if it pauses, or `TimeoutError`."""
        return restore_message(self.run.result(timeout))

    async def aresult(self) -> Any:
        """`result` without blocking the event loop."""
        async with self.run.events(kinds=()) as events:
            await anext(events, None)
        return await asyncio.to_thread(self.result)

    def status(self) -> Status:
        return self.run.status()

    def interrupts(self) -> list[Interrupt]:
        return self.run.interrupts()

    def cancel(self) -> Self:
        self.run.cancel()
        return self

    def state(self) -> AgentState:
        """The conversation, the session values and the to-do list, as last committed."""
        return AgentState.model_validate(self.run.state() or {})

    def usage(self) -> Usage:
        """Wait until the run pauses or ends, and give the tokens of all its agents and attempts."""
        return self._read("progress").usage

    def partial(self) -> list[Message]:
        """Wait likewise, and give the replies that were streamed but never recorded, marked `partial`."""
        return self._read(None).partial()

    def _read(self, kind: str | None) -> EventTranslator:
        translator = EventTranslator(self.id)
        for event in self.run.events(kinds=kind and [kind]):
            translator.translate(event)
        return translator

    def _event_reader(self) -> Callable[[Event], list[AgentEvent]]:
        """Paths and usage depend on earlier events, so those are read too, and only not given."""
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
    """Runs an agent on a `Client`, where its name will do, or else in this process.

    `local` are the options of `Client.local`, such as `store=FileStore(...)`. Its calls return once the run
    is stored, and the run goes on whether or not anyone reads it.
    """

    def __init__(self, agent: Any, client: Client | None = None, **local: Any) -> None:
        if not isinstance(client, Client | None):
            raise GraphError(
                f"Runner takes a Client, not a {type(client).__name__}. It suits async code too."
            )
        if client and local:
            raise GraphError(f"{next(iter(local))}= is for a Runner without a client.")
        self.agent, self._owns_client = agent, client is None
        self.client = client or Client.local(agent, **local)

    def run(self, input: Input, *, values: Mapping[str, Any] | None = None, **options: Any) -> AgentRun:
        """Start a run. `values` are session values; `options` are those of `submit`, such as `thread`."""
        if values is not None:
            given, own = (input.messages, input.values) if isinstance(input, AgentInput) else (input, {})
            try:
                input = AgentInput(messages=given, values={**own, **values})
            except ValidationError as error:
                raise InvalidInput(f"An agent takes text or messages. {explain(error)}") from None
        return AgentRun(self.client.submit(self.agent, input, **options))

    def stream(self, input: Input, *, values: Mapping[str, Any] | None = None, **options: Any) -> AgentRun:
        """`run`, with the models' chunks among the events."""
        return self.run(input, values=values, stream=True, **options)

    def resume(self, run_id: str, /, *value: Any, answers: Mapping[str, Any] | None = None) -> AgentRun:
        """Answer the one open interrupt, or several by id, or end a pause. The events begin there."""
        run = self._find(run_id)
        answered = list(answers or (each.id for each in run.interrupts()))
        # A pause that was asked for has no answer to begin at, so what has been told so far is counted.
        already_seen = 0 if answered or run.status() is not Status.PAUSED else sum(1 for _ in AgentRun(run))
        return AgentRun(run.resume(*value, answers=answers), already_seen, answered)

    def attach(self, run_id: str, after: int = 0) -> AgentRun:
        """A run that any process started, with its events after a cursor."""
        return AgentRun(self._find(run_id), after)

    async def arun(self, input: Input, **options: Any) -> AgentRun:
        return await asyncio.to_thread(self.run, input, **options)

    async def astream(self, input: Input, **options: Any) -> AgentRun:
        return await asyncio.to_thread(self.stream, input, **options)

    async def aresume(
        self, run_id: str, /, *value: Any, answers: Mapping[str, Any] | None = None
    ) -> AgentRun:
        return await asyncio.to_thread(self.resume, run_id, *value, answers=answers)

    def close(self) -> None:
        """Close the client, if it is this runner's own."""
        if self._owns_client:
            self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(self, run_id: str) -> Run[Any]:
        return self.client.run(run_id, self.agent)
