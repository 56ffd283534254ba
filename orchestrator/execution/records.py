"""`Records`: what a node keeps with its run or its thread while it runs. They are stored as values."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ..errors import InvalidInput
from ..graph.plan import show_path
from ..protocol.events import EventRecord
from ..protocol.expressions import Inline, ValueExpr
from ..protocol.format import to_json
from ..protocol.ids import inner_task_id, record_id
from ..protocol.messages import TaskSpec
from ..protocol.records import Value
from ..streams import background
from ..streams.routines import Routine, Spawn, at_once, run_async, run_sync
from ..values.blobs import has_packed, pack, unpacked
from ..values.codec import Codec, loads
from .attempt import Attempt

Read = Callable[[list[str]], Routine[Mapping[str, Value]]]
Encode = Callable[[], tuple[list[str], dict[str, Value]]]
"""Gives the log entries and the values of one write."""
Write = Callable[[Encode], Routine[None]]


@dataclass(frozen=True, slots=True)
class InnerEvent:
    """An event of an `InnerGraph`. The run's events and attempts show it below the node that logs it."""

    kind: Literal["node_started", "node_finished", "node_failed", "progress", "attempt_retracted"]
    node: str | None = None
    """The inner node's path."""
    task: str = ""
    """An id that the events of one call of the inner node share."""
    step: int | None = None
    data: Any = None
    """As for an `Event` of this kind. That of `node_finished` may name another `outcome`."""
    stream: str | None = None
    """An id by which an `attempt_retracted` event makes `progress` events void."""
    output: Any = None
    """For `node_finished`: a small value, which `AttemptInfo.output` gives."""


class Records:
    """Values by key that belong to one run or one thread, and are removed with it. Only its nodes write them.

    They serve a node that runs a graph of its own, and saves checkpoints as it goes.
    """

    def __init__(
        self, of_thread: bool, read: Read, codec: Callable[[], Codec], spawn: Spawn = background.soon
    ) -> None:
        self._of_thread, self._read, self._codec, self._spawn = of_thread, read, codec, spawn

    def get(self, keys: Collection[str]) -> dict[str, Any]:
        """The values of those of `keys` that have one, in one round trip."""
        return run_sync(self._get(keys))

    async def aget(self, keys: Collection[str]) -> dict[str, Any]:
        """Like `get`, without blocking the event loop."""
        return await run_async(self._get(keys), self._spawn)

    def _get(self, keys: Collection[str]) -> Routine[dict[str, Any]]:
        ids, codec = self._ids(keys), self._codec()
        found: dict[str, Any] = {}
        for value_id, (text, _) in (yield from self._read(list(ids))).items():
            tree = unpacked(loads(text), codec.blobs) if has_packed(text) else loads(text)
            if tree is not None:
                found[ids[value_id]] = codec.decode(tree, lenient=True)
        return found

    def _ids(self, keys: Collection[str]) -> dict[str, str]:
        if isinstance(keys, str) or not all(isinstance(key, str) for key in keys):
            raise InvalidInput(f"Records take a collection of texts as keys, not {keys!r:.80}.")
        return {record_id(key, self._of_thread): key for key in keys}


class NodeRecords(Records):
    """`Records` as a node has them. An attempt that was cancelled, timed out or replaced cannot write."""

    def __init__(self, of_thread: bool, read: Read, write: Write, codec: Codec, spec: TaskSpec) -> None:
        super().__init__(of_thread, read, lambda: codec)
        self._write, self._spec = write, spec

    def put(self, values: Mapping[str, Any], events: Sequence[InnerEvent] = ()) -> None:
        """Set the `values` and log the `events`, all or none. The value None removes a key's value."""
        run_sync(self._put(values, events))

    async def aput(self, values: Mapping[str, Any], events: Sequence[InnerEvent] = ()) -> None:
        """Like `put`, without blocking the event loop."""
        await run_async(self._put(values, events), self._spawn)

    def _put(self, values: Mapping[str, Any], events: Sequence[InnerEvent]) -> Routine[None]:
        ids, codec = self._ids(values), self._codec()

        def encode() -> tuple[list[str], dict[str, Value]]:
            stored = {name: Value(pack(codec.encode(values[key]), codec.blobs)) for name, key in ids.items()}
            return [_entry(event, self._spec, codec) for event in events], stored

        return self._write(encode)


def records_of(
    attempt: Attempt,
    of_thread: bool,
    codec: Codec,
    confirmation: Callable[[], Routine[None]],
    counted: Callable[[str], str],
) -> NodeRecords:
    """`counted` holds an event to the limit on an attempt's log."""
    stored = reading(partial(attempt.store.values, attempt.claim.run_id))

    def read(ids: list[str]) -> Routine[Mapping[str, Value]]:
        yield from confirmation()
        return (yield from attempt._retrying(lambda: stored(ids)))

    def write(encode: Encode) -> Routine[None]:
        yield from confirmation()
        entries, values = encode()
        yield from attempt.storing(values, list(map(counted, entries)))

    return NodeRecords(of_thread, read, write, codec, attempt.spec)


def reading(read: Callable[[list[str]], Mapping[str, Value]]) -> Read:
    return lambda ids: at_once(lambda: read(ids))


def _entry(event: InnerEvent, spec: TaskSpec, codec: Codec) -> str:
    path = [*spec.path, event.node] if event.node else spec.path
    data = {"queued": time.time()} if event.kind == "node_started" else codec.encode(event.data)
    output = None if event.output is None else to_json(ValueExpr, Inline(codec.encode(event.output)))
    step, task = spec.step if event.step is None else event.step, inner_task_id(spec.task, event.task)
    return EventRecord(
        event.kind, show_path(path), step, spec.attempt, task, event.stream, data, output
    ).text()
