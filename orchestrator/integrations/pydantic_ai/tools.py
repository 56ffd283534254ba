"""Pydantic AI's tools and toolsets as tools of our agents."""

from __future__ import annotations

import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, get_args, get_type_hints

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolFailed, ToolReturn
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset, PrefixedToolset
from pydantic_ai.usage import RunUsage

from orchestrator import Context, GraphError, to_jsonable
from orchestrator.ai import Text, Tool, ToolCall, ToolError, ToolResult
from orchestrator.ai.approval import edit_remark, rejection
from orchestrator.ai.messages import explain

from ..adapted_tools import AdaptedTool, agent_state
from . import deferred
from .deps import MakeDeps, deps_reader
from .history import blocks, from_state, tool_result
from .usage import count_delegated

_UNSUPPORTED = {
    "prepare": "An agent's tools are fixed when it is built. A before_model hook can hide one.",
    "defer_loading": "Our agents do not search for tools.",
    "sequential": "Pass sequential_tools=True to the agent instead.",
}


def with_deps(tools: Any, deps: MakeDeps) -> list[Tool]:
    """Our `Tool`s for a Pydantic AI tool or toolset, or for a list of them, with deps that the worker makes.

    `deps(ctx)` is called for each tool call, and may be async.
    """
    return [
        made for each in (tools if isinstance(tools, Sequence) else [tools]) for made in as_tools(each, deps)
    ]


def as_tools(given: Any, deps: MakeDeps | None = None) -> list[Tool]:
    if isinstance(given, pydantic_ai.Tool):
        return [_Calls(given, FunctionToolset([given]), deps).tool()]
    if isinstance(given, CombinedToolset):
        return [made for each in given.toolsets for made in as_tools(each, deps)]
    if isinstance(given, PrefixedToolset):
        return [
            each.with_options(name=f"{given.prefix}_{each.name}") for each in as_tools(given.wrapped, deps)
        ]
    if not isinstance(given, FunctionToolset):
        raise GraphError(
            f"A {type(given).__name__} cannot be among an agent's tools, which are fixed when it is built. "
            "Pass a Tool, or a FunctionToolset, which may be prefixed or combined. "
            "For MCP, use mcp_tools(...)."
        )
    if _has_instructions(given):
        raise GraphError(
            f"The {given.label} has instructions, which the model would not get. "
            "Put them in the agent's instruction, and pass *toolset.tools.values()."
        )
    return [_Calls(each, given, deps).tool() for each in given.tools.values()]


class _Calls:
    """Answers the calls of one tool of a toolset."""

    def __init__(
        self, tool: pydantic_ai.Tool[Any], toolset: FunctionToolset[Any], deps: MakeDeps | None
    ) -> None:
        for option, remedy in _UNSUPPORTED.items():
            if getattr(tool, option):
                raise GraphError(f"The tool {tool.name!r} has {option}=, which is not supported. {remedy}")
        self._tool, self._toolset = tool, toolset
        remedy = "with_deps(tool, lambda ctx: ...)"
        self._deps = deps_reader(_deps_type(tool), deps, f"The tool {tool.name!r}", remedy)

    def tool(self) -> Tool:
        tool = self._tool
        return AdaptedTool(tool.name, tool.description or "", tool.function_schema.json_schema, self.answer)

    async def answer(self, call: ToolCall, ctx: Context) -> ToolResult:
        run = _run_context(await self._deps(ctx), self._tool.name, call.id)
        if self._tool.takes_ctx and (state := agent_state(ctx)):
            run.messages = from_state(each for each in state.messages if not each.extra.get("pending"))
        try:
            return await self._with_answers(call, ctx, run)
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from None
        finally:
            await count_delegated(ctx, run.usage)

    async def _with_answers(self, call: ToolCall, ctx: Context, run: RunContext[Any]) -> ToolResult:
        """Call the tool. Each time that it defers the call, ask a person, and follow the answer."""
        arguments, remarks = call.parse_arguments(), []
        while True:
            # An answer is for the arguments that the person saw, and the tool need not ask for it again.
            if (question := deferred.already_asked(ctx)) is None:
                try:
                    result = await self._call(arguments, run)
                    break
                except (ApprovalRequired, CallDeferred) as error:
                    if run.tool_call_approved and isinstance(error, ApprovalRequired):
                        raise ToolError("The tool asked for approval of a call that was approved.") from None
                    question = deferred.question(call.name, arguments, call.id, error.metadata)
                    question |= {"external": True} if isinstance(error, CallDeferred) else {}
            answer = deferred.ask(question, ctx)
            if "external" in question:
                result = answer
                break
            if answer.action == "reject":
                return ToolResult.error(rejection(answer))
            arguments, run.tool_call_approved = question["arguments"], True
            if answer.action == "edit":
                arguments = answer.arguments
                remarks = [Text(text=edit_remark(json.dumps(arguments, ensure_ascii=False, default=str)))]
        returned = result if isinstance(result, ToolReturn) else ToolReturn(result)
        content = tool_result(ToolReturnPart(call.name, returned.return_value)).content
        extra = {} if returned.metadata is None else {"artifact": to_jsonable(returned.metadata)}
        return ToolResult(content=[*content, *blocks(returned.content or ()), *remarks], extra=extra)

    async def _call(self, arguments: dict[str, Any], run: RunContext[Any]) -> Any:
        tool = await self._toolset.get_tool_for_tool_def(self._tool.tool_def, run)
        try:
            validated = tool.args_validator.validate_json(json.dumps(arguments, default=str))
        except ValidationError as error:
            raise ToolError(f"Invalid arguments for {self._tool.name!r}. {explain(error)}") from None
        if tool.args_validator_func and inspect.isawaitable(
            checked := tool.args_validator_func(run, **validated)
        ):
            await checked
        if self._tool.requires_approval and not run.tool_call_approved:
            raise ApprovalRequired
        return await self._toolset.call_tool(self._tool.name, validated, run, tool)


def _run_context(deps: Any, tool: str | None = None, call_id: str | None = None) -> RunContext[Any]:
    def refuse(*_: Any) -> NoReturn:
        raise GraphError("ctx.model cannot be called in a tool of an Orchestrator agent. Name a model.")

    return RunContext(
        deps=deps, model=FunctionModel(refuse), usage=RunUsage(), tool_name=tool, tool_call_id=call_id
    )


def _deps_type(tool: pydantic_ai.Tool[Any]) -> Any:
    """The `T` of a first parameter that is annotated `RunContext[T]`."""
    with suppress(NameError, TypeError, LookupError):
        if tool.takes_ctx:
            first = next(iter(inspect.signature(tool.function).parameters))
            return get_args(get_type_hints(tool.function)[first])[0]
    return Any


def _has_instructions(toolset: FunctionToolset[Any]) -> bool:
    """Only a coroutine tells. A toolset that has none gives None without waiting for anything."""
    reading = toolset.get_instructions(_run_context(None))
    try:
        reading.send(None)
    except StopIteration as returned:
        return bool(returned.value)
    except Exception:  # A function that makes instructions has run.
        return True
    reading.close()
    return True
