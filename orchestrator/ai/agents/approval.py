"""`ToolApproval`: a person approves, edits or rejects a call before it runs."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from orchestrator import Context, GraphError

from ..blocks import Text, ToolCall, ToolResult
from ..errors import ToolError
from ..tools import Tool, await_if_needed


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


class ToolApproval:
    """Middleware that interrupts the run before a tool call, so that a person can approve it.

    `tools` are the tools that need approval, or their names. By default all do. With `when`, only a call for
    which `when(call)` is true needs approval.

    The interrupt's info has the `tool`, its `arguments` and the `call_id`, and the answer is an `Approval`. A
    call that has no answer after `timeout` seconds is rejected.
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

    def before_tool(self, call: ToolCall, ctx: Context) -> ToolCall | ToolResult | None:
        """Ask for approval if `call` needs it, and then let the call through, edit it or reject it."""
        if self.tool_names is not None and call.name not in self.tool_names:
            return None
        if self._when and not await_if_needed(self._when(call), ctx):
            return None
        answer = ctx.interrupt(
            {"tool": call.name, "arguments": call.parse_arguments(), "call_id": call.id},
            type=Approval | bool | Literal["approve", "reject"],
            timeout=self._timeout,
            default=Approval.reject("Nobody answered in time."),
        )
        if not isinstance(answer, Approval):
            answer = Approval.approve() if answer in (True, "approve") else Approval.reject()
        if answer.action == "reject":
            return ToolResult.error(
                f"The user rejected this call, and it did not run. {answer.reason}".strip()
            )
        if answer.action == "approve":
            return None
        edited = json.dumps(answer.arguments, ensure_ascii=False, default=str)
        return call.model_copy(update={"arguments": edited, "extra": {**call.extra, "edited": True}})

    def wrap_tool(
        self, call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], ToolResult]
    ) -> ToolResult:
        """Add the edited arguments to the message of a `ToolError`.

        An error skips `after_tool`, so the model would otherwise blame the arguments that it sent.
        """
        try:
            return proceed(call)
        except ToolError as error:
            if call.extra.pop("edited", False):
                error.args = (f"{error}{_remark(call)}",)
            raise

    def after_tool(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
        """Add the edited arguments to the result, since the conversation shows only the model's own."""
        if not call.extra.pop("edited", False) or "direct" in call.extra:
            return None
        return result.model_copy(update={"content": [*result.content, Text(text=_remark(call))]})


def _remark(call: ToolCall) -> str:
    return f"\n(The user changed the arguments to {call.arguments}.)"


def _name(given: Any) -> str:
    return given if isinstance(given, str) else str(getattr(given, "name", None) or given.__name__)
