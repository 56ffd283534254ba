"""Follows a run for a reader: as LangGraph's server-sent events, or until it has a result."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from fastapi.sse import format_sse_event
from langchain_core.messages import AIMessageChunk

from orchestrator import (
    AsyncRun,
    Event,
    Interrupted,
    OrchestratorError,
    RunSummary,
    Status,
    StoreUnavailable,
    to_jsonable,
)
from orchestrator.server.calls import Call
from orchestrator.server.problems import problem_of
from orchestrator.server.streams import EventStream

from ..reading import Part, ThreadReader
from .common import Json, censored, logged_mode
from .turns import ACTIVE, own_id

_KINDS = ("progress", "attempt_retracted")
_WITH_ERRORS = ("tasks", "checkpoints", "debug", "tools")


def path_of(run: RunSummary) -> str:
    """The SDKs put their base URL in front. A run with no thread stands for a thread of its own."""
    thread, run_id = (quote(each, safe=":@") for each in (run.thread or own_id(run), own_id(run)))
    return f"/threads/{thread}/runs/{run_id}"


class Following(EventStream):
    """A reader connects again at `location` if its connection breaks."""

    opening = b""
    _is_whole = False

    def __init__(
        self, call: Call, run: RunSummary, frames: AsyncGenerator[bytes, None], location: str, cancels: bool
    ) -> None:
        seconds = call.service.heartbeat_seconds
        super().__init__(frames, b"", call.streams, call.caller.tenant, seconds, call.is_still_known)
        self.headers.update({"Content-Location": path_of(run), "Location": path_of(run) + location})
        self._run, self._caller, self._cancels = call.client.run(run.id), call.caller.name, cancels

    async def pump(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        with suppress(StoreUnavailable):
            async for each in self._frames:
                await write(each)
            self._is_whole = True

    async def may_close(self, reader_left: bool) -> bool:
        """After a clean end, a reader would take what it has for the whole of a run that has since ended."""
        if self._cancels and reader_left and not self._is_whole:
            with suppress(OrchestratorError):
                if await self._run.status() in ACTIVE:
                    await self._run.cancel(by=self._caller)
        return self._is_whole


class Waiting(Following):
    """The result as JSON, after as many blank lines as keep the connection open."""

    media_type, heartbeat = "application/json", b"\n"


def stream(
    call: Call,
    run: RunSummary,
    modes: Collection[str],
    after: str | None,
    cancels: bool,
    is_new: bool = False,
) -> Following:
    """`after` is the id of the reader's last event. Without one, it gets the run from its start."""
    location = "/stream?" + urlencode({"stream_mode": list(modes)}, doseq=True)
    return Following(call, run, _frames(call, run, modes, after, is_new), location, cancels)


def wait(call: Call, run: RunSummary, cancels: bool) -> Following:
    async def reply() -> AsyncGenerator[bytes, None]:
        try:
            result = await _result(call, run)
        except OrchestratorError as error:
            result = {"__error__": _refusal(error)}
        yield await asyncio.to_thread(lambda: json.dumps(result).encode())

    return Waiting(call, run, reply(), "/join", cancels)


async def _result(call: Call, summary: RunSummary) -> Any:
    run, last = call.service.typed_client.run(summary.id), None
    async with run.events(kinds=["progress"]) as events:
        async for event in events:
            last = event if ThreadReader.mode_of(event) == "result" else last
    if failure := await _failure(call, run):
        return {"__error__": failure}
    reader = _reader(call, summary)
    if last and (part := await asyncio.to_thread(reader.part, last)):
        output, interrupts = part.data["output"], part.data["interrupts"]
    else:  # The run was submitted through our own API.
        with suppress(Interrupted, TimeoutError):
            return await call.client.run(summary.id).result(timeout=0)
        state = await asyncio.to_thread(reader.state) or {}
        output, interrupts = state.get("values"), state.get("interrupts")
    return (
        (output if isinstance(output, dict) else {}) | {"__interrupt__": interrupts} if interrupts else output
    )


async def _frames(
    call: Call, summary: RunSummary, modes: Collection[str], after: str | None, is_new: bool
) -> AsyncGenerator[bytes, None]:
    run, translator = (
        call.service.typed_client.run(summary.id),
        _Translator(call, summary, modes, int(after or 0)),
    )
    if after is None:
        yield _frame("metadata", {"run_id": own_id(summary), "attempt": 1}, "0")
    try:
        if not is_new:
            async with run.events(kinds=["attempt_retracted"], follow=False) as events:
                translator.void = {event.stream async for event in events if event.stream}
        # A partial message is all of its tokens so far, which takes those before the cursor too.
        async with run.events(None if "messages" in modes else after, kinds=_KINDS) as events:
            async for event in events:
                if frames := await translator.frames(event):
                    yield frames
        failure = await _failure(call, run)
    except OrchestratorError as error:
        failure = _refusal(error)
    if failure:
        yield _frame("error", failure, None)


class _Translator:
    """Turns a run's events into the frames for one reader, who has those up to the cursor `seen`."""

    def __init__(self, call: Call, run: RunSummary, modes: Collection[str], seen: int) -> None:
        self._call, self._run_id, self._reader = call, own_id(run), _reader(call, run)
        self._modes, self._logged, self._seen = modes, set(map(logged_mode, modes)), seen
        self._messages = _Messages()
        self.void: set[str] = set()
        """The streams that were retracted before the reader came."""
        self._sent: set[str | None] = set()
        """The streams of which it has been sent a part."""
        self._reset_by: tuple[str | None, int | None] | None = None
        self._cached: set[str | None] = {None}
        """The refs of tokens that the `ThreadReader` has fetched, and so gives without blocking."""

    async def frames(self, event: Event) -> bytes:
        is_news, mode = int(event.cursor) > self._seen, self._reader.mode_of(event)
        if event.kind == "attempt_retracted":
            self._messages = _Messages()
            return self._reset(event) if is_news else b""
        if mode not in self._logged or event.stream in self.void or not (is_news or mode == "messages-tuple"):
            return b""
        read, ref = self._reader.part, event.data.get("ref")
        part = read(event) if ref in self._cached else await asyncio.to_thread(read, event)
        assert part
        self._sent.add(event.stream)
        if mode == "messages-tuple":
            self._cached.add(ref)
        named = list(self._named(part))
        return b"".join(
            _frame("|".join([name, *part.ns]), data, event.cursor if number == len(named) else None)
            for number, (name, data) in enumerate(named if is_news else (), 1)
        )

    def _reset(self, event: Event) -> bytes:
        """At a further `metadata`, `useStream` drops the tokens since the last `values`."""
        attempt = event.task, event.attempt
        if attempt == self._reset_by or not (self._seen or event.stream in self._sent):
            return b""
        self._reset_by = attempt
        return _frame("metadata", {"run_id": self._run_id, "attempt": event.attempt}, event.cursor)

    def _named(self, part: Part) -> Iterator[tuple[str, Any]]:
        if part.mode != "messages-tuple":
            yield part.mode, _censored(self._call, part.mode, part.data)
            return
        if part.mode in self._modes:
            yield "messages", part.data
        if "messages" in self._modes:
            yield from self._messages.add(*part.data)


class _Messages:
    """Makes the events of the mode `messages`, which repeat all of a message at each of its tokens."""

    def __init__(self) -> None:
        self._so_far: dict[str, AIMessageChunk | None] = {}

    def add(self, message: Json, metadata: Json) -> Iterator[tuple[str, Any]]:
        if (message_id := message["id"]) not in self._so_far:
            yield "messages/metadata", {message_id: {"metadata": metadata}}
        before = self._so_far.setdefault(message_id)
        if message["type"] != "AIMessageChunk":
            yield "messages/complete", [message]
            return
        chunk = AIMessageChunk(**message)
        self._so_far[message_id] = whole = chunk if before is None else before + chunk
        yield "messages/partial", [to_jsonable(whole) | {"type": "ai"}]


def _censored(call: Call, mode: str, data: Any) -> Any:
    if mode != "events":
        return censored(call, data) if mode in _WITH_ERRORS else data
    inner = censored(call, data["data"]) if data["event"].endswith("_error") else data["data"]
    if data["event"] == "on_chain_stream" and not data["parent_ids"]:  # The chunk is a part of another mode.
        inner = inner | {"chunk": [inner["chunk"][0], _censored(call, *inner["chunk"])]}
    return data | {"data": inner}


def _frame(name: str, data: Any, cursor: str | None) -> bytes:
    event = name.replace("\r", " ").replace("\n", " ")  # A namespace has the names of users' nodes.
    return format_sse_event(id=cursor, event=event, data_str=json.dumps(data, separators=(",", ":")))


def _reader(call: Call, run: RunSummary) -> ThreadReader:
    client = call.service.typed_client
    if run.thread is None:
        return ThreadReader(client.run(run.id).records, own_id(run))
    return ThreadReader(client.thread(run.graph, run.thread, tenant=run.tenant).records, run.thread)


async def _failure(call: Call, run: AsyncRun[Any]) -> Json | None:
    summary = await call.summary(run)
    if summary.status not in (Status.FAILED, Status.CANCELLED):
        return None
    error = summary.error
    return {"error": error.type if error else "RunCancelled", "message": error.message if error else ""}


def _refusal(error: OrchestratorError) -> Json:
    """An outage is not the run's error, so it breaks the connection instead."""
    if isinstance(error, StoreUnavailable):
        raise error
    return {"error": type(error).__name__, "message": problem_of(error).detail}
