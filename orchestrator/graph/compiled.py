"""`CompiledGraph`: a checked graph that runs in this process, on a cluster, or as a node of another."""

from __future__ import annotations

from typing import Any, cast

from ..values.stream import Stream
from .mermaid import to_mermaid
from .plan import Plan
from .runnable import CallOptions, In, Out, Runnable


class CompiledGraph(Runnable[In, Out]):
    """What `compile` returns. It never changes, and its call forms run it in this process."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return f"<CompiledGraph {self.name!r} of {len(self._plan.nodes)} nodes>"

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def name(self) -> str | None:
        """The name under which a cluster serves the graph."""
        return self._plan.name

    def to_mermaid(self) -> str:
        """The graph and its subgraphs as a Mermaid flowchart."""
        return to_mermaid(self._plan)

    # The client imports this package, so each of these imports it only when it is called.

    def _result(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        self._plan.check_runs_alone()
        from ..client import calls

        return cast(Out, calls.result(self._plan, input, feeds, options))

    async def _aresult(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        self._plan.check_runs_alone()
        from ..client import calls

        return cast(Out, await calls.aresult(self._plan, input, feeds, options))

    def _chunks(self, input: Any, feeds: bool, options: CallOptions, asynchronous: bool) -> Stream[Out]:
        self._plan.check_runs_alone()
        from ..client import calls

        chunks: Stream[Out] = calls.chunks(self._plan, input, feeds, options, asynchronous)
        return chunks
