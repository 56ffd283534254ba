"""What an agent's tasks tell a `Runner`, as progress events. Being plain dicts, any client can read them."""

from __future__ import annotations

from typing import Any, Literal

from orchestrator import Context

KEY = "agent_note"
Kind = Literal["started", "message", "tool_result", "usage", "rejected", "retry"]


def emit_progress(ctx: Context, kind: Kind, data: Any) -> None:
    ctx.emit({KEY: kind, "data": data})
