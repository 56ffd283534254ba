"""`Tool` and `@tool`: a function that a model can call."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypedDict, Unpack, overload

from pydantic import BaseModel, Field, PydanticUserError, ValidationError
from pydantic_core import to_jsonable_python

from orchestrator import Context, GraphError, Limit, Retry, Stream, register_type

from .blocks import Media, Text, ToolCall, ToolResult
from .chunks import join_blocks
from .errors import ToolError
from .messages import Message, explain
from .schemas import parameters_model, read_docstring, schema_of

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@register_type
class ToolSpec(BaseModel):
    """What a model is told about a tool. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    queue: str | None
    retry: Retry | None
    timeout: float | None
    limits: Sequence[Limit]
    then: Any


@dataclass(frozen=True, eq=False)
class Tool:
    """A function with what a model needs to call it, and how its tasks run. Calling it calls the function.

    `validate` turns a call's arguments into the function's keyword arguments, or raises `ToolError`. With
    `then`, a graph or any other node gets what the function returned, and its output is the result.
    """

    name: str
    description: str
    parameters: dict[str, Any] = field(repr=False)
    fn: Callable[..., Any] = field(repr=False)
    _: KW_ONLY
    validate: Callable[[dict[str, Any]], dict[str, Any]] = field(default=dict, repr=False)
    queue: str | None = None
    retry: Retry | None = None
    timeout: float | None = None
    limits: Sequence[Limit] = ()
    then: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise GraphError(
                f"A tool cannot be named {self.name!r}. Pass name= with 1 to 64 of A-Z, a-z, 0-9, _ and -."
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(name=self.name, description=self.description, parameters=self.parameters)

    @property
    def is_async(self) -> bool:
        return is_async(self.fn)

    def with_options(self, **options: Unpack[ToolOptions]) -> Tool:
        """The same tool with another name, description or policy."""
        return replace(self, **options)

    def run(self, call: ToolCall, ctx: Context) -> Any:
        """Validate the arguments, and give what a sync function returns, or its pieces joined."""
        value = self._start(call, ctx)
        if inspect.iscoroutine(value):  # A plain decorator hides that a function is async.
            value = asyncio.run(value)
        if not isinstance(value, Iterator | AsyncIterator):
            return value
        with Stream(value) as chunks:
            return _joined([_emit_chunk(chunk, call, ctx) for chunk in chunks])

    async def arun(self, call: ToolCall, ctx: Context) -> Any:
        """`run` for an async function."""
        value = self._start(call, ctx)
        value = await value if inspect.isawaitable(value) else value
        if not isinstance(value, Iterator | AsyncIterator):
            return value
        async with Stream(value) as chunks:
            return _joined([_emit_chunk(chunk, call, ctx) async for chunk in chunks])

    def _start(self, call: ToolCall, ctx: Context) -> Any:
        arguments = self.validate(call.parse_arguments())
        if "ctx" in inspect.signature(self.fn).parameters:
            arguments["ctx"] = ctx
        return self.fn(**arguments)


@overload
def tool(fn: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a `Tool` of a function: sync or async, plain or a generator.

    Its name, docstring and signature describe it to the model. A parameter named `ctx` gets the `Context`.
    """
    names = dict(sys._getframe(1).f_locals)
    return functools.partial(_infer, options, names) if fn is None else _infer(options, names, fn)


def as_tools(given: Sequence[Tool | Callable[..., Any]]) -> list[Tool]:
    """Plain functions become tools. Raises `GraphError` if two have one name."""
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise GraphError(f"Tools go in a list, and this is a {type(given).__name__}.")
    tools = [each if isinstance(each, Tool) else tool(each) for each in given]
    if twice := repeated([each.name for each in tools]):
        raise GraphError(f"Two tools are named {twice!r}. Rename one: tool.with_options(name=...).")
    return tools


def repeated(names: Sequence[str]) -> str | None:
    """The first name that occurs more than once."""
    return next((name for name in names if names.count(name) > 1), None)


def allowed_names(options: Mapping[str, Any]) -> list[str] | None:
    """The option `allowed_tools`, which may be a single name. None allows every tool."""
    allowed = options.get("allowed_tools")
    return None if allowed is None else [allowed] if isinstance(allowed, str) else list(allowed)


def as_result(value: Any) -> ToolResult:
    """What a tool gave, for the model: text and media as they are, and anything else as JSON."""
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
    if not isinstance(value, str):
        # Pydantic's own writer refuses the lone surrogates in a file name that is not UTF-8.
        value = json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False, separators=(",", ":"))
    return [Text(text=value)]


def is_async(fn: Callable[..., Any]) -> bool:
    inner = (fn, getattr(fn, "__call__", None))  # noqa: B004
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in inner)


def await_if_needed(result: Any, ctx: Context) -> Any:
    """What a callback gave, whether it is sync or async."""
    return ctx.wait(result) if inspect.isawaitable(result) else result


def _infer(options: ToolOptions, names: Mapping[str, Any], fn: Callable[..., Any]) -> Tool:
    if isinstance(fn, Tool):
        return fn.with_options(**options)
    if hasattr(fn, "as_tool"):
        raise GraphError(f"{fn!r} is not a tool yet. Pass agent.as_tool().")
    if not callable(fn):
        raise GraphError(f"A {type(fn).__name__} cannot be a tool. Pass a function, and a name as name=.")
    inner = getattr(fn, "func", fn)
    name = options.get("name", getattr(inner, "__name__", type(inner).__name__))
    description, described = read_docstring(inner)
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


def _emit_chunk(chunk: Any, call: ToolCall, ctx: Context) -> ToolResult:
    """Tell the run's readers of one piece of a result."""
    result = as_result(chunk)
    if not isinstance(chunk, str | Text | Media | ToolResult | Message):
        result.content.append(Text(text="\n"))
    ctx.emit(Message.tool(call, *result.content, is_error=result.is_error))
    return result


def _joined(chunks: list[ToolResult]) -> ToolResult:
    content: list[Any] = join_blocks(part for chunk in chunks for part in chunk.content)
    return ToolResult(content=content, is_error=any(chunk.is_error for chunk in chunks))
