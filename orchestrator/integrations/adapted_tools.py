"""What the tools of all other frameworks have in common."""

from __future__ import annotations

from typing import Any

from orchestrator import Context, GraphError
from orchestrator.ai import AgentState, Tool, ToolCall


class AdaptedTool(Tool):
    """A tool whose function takes `(call, ctx)`, and leaves the validation to the other framework."""

    def _arguments(self, call: ToolCall, ctx: Context) -> dict[str, Any]:
        return {"call": call, "ctx": ctx}


def agent_state(ctx: Context) -> AgentState | None:
    """A copy of the state of the agent that calls a tool, or None if a plain graph calls it."""
    try:
        state = ctx.copy_state()
    except GraphError:  # The graph has no state.
        return None
    return state if isinstance(state, AgentState) else None
