"""`Tool` and `@tool`: a function that a model can call."""

from __future__ import annotations

import functools
import inspect
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypedDict, Unpack, overload

from pydantic import BaseModel, Field, PydanticUserError, ValidationError

from orchestrator import Context, GraphError, Limit, Retry, Stream, register_type
from orchestrator.adapters import GRAPHS, TOOLS, adapter_of
from orchestrator.callables import name_of, unwrapped, wraps_async

from .awaiting import as_async
from .blocks import Media, Text, ToolCall, ToolResult
from .chunks import join_blocks
from .errors import ToolError
from .json_text import json_text
from .messages import Message, explain
from .schemas import parameters_model, read_docstring, schema_of
from .unlisted import with_markers

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@register_type
class ToolSpec(BaseModel):
    """What a model is told about a tool. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})


class ToolOptions(TypedDict, total=False):
    """The keyword options of `tool`. Each sets the field of `Tool` that has its name."""

    name: str
    description: str
    queue: str | None
    retry: Retry | None
    timeout: float | None
    limits: Sequence[Limit]
    then: Any


@dataclass(frozen=True, eq=False)
class Tool:
    """A function that a model can call, usually made with `tool`. Calling a `Tool` calls its function."""

    name: str
    """The name that the model calls: 1 to 64 letters, digits, underscores and hyphens."""
    description: str
    """What the model is told about the tool."""
    parameters: dict[str, Any] = field(repr=False)
    """The JSON Schema of the arguments."""
    fn: Callable[..., Any] = field(repr=False)
    """The function. If it has a parameter named `ctx`, that gets the task's `Context`."""
    _: KW_ONLY
    validate: Callable[[dict[str, Any]], dict[str, Any]] = field(default=dict, repr=False)
    """Turns a call's arguments into the function's keyword arguments, or raises `ToolError`."""
    queue: str | None = None
    """The queue on which the tool's calls run."""
    retry: Retry | None = None
    """How a call that raised is retried."""
    timeout: float | None = None
    """The time limit of a call, in seconds."""
    limits: Sequence[Limit] = ()
    """Fleet-wide limits on the tool's calls."""
    then: Any = field(default=None, repr=False)
    """A graph or any other node that gets what the function returned. Its output is the tool's result."""
    annotations: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What an MCP server says about the tool, such as `destructiveHint`. The model is not told."""
    returns_directly: bool = False
    """Whether an agent takes the tool's result as its answer, as if `return_directly` named the tool."""

    def __post_init__(self) -> None:
        if not TOOL_NAME.fullmatch(self.name):
            raise GraphError(
                f"A tool cannot be named {self.name!r}. Pass name= with 1 to 64 of A-Z, a-z, 0-9, _ and -."
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    @property
    def spec(self) -> ToolSpec:
        """What a model is told about the tool."""
        return ToolSpec(name=self.name, description=self.description, parameters=self.parameters)

    @property
    def is_async(self) -> bool:
        """Whether the function, or one that it decorates, is a coroutine function or an async generator."""
        return wraps_async(self.fn)

    def with_options(self, **options: Unpack[ToolOptions]) -> Tool:
        """A copy of the tool with other `options`, which are those of `tool`."""
        return replace(self, **options)

    def run(self, call: ToolCall, ctx: Context) -> Any:
        """Validate the arguments of `call`, call a sync function with them, and give what it returns.

        If the function is a generator, each chunk is emitted through `ctx`, and the chunks are joined into
        one `ToolResult`.
        """
        value = self.fn(**self._arguments(call, ctx))
        if inspect.isawaitable(value) or _only_async(value):  # As from a lambda that calls an async function.
            return ctx.wait(_gathered(value, call, ctx))
        if not isinstance(value, Iterator):
            return value
        with Stream(value) as chunks:
            return _joined([_emit_chunk(chunk, call, ctx) for chunk in chunks])

    async def arun(self, call: ToolCall, ctx: Context) -> Any:
        """Do what `run` does, for an async function."""
        return await _gathered(as_async(self.fn)(**self._arguments(call, ctx)), call, ctx)

    def _arguments(self, call: ToolCall, ctx: Context) -> dict[str, Any]:
        arguments = self.validate(call.parse_arguments())
        if "ctx" in inspect.signature(self.fn).parameters:
            arguments["ctx"] = ctx
        return arguments


@overload
def tool(fn: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a `Tool` of the function `fn`, which may be sync or async, and may be a generator.

    Use it as `@tool`, as `@tool(...)` or as a plain call. The function's name, docstring and signature
    describe it to the model, unless `name` or `description` is given. A parameter named `ctx` gets the
    `Context`.

    `queue`, `retry`, `timeout` and `limits` apply to the task of each call, as they do to a node. `then` is a
    graph or other node that gets what the function returned, and whose output is the result.
    """
    names = dict(sys._getframe(1).f_locals)
    return functools.partial(_infer, options, names) if fn is None else _infer(options, names, fn)


def as_tools(given: Sequence[object]) -> list[Tool]:
    """Make tools of the plain functions and other frameworks' tools in `given`.

    Raises `GraphError` if two tools have the same name.
    """
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise GraphError(f"Tools go in a list, and this is a {type(given).__name__}.")
    tools = with_markers(given)
    tools[:] = [made for each in tools for made in tools_of(each)]
    if twice := repeated([each.name for each in tools]):
        raise GraphError(f"Two tools are named {twice!r}. Rename one: tool.with_options(name=...).")
    return tools


def tools_of(given: Any) -> list[Tool]:
    """The tool for one item of a list of tools. Another framework's toolset may give several."""
    if adapter := adapter_of(given, TOOLS):
        return list(adapter.load().as_tools(given))
    return [given if isinstance(given, Tool) else tool(given)]


def repeated(names: Sequence[str]) -> str | None:
    """The first name that occurs more than once."""
    return next((name for name in names if names.count(name) > 1), None)


def allowed_names(options: Mapping[str, Any]) -> list[str] | None:
    """The option `allowed_tools`, which may be a single name. None allows every tool."""
    allowed = options.get("allowed_tools")
    return None if allowed is None else [allowed] if isinstance(allowed, str) else list(allowed)


def as_result(value: Any) -> ToolResult:
    """A tool's return value as a result for the model. Text and media stay, and other values become JSON."""
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, Message):
        return ToolResult(content=[Text(text=value.text), *(b for b in value.blocks if isinstance(b, Media))])
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Text | Media) for part in parts):
        return ToolResult(content=[each for part in parts for each in _parts(part)])
    return ToolResult(content=_parts(value))


def _parts(value: Any) -> list[Text | Media]:
    if isinstance(value, Text | Media):
        return [value]
    return [Text(text=value if isinstance(value, str) else json_text(value))]


def _infer(options: ToolOptions, names: Mapping[str, Any], fn: Callable[..., Any]) -> Tool:
    """Build a tool from a function. `names` are the caller's locals, which annotations may refer to."""
    if isinstance(fn, Tool):
        return fn.with_options(**options)
    if adapter_of(fn, TOOLS):
        if len(made := tools_of(fn)) != 1:
            raise GraphError(f"This {type(fn).__name__} has {len(made)} tools. Pass one of them.")
        return made[0].with_options(**options)
    if adapter_of(fn, GRAPHS):
        raise GraphError(
            f"Another framework's {type(fn).__name__} is not a tool yet. "
            "Pass it as then= to a tool that returns its input."
        )
    if hasattr(fn, "as_tool"):
        raise GraphError(f"{fn!r} is not a tool yet. Pass agent.as_tool().")
    if not callable(fn):
        raise GraphError(f"A {type(fn).__name__} cannot be a tool. Pass a function, and a name as name=.")
    name = options.get("name", name_of(fn))
    # A callable object may be described by its class or by its `__call__`. A partial describes only itself.
    sources = [each for each in unwrapped(fn) if not isinstance(each, functools.partial)]
    texts = [read_docstring(each) for each in sources if each.__doc__ != functools.partial.__doc__]
    description = next((text for text, _ in texts if text), "")
    described = {key: said for _, parameters in reversed(texts) for key, said in parameters.items()}
    try:
        model = parameters_model(fn, described, names)
        parameters = schema_of(model)
    except (TypeError, NameError, PydanticUserError) as error:
        reason = str(error).partition("\n")[0].partition(" Set `")[0].rstrip(".")
        raise GraphError(f"The tool {name!r} cannot be described to a model: {reason}.") from error
    del parameters["title"]

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            values = model.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Invalid arguments for {name!r}. {explain(error)}") from None
        return {str(info.alias): getattr(values, key) for key, info in model.model_fields.items()}

    return Tool(name, description, parameters, fn, validate=validate).with_options(**options)


async def _gathered(value: Any, call: ToolCall, ctx: Context) -> Any:
    """What an async tool gave: `value` awaited, with its chunks emitted and joined if it has any."""
    value = await value if inspect.isawaitable(value) else value
    if not isinstance(value, Iterator | AsyncIterator):
        return value
    async with Stream(value) as chunks:
        return _joined([_emit_chunk(chunk, call, ctx) async for chunk in chunks])


def _only_async(value: Any) -> bool:
    return isinstance(value, AsyncIterator) and not isinstance(value, Iterator)


def _emit_chunk(chunk: Any, call: ToolCall, ctx: Context) -> ToolResult:
    """Emit one chunk of a generator tool's output as a progress event, and return it as a result."""
    result = as_result(chunk)
    if not isinstance(chunk, str | Text | Media | ToolResult | Message):
        result.content.append(Text(text="\n"))
    ctx.emit(Message.tool(call, *result.content, is_error=result.is_error))
    return result


def _joined(chunks: list[ToolResult]) -> ToolResult:
    content: list[Any] = join_blocks(part for chunk in chunks for part in chunk.content)
    return ToolResult(content=content, is_error=any(chunk.is_error for chunk in chunks))
