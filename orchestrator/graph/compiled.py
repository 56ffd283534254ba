"""`CompiledGraph`: a checked graph that runs in this process, on a cluster, or as a node of another."""

from __future__ import annotations

from typing import Any

from ..lazy import cached_property
from ..streams.stream import Stream
from .mermaid import to_mermaid
from .plan import Plan
from .runnable import CallOptions, In, Out, Runnable


class CompiledGraph(Runnable[In, Out]):
    """What `compile` returns. It never changes. `invoke` and the other calls run it in this process."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return f"<CompiledGraph {self.name!r} of {len(self._plan.nodes)} nodes>"

    @property
    def plan(self) -> Plan:
        """The checked structure of the graph, which the planner and the task runner read."""
        return self._plan

    @property
    def name(self) -> str | None:
        """The name under which a cluster serves the graph."""
        return self._plan.name

    def to_mermaid(self) -> str:
        """The graph and its subgraphs as a Mermaid flowchart."""
        return to_mermaid(self._plan)

    def _result(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        return self._calls._result(input, feeds, options)

    async def _aresult(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        return await self._calls._aresult(input, feeds, options)

    def _chunks(self, input: Any, feeds: bool, options: CallOptions, asynchronous: bool) -> Stream[Out]:
        return self._calls._chunks(input, feeds, options, asynchronous)

    @cached_property
    def _calls(self) -> Runnable[In, Out]:
        from ..client.calls import in_process  # The client imports this module.

        self._plan.check_runs_alone()
        return in_process(self._plan)
