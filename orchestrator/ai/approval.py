"""`ToolApproval`: a person approves, edits or rejects a call before it runs."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from orchestrator import Context, GraphError

from .blocks import Text, ToolCall, ToolResult
from .errors import ToolError
from .routines import Either, Routine, mirrored, run_sync
from .tools import Tool

_KEY = "ToolApproval"
"""The key of every approval's interrupt. A task answers one call, so the key needs no more."""


class Approval(BaseModel):
    """The answer about one call. `True` and `"approve"`, or `False` and `"reject"`, will also do."""

    model_config = ConfigDict(extra="forbid")

    action: Literal["approve", "edit", "reject"]
    """Whether to run the call as it is, run it with other arguments, or not run it."""
    arguments: dict[str, Any] | None = None
    """For `edit`, the arguments to use in place of the model's."""
    reason: str = ""
    """For `reject`, what the model is told."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.action == "edit") != (self.arguments is not None):
            raise ValueError("arguments go with the action 'edit', which needs them")
        return self

    @classmethod
    def approve(cls) -> Self:
        """Run the call as the model made it."""
        return cls(action="approve")

    @classmethod
    def edit(cls, arguments: dict[str, Any]) -> Self:
        """Run the call with these arguments in place of the model's."""
        return cls(action="edit", arguments=arguments)

    @classmethod
    def reject(cls, reason: str = "") -> Self:
        """Do not run the call. The model gets an error result with the `reason`."""
        return cls(action="reject", reason=reason)


class EditRemarks:
    """The hooks that tell the model about a person's edit."""

    @mirrored
    def wrap_tool(
        self, call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], ToolResult]
    ) -> ToolResult:
        """Add the edited arguments to the message of a `ToolError`.

        An error skips `after_tool`, so the model would otherwise blame the arguments that it sent.
        """
        return run_sync(self._wrap_tool(call, ctx, proceed), ctx)

    def _wrap_tool(self, call: ToolCall, ctx: Context, proceed: Callable[..., Any]) -> Routine[ToolResult]:
        try:
            result: ToolResult = yield Either(partial(proceed, call), partial(proceed, call))
            return result
        except ToolError as error:
            if call.extra.pop("edited", False):
                error.args = (f"{error}{edit_remark(call.arguments)}",)
            raise

    def after_tool(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
        """Add the edited arguments to the result, since the conversation shows only the model's own."""
        if not call.extra.pop("edited", False) or "direct" in call.extra:
            return None
        return result.model_copy(
            update={"content": [*result.content, Text(text=edit_remark(call.arguments))]}
        )


class ToolApproval(EditRemarks):
    """Middleware that interrupts the run before a tool call, so that a person can approve it.

    `tools` are the tools that need approval, or their names. By default all do. With `when`, only a call for
    which `when(call)` is true needs approval.

    The interrupt's info has the `tool`, its `arguments` and the `call_id`, and the answer is an `Approval`. A
    call that has no answer after `timeout` seconds is rejected. Once a call has been put to a person,
    it follows the answer, even if these settings have changed or the middleware is gone.
    """

    def __init__(
        self,
        tools: Sequence[str | Tool | Callable[..., Any]] | None = None,
        *,
        when: Callable[[ToolCall], bool | Awaitable[bool]] | None = None,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(tools, list | tuple | set | None):
            raise GraphError(f"ToolApproval takes a list of tools or their names, not {tools!r}.")
        self.tool_names = None if tools is None else [_name(each) for each in tools]
        self._when, self._timeout = when, timeout

    @mirrored
    def before_tool(self, call: ToolCall, ctx: Context) -> ToolCall | ToolResult | None:
        """Ask for approval if `call` needs it, and then let the call through, edit it or reject it."""
        return run_sync(self._before_tool(call, ctx), ctx)

    def _before_tool(self, call: ToolCall, ctx: Context) -> Routine[ToolCall | ToolResult | None]:
        if self.tool_names is not None and call.name not in self.tool_names:
            return None
        if self._when and not (yield partial(self._when, call)):
            return None
        # Earlier questions may have to be read from the store.
        decided: ToolCall | ToolResult | None = yield lambda: _decide(
            call, ctx, _next_answered(ctx), self._timeout
        )
        return decided


class _FollowAnswers(EditRemarks):
    """Middleware that applies the answers about a call which no `ToolApproval` has taken.

    The `last` one, next to the tool, applies all that are left. Any other applies only those that were given
    for the arguments which the call has at its place in the chain.
    """

    def __init__(self, *, exact: bool, last: bool = False) -> None:
        """With `exact`, later middleware may not change the arguments that the person agreed to."""
        self._exact, self._last = exact, last

    def before_tool(self, call: ToolCall, ctx: Context) -> ToolCall | ToolResult:
        while question := _next_answered(ctx):
            if not self._last and question != _question(call):
                break
            if isinstance(decided := _decide(call, ctx, question), ToolResult):
                return decided
            call = decided or call
            if self._exact:
                call = call.model_copy(update={"extra": {**call.extra, "restored": call.arguments}})
        if self._last and call.extra.pop("restored", call.arguments) != call.arguments:
            # Middleware has changed what the person agreed to, and may have done so before they saw it too.
            return _decide(call, ctx, None) or call
        return call


def was_answered(ctx: Context) -> bool:
    """Whether a person has answered about the task's call, and this attempt has yet to apply the answer."""
    return _next_answered(ctx) is not None


def following_answers(middleware: Sequence[Any]) -> list[Any]:
    """The middleware for a call that a person has answered about.

    The `ToolApproval` that asked may no longer want to, or may be gone. So its answer is also looked for at
    each place in the chain after the last `ToolApproval`. If none is left, nothing shows which middleware
    was meant to come after it, so the tool runs only with the very arguments that the person agreed to.
    """
    owners = [getattr(getattr(each, "before_tool", None), "__self__", None) for each in middleware]
    start = max((n + 1 for n, owner in enumerate(owners) if isinstance(owner, ToolApproval)), default=0)
    rest = [layer for each in middleware[start:] for layer in (_FollowAnswers(exact=not start), each)]
    return [*middleware[:start], *rest, _FollowAnswers(exact=False, last=True)]


def _question(call: ToolCall) -> dict[str, Any]:
    return {"tool": call.name, "arguments": call.parse_arguments(), "call_id": call.id}


def _next_answered(ctx: Context) -> dict[str, Any] | None:
    """The oldest question about the task's call whose answer the attempt has not read."""
    for info in ctx.unread_questions(_KEY):
        if isinstance(info, dict) and info.keys() == {"tool", "arguments", "call_id"}:
            return info
    return None


def _decide(
    call: ToolCall, ctx: Context, answered: dict[str, Any] | None, timeout: float | None = None
) -> ToolCall | ToolResult | None:
    """Apply the answer to the question `answered`, or else ask about the call. Returns as `before_tool`."""
    question = answered or _question(call)
    answer = ask_approval(question, ctx, _KEY, timeout)
    if answer.action == "reject":
        return ToolResult.error(rejection(answer))
    call.extra.pop("restored", None)
    edited, as_shown = answer.action == "edit", question["arguments"] == call.parse_arguments()
    if as_shown and not edited:
        return None
    # An approval is for the arguments that the person saw, even if earlier middleware now gives others.
    arguments = json.dumps(
        answer.arguments if edited else question["arguments"], ensure_ascii=False, default=str
    )
    marks = {**({"edited": True} if edited else {}), **({} if as_shown else {"restored": arguments})}
    return call.model_copy(update={"arguments": arguments, "extra": {**call.extra, **marks}})


def ask_approval(question: dict[str, Any], ctx: Context, key: str, timeout: float | None) -> Approval:
    """Interrupt the run with a question about a call. No answer within `timeout` rejects the call."""
    answer = ctx.interrupt(
        question,
        key=key,
        type=Approval | bool | Literal["approve", "reject"],
        timeout=timeout,
        default=Approval.reject("Nobody answered in time."),
    )
    if isinstance(answer, Approval):
        return answer
    return Approval.approve() if answer in (True, "approve") else Approval.reject()


def rejection(answer: Approval) -> str:
    """What the model is told about a call that was rejected."""
    return f"The user rejected this call, and it did not run. {answer.reason}".strip()


def edit_remark(arguments: str) -> str:
    """What is added to the result of a call that was edited."""
    return f"\n(The user changed the arguments to {arguments}.)"


def _name(given: Any) -> str:
    return given if isinstance(given, str) else str(getattr(given, "name", None) or given.__name__)
