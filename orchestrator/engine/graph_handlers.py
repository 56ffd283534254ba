"""Tells handlers that graphs and subgraphs have started, ended, failed or paused."""

from __future__ import annotations

from collections import OrderedDict
from functools import partial

from ..errors import StoreUnavailable
from ..execution.handlers import Audience, RunInfo, all_handlers, declared_handlers
from ..execution.runtime import Host
from ..graph.plan import show_path
from ..logs import log
from ..planner.transition import Notice, Turn
from ..streams.stream import Stream

MAX_OPEN = 10_000
"""How many started graphs keep their handlers' `info.data`."""


class Herald:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._open: OrderedDict[tuple[str, str], Audience] = OrderedDict()

    def announce(self, turn: Turn) -> None:
        for notice in turn.notices:
            if handlers := all_handlers(declared_handlers(turn.plan, notice.path), self._host.handlers):
                try:
                    turn.world.call(partial(self._tell, turn, notice, handlers))
                except StoreUnavailable:
                    raise
                except Exception:
                    log.exception("handlers could not be called", run=turn.lease.run.id, hook=notice.timing)

    def _tell(self, turn: Turn, notice: Notice, handlers: list[object]) -> None:
        key, decode = (turn.job.uid, notice.scope), turn.plan.codec.decode
        audience = self._open.pop(key, None)
        if audience is None:
            node = show_path(notice.path) or None
            name = node.rpartition("/")[2] if node else turn.plan.name
            info = RunInfo(name, node, "graph", "Graph", turn.lease.run.id)
            audience = Audience(handlers, info, decode, self._host.settle)
        if notice.timing == "start":
            self._open[key] = audience
            if len(self._open) > MAX_OPEN:
                self._open.popitem(last=False)
        timing, flow = f"on_{notice.timing}", notice.flow
        if flow is None:
            audience.tell(timing, lambda: (notice.error,) if notice.error else ())
        elif turn.job.stream:
            audience.tell(f"{timing}_stream", lambda: (Stream([*map(decode, turn.reader.chunks(flow))]),))
        else:
            audience.tell(timing, lambda: (decode(turn.reader.whole(flow)),))
