"""Handlers: objects whose methods are called as nodes and graphs start, end and fail."""

from __future__ import annotations

import queue
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ..graph.plan import NodePath, Plan
from ..graph.signatures import check_handler
from ..logs import log
from ..streams import background
from ..streams.isolation import copy_context
from ..streams.routines import Routine, Wait, Wakeup
from ..streams.stream import Stream, StreamWriter
from ..values.codec import Tree

DRAIN_SECONDS = 5.0
"""How long a finished node waits for handlers that are still reading its streams."""

_global: list[Any] = []


@dataclass(frozen=True)
class RunInfo:
    """The first argument of every hook. It says which node or graph the call is about."""

    name: str | None
    """The node's key, or the top graph's name."""
    node: str | None
    """The node's path. None for the top graph."""
    kind: Literal["node", "graph"]
    """A subgraph counts as a graph."""
    type: str
    """The name of the node's function or class."""
    run_id: str
    step: int | None = None
    attempt: int | None = None
    data: dict[str, Any] = field(default_factory=dict)
    """A dict in which this handler can keep things from the start hook until the end hook.

    For a graph, it is empty again if another process calls the end hook.
    """


def add_global_handler(handler: Any) -> Callable[[], None]:
    """Add a handler for every graph and node that this process runs. Gives a function that removes it."""
    check_handler(handler)
    _global.append(handler)
    return partial(_global.remove, handler)


def declared_handlers(plan: Plan, path: NodePath) -> list[Any]:
    """The handlers of the top graph, and of each node and subgraph along the path."""
    found = list(plan.handlers)
    for node in plan.trail(path) or ():
        found += [*node.handlers, *(node.body.handlers if isinstance(node.body, Plan) else ())]
    return found


def all_handlers(declared: Sequence[Any], of_call: Sequence[Any]) -> list[Any]:
    return [*_global, *declared, *of_call]


class HandlerGroup:
    """The handlers of one attempt or one graph. Each handler gets its own copy of every value.

    Once a hook has been given a stream, that hook and all later ones are called in order on another thread.
    A hook can therefore read its stream while the node is still running.
    """

    def __init__(
        self,
        handlers: Sequence[Any],
        info: RunInfo,
        decode: Callable[[Tree], Any],
        resolve: Callable[[Any], Any],
    ) -> None:
        self._members = [(handler, replace(info, data={})) for handler in handlers]
        self._decode, self._resolve = decode, resolve
        self._queue: queue.SimpleQueue[Callable[[], None] | None] | None = None
        self._drained = Wakeup()
        self._writers: dict[str, list[StreamWriter[Tree]]] = {}

    def value(self, hook: str, tree: Tree) -> None:
        self.tell(hook, lambda: (self._decode(tree),))

    def open(self, hook: str) -> None:
        """Call `hook` with a new stream, which `chunk` feeds and `end` ends."""
        writers = self._writers[hook] = []

        def pipe() -> tuple[Stream[Any]]:
            stream, writer = Stream.pipe(sys.maxsize)
            writers.append(writer)
            return (stream.map(self._decode),)

        if self._queue is None and any(hasattr(handler, hook) for handler, _ in self._members):
            self._queue = queue.SimpleQueue()
            background.spawn(partial(copy_context().run, self._serve, self._queue))
        self.tell(hook, pipe)

    def chunk(self, hook: str, tree: Tree) -> None:
        for writer in self._writers.get(hook, ()):
            writer.send(tree)

    def end(self, hook: str) -> None:
        for writer in self._writers.pop(hook, ()):
            writer.close()

    def error(self, error: Exception) -> None:
        """Call `on_error`. A handler that was given the output stream gets the error in that stream."""
        for writer in (writers := self._writers.get("on_end_stream", ())):
            writer.send_error(error)
        if writers:
            self._members = [member for member in self._members if not hasattr(member[0], "on_end_stream")]
        self.tell("on_error", lambda: (error,))

    def tell(self, hook: str, arguments: Callable[[], tuple[Any, ...]]) -> None:
        for handler, info in self._members:
            if method := getattr(handler, hook, None):
                call = partial(self._call, method, hook, info, *arguments())
                call() if self._queue is None else self._queue.put(call)

    def closing(self) -> Routine[None]:
        for hook in list(self._writers):
            self.end(hook)
        if self._queue is not None:
            self._queue.put(None)
            yield Wait(self._drained, DRAIN_SECONDS)

    def _call(self, method: Callable[..., Any], hook: str, info: RunInfo, *arguments: Any) -> None:
        try:
            self._resolve(method(info, *arguments))
        except BaseException:
            log.exception("handler raised", hook=hook, node=info.node or info.name)

    def _serve(self, calls: queue.SimpleQueue[Callable[[], None] | None]) -> None:
        while call := calls.get():
            call()
        self._drained.set()
