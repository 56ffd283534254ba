"""Turns the tool calls that an agent defers into interrupts, and the answers into their results."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolApproved, ToolDenied
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import UserError
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from orchestrator import Context
from orchestrator.ai import Approval
from orchestrator.ai.approval import ask_approval, rejection

REQUESTS = TypeAdapter(DeferredToolRequests)
Question = dict[str, Any]
_KEY = "deferred call"
"""The key of every interrupt. A task asks about one call, so the key needs no more."""


@dataclass
class EndAtDeferredCalls(AbstractCapability[Any]):
    """Ends a run with the calls that no capability has resolved, as if its output could be such calls.

    Adding `DeferredToolRequests` to a run's output types does the same, but an agent that has output
    validators refuses that.
    """

    _requests: DeferredToolRequests | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        self._requests = None
        return node

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        self._requests = requests

    async def on_node_run_error(self, ctx: RunContext[Any], *, node: Any, error: Exception) -> Any:
        if self._requests and isinstance(error, UserError) and "DeferredToolRequests" in str(error):
            return End(FinalResult(self._requests))
        raise error


def questions(requests: DeferredToolRequests) -> list[Question]:
    """The `info` of an interrupt for each call. That of an approval is as for `ToolApproval`."""
    found = []
    for call in [*requests.approvals, *requests.calls]:
        metadata = requests.metadata.get(call.tool_call_id)
        found.append(question(call.tool_name, call.args_as_dict(), call.tool_call_id, metadata))
    for each in found[len(requests.approvals) :]:
        each["external"] = True
    return found


def question(tool: str, arguments: dict[str, Any], call_id: str, metadata: Any = None) -> Question:
    return {"tool": tool, "arguments": arguments, "call_id": call_id} | (
        {"metadata": metadata} if metadata else {}
    )


def ask(asked: Question, ctx: Context, timeout: float | None = None) -> Any:
    """An `Approval`, or for an external call its result."""
    return ctx.interrupt(asked, key=_KEY) if "external" in asked else ask_approval(asked, ctx, _KEY, timeout)


def already_asked(ctx: Context) -> Question | None:
    """The task's oldest question whose answer this attempt has not read."""
    return next(iter(ctx.unread_questions(_KEY)), None)


def results(requests: DeferredToolRequests, answers: list[Any]) -> tuple[DeferredToolResults, str | None]:
    """The results for the `answers` to `questions(requests)`, and what to tell the model of any edits."""
    approvals: dict[str, Any] = {}
    remarks = []
    for call, answer in zip(requests.approvals, map(Approval.model_validate, answers), strict=False):
        denied = answer.action == "reject"
        approvals[call.tool_call_id] = (
            ToolDenied(rejection(answer)) if denied else ToolApproved(override_args=answer.arguments)
        )
        if answer.action == "edit":
            arguments = json.dumps(answer.arguments, ensure_ascii=False, default=str)
            remarks.append(f"(I changed the arguments of the call to {call.tool_name} to {arguments}.)")
    ids = [call.tool_call_id for call in requests.calls]
    calls = dict(zip(ids, answers[len(approvals) :], strict=True))
    return requests.build_results(approvals=approvals, calls=calls), "\n".join(remarks) or None
