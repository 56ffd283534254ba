"""Tells handlers that graphs and subgraphs have started, ended, failed or paused."""

from __future__ import annotations

from collections import OrderedDict
from functools import partial

from ..errors import StoreUnavailable
from ..execution.handlers import HandlerGroup, RunInfo, all_handlers, declared_handlers
from ..execution.runtime import Runtime
from ..graph.plan import show_path
from ..logs import log
from ..planner.transition import GraphEvent, Transition
from ..streams.stream import Stream

MAX_OPEN = 10_000
"""How many started graphs keep their handlers' `info.data`."""


class GraphHandlerDispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: OrderedDict[tuple[str, str], HandlerGroup] = OrderedDict()

    def dispatch(self, transition: Transition) -> None:
        for event in transition.graph_events:
            if handlers := all_handlers(
                declared_handlers(transition.plan, event.path), self._runtime.handlers
            ):
                try:
                    name = f"The hook on_{event.hook} of {show_path(event.path) or transition.plan.name!r}"
                    transition.reads.call(name, partial(self._call_hook, transition, event, handlers))
                except StoreUnavailable:
                    raise
                except Exception:
                    log.exception(
                        "handlers could not be called", run=transition.lease.run.id, hook=event.hook
                    )

    def _call_hook(self, transition: Transition, event: GraphEvent, handlers: list[object]) -> None:
        key, decode = (transition.run_spec.uid, event.scope), transition.plan.codec.decode
        group = self._open.pop(key, None)
        if group is None:
            node = show_path(event.path) or None
            name = node.rpartition("/")[2] if node else transition.plan.name
            info = RunInfo(name, node, "graph", "Graph", transition.lease.run.id)
            group = HandlerGroup(handlers, info, decode, self._runtime.resolve)
        if event.hook == "start":
            self._open[key] = group
            if len(self._open) > MAX_OPEN:
                self._open.popitem(last=False)
        hook, value = f"on_{event.hook}", event.value
        if value is None:
            group.tell(hook, lambda: (event.error,) if event.error else ())
        elif transition.run_spec.stream:
            group.tell(
                f"{hook}_stream", lambda: (Stream([*map(decode, transition.evaluator.chunks(value))]),)
            )
        else:
            group.tell(hook, lambda: (decode(transition.evaluator.whole(value)),))
