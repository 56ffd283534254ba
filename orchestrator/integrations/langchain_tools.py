"""LangChain's tools as tools of our agents."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, get_args, get_origin, get_type_hints

from langchain_core import messages as theirs
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import ValidationError

from orchestrator import Context, GraphError, to_jsonable
from orchestrator.ai import Media, Message, Text, Tool, ToolCall, ToolError, ToolResult
from orchestrator.ai.blocks import json_object
from orchestrator.ai.json_text import json_text
from orchestrator.ai.messages import explain

from .adapted_tools import AdaptedTool, agent_state

Injector = Callable[[ToolCall, Context], Any]
"""Gives an argument that the model does not see. It raises `KeyError` for a session value that is not set."""

_NO_COMMAND = "Only a LangGraph graph can carry one out. Return the result itself."


def as_tools(given: BaseTool) -> list[Tool]:
    calls, described = _Calls(given), convert_to_openai_function(given)
    # The default `_arun` only calls `_run` on a thread.
    is_async = getattr(given, "coroutine", type(given)._arun is not BaseTool._arun)
    answer = calls.aanswer if is_async else calls.answer
    parameters = described["parameters"]
    return [
        AdaptedTool(given.name, given.description, parameters, answer, returns_directly=given.return_direct)
    ]


class _Calls:
    """Answers the calls of one tool."""

    def __init__(self, tool: BaseTool) -> None:
        self._tool, hints = tool, {}
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        with suppress(NameError, TypeError):
            hints = get_type_hints(function, include_extras=True)
        returns = hints.pop("return", None)
        if any(_langgraph_class(each) == "Command" for each in (returns, *get_args(returns))):
            raise GraphError(f"The tool {tool.name!r} returns a Command. {_NO_COMMAND}")
        hints |= get_all_basemodel_annotations(tool.get_input_schema())
        self._injectors = {name: how for name, hint in hints.items() if (how := self._injector(name, hint))}

    def answer(self, call: ToolCall, ctx: Context) -> ToolResult:
        with self._errors_for_the_model():
            return self._result(self._tool.invoke(self._input(call, ctx), _config(ctx)))

    async def aanswer(self, call: ToolCall, ctx: Context) -> ToolResult:
        with self._errors_for_the_model():
            return self._result(await self._tool.ainvoke(self._input(call, ctx), _config(ctx)))

    def _injector(self, name: str, hint: Any) -> Injector | None:
        if _langgraph_class(hint) == "ToolRuntime":
            runtime = get_origin(hint) or hint
            return lambda call, ctx: runtime(
                state=_state(ctx),
                context=_context(hint, ctx),
                config=_config(ctx),
                stream_writer=ctx.emit,
                tool_call_id=call.id,
                store=None,
            )
        for mark in get_args(hint)[1:]:
            cls = mark if isinstance(mark, type) else type(mark)
            if _langgraph_class(cls) == "InjectedStore":
                raise GraphError(
                    f"The tool {self._tool.name!r} takes LangGraph's store as {name!r}, which only "
                    "a LangGraph graph has. Write it as one of our tools, with ctx.memory."
                )
            if _langgraph_class(cls) == "InjectedState":
                field = getattr(mark, "field", None)
                return lambda _, ctx: _state(ctx)[field] if field else _state(ctx)
            if issubclass(cls, InjectedToolCallId):
                return lambda call, _: call.id
            if issubclass(cls, InjectedToolArg):
                return lambda _, ctx: _state(ctx)[name]
        return None

    def _input(self, call: ToolCall, ctx: Context) -> dict[str, Any]:
        arguments = call.parse_arguments()
        for name, inject in self._injectors.items():
            arguments.pop(name, None)  # The model may not choose it.
            with suppress(KeyError):  # The tool's validation reports it, unless it has a default.
                arguments[name] = inject(call, ctx)
        return {"type": "tool_call", "name": self._tool.name, "args": arguments, "id": call.id}

    @contextmanager
    def _errors_for_the_model(self) -> Iterator[None]:
        try:
            yield
        except ToolException as error:
            raise ToolError(str(error)) from None
        except ValidationError as error:
            problem = f"Invalid arguments for {self._tool.name!r}. {explain(error)}"
            if any(name in self._injectors for each in error.errors() for name in each["loc"][:1]):
                raise GraphError(f"{problem}. An injected argument comes from the session values.") from None
            raise ToolError(problem) from None

    def _result(self, output: Any) -> ToolResult:
        if not isinstance(output, theirs.ToolMessage):
            raise GraphError(
                f"The tool {self._tool.name!r} returned a {type(output).__name__}. {_NO_COMMAND}"
            )
        extra = {} if output.artifact is None else {"artifact": to_jsonable(output.artifact)}
        content = [_block(dict(block)) for block in output.content_blocks]
        return ToolResult(content=content, is_error=output.status == "error", extra=extra)


def _langgraph_class(hint: Any) -> str | None:
    """The name of the class, if it is one of LangGraph's. That package need not be installed."""
    cls = get_origin(hint) or hint
    return cls.__name__ if isinstance(cls, type) and cls.__module__.startswith("langgraph.") else None


def _config(ctx: Context) -> RunnableConfig:
    return {"configurable": {**ctx.options.get("configurable", {}), "thread_id": ctx.thread}}


def _context(runtime: Any, ctx: Context) -> Any:
    """The run's option `context`. As in LangGraph, a dict becomes the `T` of `ToolRuntime[T]`."""
    given, wanted = ctx.options.get("context"), next(iter(get_args(runtime)), Any)
    return (
        wanted(**given)
        if isinstance(given, dict) and isinstance(wanted, type) and wanted is not Any
        else given
    )


def _state(ctx: Context) -> dict[str, Any]:
    """The session values and the conversation, in the form of a LangGraph agent's state."""
    if (state := agent_state(ctx)) is None:
        return {}
    said = [message for message in state.messages if not message.extra.get("pending")]
    return {**state.values, "messages": [each for message in said for each in _messages(message)]}


def _messages(message: Message) -> list[theirs.BaseMessage]:
    if message.role == "tool":
        return [
            theirs.ToolMessage(
                result.text,
                tool_call_id=result.call_id,
                name=result.name,
                status="error" if result.is_error else "success",
                artifact=result.extra.get("artifact"),
            )
            for result in message.tool_results
        ]
    if message.role == "assistant":
        calls = [
            {"id": call.id, "name": call.name, "args": json_object(call.arguments) or {}}
            for call in message.tool_calls
        ]
        return [theirs.AIMessage(message.text, tool_calls=calls)]
    return [(theirs.HumanMessage if message.role == "user" else theirs.SystemMessage)(message.text)]


def _block(block: dict[str, Any]) -> Text | Media:
    if block["type"] in ("image", "audio", "video", "file") and (block.get("url") or block.get("base64")):
        fields = {"url": block.get("url"), "data": block.get("base64"), "mime_type": block.get("mime_type")}
        return Media(kind=block["type"], **{name: value for name, value in fields.items() if value})
    return Text(text=block["text"] if "text" in block else json_text(block.get("value", block)))
