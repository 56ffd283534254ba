"""Finds out what became of the tool calls that an earlier turn of the thread was making when it stopped.

Their results join the conversation only once all calls have ended, and a team member's messages only once it
has finished. That turn's log has each as it came.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator import Context

from ..blocks import Text, ToolResult
from ..messages import Message
from ..tool_tasks import as_answer_to
from . import progress_events
from .history import AUTHOR, NO_RESULT, as_plain_text

RUN = "run"
"""The key in a pending result's `extra` of the id of the run that made the call."""

LogEvent = Mapping[str, Any]

_NOT_RUN = "This call never started: the run was stopped first. The tool has not acted."
_KINDS = ("progress", "node_started", "node_failed", "interrupt_opened")

# A task's id has a "/STEP:NODE" for each graph around it, and a "/ITEM" for each `Each`.
_CALL_TASK = re.compile(r"(?P<agent>.*?)/\d+:tools/(?P<step>\d+):calls/(?P<item>\d+)(?P<inner>.*)")
_AGENT_TASK = re.compile(r"(?P<agent>.*)/\d+:(?P<node>review|record)")
_OWN_TASK = re.compile(r"(/\d+:(begin|finish))?")
"""A tool with `then` has the nodes `begin`, `run` and `finish`, and `run` may be another agent."""


@dataclass
class _Round:
    """One reply of an agent, and the events of each of its calls, with task ids that start at the call."""

    agent: str
    """How the ids of the agent's tasks begin. It is empty for the outermost graph."""
    reply: Message
    events: list[list[LogEvent]]
    steps: list[str] = field(default_factory=list)
    """The steps in which calls began: one for all, or one for each if they run one by one."""
    recorded: dict[str, ToolResult] = field(default_factory=dict)

    def answers(self) -> list[Message]:
        """A tool message for each call, with all that is known of it."""
        results = (
            as_answer_to(self.recorded.get(call.id) or _result(events), call)
            for call, events in zip(self.reply.tool_calls, self.events, strict=True)
        )
        return [
            Message(role="tool", blocks=[each], extra={AUTHOR: self.reply.extra[AUTHOR]}) for each in results
        ]


def settle_stopped_calls(messages: list[Message], ctx: Context) -> None:
    """Replace pending results with what the log of their turn knows."""
    known: dict[str, dict[str, Message]] = {}
    for message in messages:
        if message.role != "tool" or not message.extra.get("pending") or RUN not in message.extra:
            continue
        if (run_id := message.extra.pop(RUN)) not in known:
            own = [each for each in _rounds(ctx.turn_events(run_id, _KINDS)) if not each.agent]
            known[run_id] = {each.tool_results[0].call_id: each for each in own[-1].answers()} if own else {}
        if answer := known[run_id].get(message.tool_results[0].call_id):
            message.blocks = answer.blocks
            if not answer.text.startswith(NO_RESULT):
                del message.extra["pending"]


def calls_of_stopped_members(run_id: str, ctx: Context) -> list[Message]:
    """The calls and results of the members that were at work when a team's turn stopped."""
    at_work: set[str] = set()
    events: list[LogEvent] = []
    for event in ctx.turn_events(run_id, (*_KINDS, "scope_started", "scope_finished")):
        if event["task"]:
            events.append(event)
        elif "/" not in (member := event["node"] or "/"):
            (at_work.add if event["kind"] == "scope_started" else at_work.discard)(member)
            if not at_work:  # The step is over, so the conversation has its messages.
                events.clear()
    return _exchanges(events)


def _exchanges(events: Iterable[LogEvent]) -> list[Message]:
    """Each reply whose calls began, followed by their answers. A hook may have set any other reply aside."""
    return [message for each in _rounds(events) if each.steps for message in (each.reply, *each.answers())]


def _rounds(events: Iterable[LogEvent]) -> list[_Round]:
    """The rounds of all agents that are not themselves inside a tool call."""
    rounds: list[_Round] = []
    latest: dict[str, _Round] = {}
    for event in events:
        if found := _CALL_TASK.fullmatch(event["task"] or ""):
            if (round := latest.get(found["agent"])) is None:
                continue
            if found["step"] not in round.steps:
                round.steps.append(found["step"])
            if (place := round.steps.index(found["step"]) + int(found["item"])) >= len(round.events):
                return []  # The log is not that of this agent as it is now, so it shows nothing for certain.
            round.events[place].append({**event, "task": found["inner"]})
        elif found := _AGENT_TASK.fullmatch(event["task"] or ""):
            agent, note = found["agent"], _note(event)
            if note == "message":
                reply = Message.model_validate(event["data"]["data"])
                latest[agent] = _Round(agent, reply, [[] for _ in reply.tool_calls])
                rounds.append(latest[agent])
            elif note == "tool_result" and agent in latest:
                result = ToolResult.model_validate(event["data"]["data"])
                latest[agent].recorded[result.call_id] = result
    return rounds


def _result(events: Sequence[LogEvent]) -> ToolResult:
    """A call's real result, or else an error that says how far it got."""
    result, attempts = None, 0  # Only attempts that may have got as far as the tool count.
    for event in events:
        kind, data, own = event["kind"], event["data"], _OWN_TASK.fullmatch(event["task"])
        if kind == "node_started":
            result, attempts = None, attempts + 1
        elif own and _note(event) in ("tool_result", "held_result"):
            result = ToolResult.model_validate(data["data"])
        elif own and kind == "node_failed":
            result = ToolResult.error(f"{data['type']}: {data['message']}")
        elif own and kind == "interrupt_opened" and _is_approval(data["info"]):
            attempts -= 1
    if result or not attempts:
        return result or ToolResult.error(_NOT_RUN)
    done = "\n".join(map(as_plain_text, _exchanges(events)))
    text = f"{NO_RESULT} This much had happened:\n{done}" if done else NO_RESULT
    return ToolResult(content=[Text(text=text)], is_error=True)


def _note(event: LogEvent) -> str | None:
    data = event["data"]
    return data.get(progress_events.KEY) if event["kind"] == "progress" and isinstance(data, dict) else None


def _is_approval(info: Any) -> bool:
    return isinstance(info, dict) and info.keys() == {"tool", "arguments", "call_id"}
