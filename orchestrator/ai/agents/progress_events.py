"""The progress events with which an agent's tasks report to a `Runner`.

Each is a plain dict, so that a client without the agent's code can read it. `EventTranslator` does the
reading.
"""

from __future__ import annotations

from typing import Any, Literal

from orchestrator import Context

KEY = "agent_note"
"""Marks a progress event as an agent's own, and holds its kind. Stored logs have this key and these kinds."""
Kind = Literal["started", "message", "tool_result", "held_result", "usage", "rejected", "retry"]


def emit_progress(ctx: Context, kind: Kind, data: Any) -> None:
    ctx.emit({KEY: kind, "data": data})


def emit_recorded(ctx: Context, number: int, kind: Literal["message", "tool_result"], data: Any) -> None:
    """Report what stands even if the attempt fails, because `ctx.once` has it. Readers get it at once.

    A later attempt of the task reports it again under the same `number`, and readers pass over that.
    """
    ctx.emit({KEY: kind, "data": data, "number": number})
