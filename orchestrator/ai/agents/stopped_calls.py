"""Finds out what became of the tool calls that an earlier turn of the thread was making when it stopped.

Their results join the conversation only once all calls have ended, but that turn's log has each as it came.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator import Context

from ..blocks import ToolCall, ToolResult
from ..messages import Message
from ..tool_tasks import as_answer_to
from . import progress_events

RUN = "run"
"""The key in a pending result's `extra` of the id of the run that made the call."""

_NOT_RUN = "This call never started: the run was stopped first. The tool has not acted."
_KINDS = ("progress", "scope_started", "node_started", "node_failed", "interrupt_opened")
_CALLS = "tools/calls"
_ITEM = re.compile(r":calls/(\d+)(/.*)?")


@dataclass
class _Fate:
    attempts: int = 0
    """How many attempts at the call may have got as far as the tool."""
    result: ToolResult | None = None


def settle_stopped_calls(messages: list[Message], ctx: Context) -> None:
    """Replace pending results with the real ones, or say that the call never started, where that is known."""
    fates: dict[str, dict[str, _Fate]] = {}
    for message in messages:
        if message.role != "tool" or not message.extra.get("pending") or RUN not in message.extra:
            continue
        if (run_id := message.extra.pop(RUN)) not in fates:
            fates[run_id] = _read_fates(ctx.turn_events(run_id, _KINDS))
        pending = message.tool_results[0]
        fate = fates[run_id].get(pending.call_id)
        if fate and (fate.result or not fate.attempts):
            call = ToolCall(id=pending.call_id, name=pending.name)
            message.blocks = [as_answer_to(fate.result or ToolResult.error(_NOT_RUN), call)]
            del message.extra["pending"]


def _read_fates(events: Iterable[Mapping[str, Any]]) -> dict[str, _Fate]:
    """What became of each call of the run's last reply, by the call's id."""
    fates: dict[str, _Fate] = {}
    first = following = 0  # Calls that run one by one are each the first item of an `Each` of their own.
    for event in events:
        kind, node, data = event["kind"], event["node"] or "", event["data"]
        note = data.get(progress_events.KEY) if kind == "progress" and isinstance(data, dict) else None
        if node == "review" and note == "message":
            fates = {call.id: _Fate() for call in Message.model_validate(data["data"]).tool_calls}
            first = following = 0
        elif node == _CALLS and kind == "scope_started":
            first, following = following, following + data["items"]
        elif node.startswith(f"{_CALLS}/") and (item := _ITEM.search(event["task"] or "")):
            if (place := first + int(item[1])) >= len(fates):
                return {}  # The log is not that of this agent as it is now, so it shows nothing for certain.
            fate = list(fates.values())[place]
            # A tool with `then` has the nodes `begin`, `run` and `finish`, and `run` may be another agent.
            own = node.count("/") == 2 or (node.count("/") == 3 and not node.endswith("/run"))
            if kind == "node_started":
                fate.attempts, fate.result = fate.attempts + 1, None
            elif own and note in ("tool_result", "held_result"):
                fate.result = ToolResult.model_validate(data["data"])
            elif own and kind == "node_failed":
                fate.result = ToolResult.error(f"{data['type']}: {data['message']}")
            elif own and kind == "interrupt_opened" and _is_approval(data["info"]):
                fate.attempts -= 1
    return fates


def _is_approval(info: Any) -> bool:
    return isinstance(info, dict) and info.keys() == {"tool", "arguments", "call_id"}
