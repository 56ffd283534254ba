"""`ChatModel`: what every model does the same way, whoever provides it."""

from __future__ import annotations

import asyncio
import copy
import inspect
import random
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial, update_wrapper
from typing import Any, Self, TypedDict, TypeVar, Unpack, cast, get_args

from orchestrator import Context, RetryTask, Stream

from .awaiting import blocking
from .blocks import MediaKind
from .chunks import concat_messages
from .errors import RateLimited
from .messages import Message, as_messages
from .metering import MeteredRequest
from .routines import Either, Relay, Routine, aitems, is_mirrored, items, listed, mirrored
from .shortening import with_notes
from .tools import ToolSpec, allowed_names, tools_of
from .unlisted import is_marker, wait_if_unlisted, with_markers

T = TypeVar("T")

RATE_LIMIT_RETRIES = 5
_LONGEST_SLEEP = 60
"""The longest wait for a rate limit outside a graph, in seconds. A longer one raises instead."""


class ModelOptions(TypedDict, total=False):
    """The options of a model call.

    They can be given when a model is made, to `bind`, in a run's options and to a single call. The value None
    unsets an option that an earlier layer set.
    """

    model: str | None
    """The provider's name for the model."""
    temperature: float | None
    """The sampling temperature. Higher values give more varied replies."""
    top_p: float | None
    """The share of the probability mass from which tokens are sampled."""
    max_tokens: int | None
    """The most output tokens, reasoning included."""
    stop: Sequence[str] | None
    """Texts at which the reply ends."""
    reasoning_effort: str | None
    """How much a reasoning model thinks, in the provider's words, such as `low` or `high`."""
    tools: Sequence[Any] | None
    """Tools, functions or `ToolSpec`s. `generate` gets a list of `ToolSpec`."""
    allowed_tools: Sequence[str] | None
    """The names of the only tools to show."""
    server_tools: Sequence[Any] | None
    """Tools that the provider runs: a `WebSearch`, or a dict in the provider's own format."""
    tool_choice: str | None
    """`auto`, `none`, `required`, or the name of a tool."""
    parallel_tool_calls: bool | None
    """Whether one reply may have several tool calls."""
    output_schema: Any
    """A type, or a JSON Schema, that the reply's text must fit."""
    extra_body: Mapping[str, Any] | None
    """Further fields of the request. They are merged with those of earlier layers, not replacing them."""
    accepted_media: Sequence[MediaKind] | None
    """The kinds of media that the model takes, such as `["image"]`. Any other is sent as a note."""
    rate_limit_retries: int | None
    """How many times to repeat a request that met a rate limit, 5 unless set."""


class ChatModel(ABC):
    """The base class of models: a node from messages to a `Message`. A subclass implements `generate`.

    `options` are `ModelOptions`. Those given to a call override those in `ctx.options`, which override those
    bound to the model.
    """

    def __init__(self, **options: Unpack[ModelOptions]) -> None:
        self.options = _overlay({}, options)

    @abstractmethod
    def generate(
        self, messages: list[Message], options: ModelOptions, stream: bool
    ) -> Iterator[Message] | AsyncIterator[Message]:
        """Make one request with `messages` and the final `options`, and yield the reply's chunks.

        If `stream` is false, the caller only wants the whole reply, which may then come as a single chunk.
        Written as an async generator, it holds no thread while it waits.
        """

    def bind(self, **options: Unpack[ModelOptions]) -> Self:
        """A copy of the model with these options laid over its own. The two share their connections."""
        bound = copy.copy(self)
        bound.options = _overlay(self.options, options)
        return bound

    def bind_tools(self, tools: Sequence[Any], tool_choice: str | None = None) -> Self:
        """A copy of the model that offers `tools` in place of any others, with this `tool_choice`."""
        return self.bind(tools=tools, tool_choice=tool_choice)

    def structured(self, type: type[T]) -> Callable[..., T]:
        """A node that asks the model for a value of `type`, and gives the parsed value.

        The node raises `InvalidOutput` if the reply does not fit the type.
        """

        def structured(messages: list[Message] | str, ctx: Context | None = None) -> T:
            return self.invoke(messages, ctx, output_schema=type).parse(type)

        async def on_loop(messages: list[Message] | str, ctx: Context | None = None) -> T:
            reply = await self.ainvoke(messages, ctx, output_schema=type)
            return await asyncio.to_thread(reply.parse, type)  # The type's validators may block.

        structured.__annotations__["return"] = on_loop.__annotations__["return"] = type
        return structured if self._needs_thread else _Structured(structured, on_loop)

    @mirrored
    def invoke(
        self, messages: list[Message] | str, ctx: Context | None = None, **options: Unpack[ModelOptions]
    ) -> Message:
        """Send `messages`, or a user's text, and return the whole reply.

        Inside a node, pass its `ctx`. The run's options then apply, and a rate limit makes the task run again
        later. Without a `ctx`, the call sleeps through a rate limit. `options` apply to this call only.
        """
        return concat_messages(items(_reply(self, messages, options, ctx, False), ctx))

    @mirrored
    def stream(
        self, messages: list[Message] | str, ctx: Context | None = None, **options: Unpack[ModelOptions]
    ) -> Iterator[Message]:
        """Call the model as `invoke` does, and yield the reply in chunks, which `concat_messages` joins."""
        yield from items(_reply(self, messages, options, ctx, True), ctx)

    async def ainvoke(
        self, messages: list[Message] | str, ctx: Context | None = None, **options: Unpack[ModelOptions]
    ) -> Message:
        """Call the model as `invoke` does, without blocking the event loop."""
        if self._needs_thread:
            return await asyncio.to_thread(self.invoke, messages, ctx, **options)
        return concat_messages(await listed(aitems(_reply(self, messages, options, ctx, False))))

    def astream(
        self, messages: list[Message] | str, ctx: Context | None = None, **options: Unpack[ModelOptions]
    ) -> Stream[Message]:
        """Call the model as `stream` does, and return a stream to read with `async for`."""
        return Stream(
            self.stream(messages, ctx, **options)
            if self._needs_thread
            else aitems(_reply(self, messages, options, ctx, True))
        )

    @property
    def _needs_thread(self) -> bool:
        """Whether the model has no async form, or that would skip what a subclass or a patch has changed."""
        has_form = is_mirrored(self.generate) or inspect.isasyncgenfunction(self.generate)
        return not (has_form and is_mirrored(self.invoke) and is_mirrored(self.stream))

    def _agenerate(
        self, messages: list[Message], options: ModelOptions, stream: bool
    ) -> AsyncGenerator[Message, None]:
        """What a `mirrored` `generate` does, on the event loop."""
        raise NotImplementedError

    @property
    def _async_forms(self) -> dict[str, Callable[..., Any]]:
        """What a graph calls in place of `invoke` and `stream`."""
        return {} if self._needs_thread else {"invoke": self.ainvoke, "stream": self._astream}

    async def _astream(
        self, messages: list[Message] | str, ctx: Context | None = None, **options: Unpack[ModelOptions]
    ) -> AsyncGenerator[Message, None]:
        """`astream` as a generator, which needs no task of its own as a `Stream` does."""
        chunks: Any = (
            self.astream(messages, ctx, **options)
            if self._needs_thread
            else aitems(_reply(self, messages, options, ctx, True))
        )
        async with aclosing(chunks):
            async for each in chunks:
                yield each

    def _resolve_options(self, ctx: Context | None, given: ModelOptions) -> ModelOptions:
        options = _overlay(_overlay(self.options, run_options(ctx) if ctx else {}), given)
        wait_if_unlisted(options.get("tools") or (), ctx)
        if (allowed := allowed_names(options)) is not None:
            del options["allowed_tools"]
            options["tools"] = [each for each in options.get("tools") or () if each.name in allowed]
        return options


def invoking(model: ChatModel, messages: list[Message], ctx: Context, options: ModelOptions) -> Either:
    """`model.invoke`, as a routine's step."""
    return Either(
        partial(model.invoke, messages, ctx, **options), partial(model.ainvoke, messages, ctx, **options)
    )


def streaming(model: ChatModel, messages: list[Message], ctx: Context, options: ModelOptions) -> Either:
    """`model.stream`, as a routine's step."""
    return Either(
        partial(model.stream, messages, ctx, **options), partial(model._astream, messages, ctx, **options)
    )


def _reply(
    model: ChatModel, given: list[Message] | str, overrides: ModelOptions, ctx: Context | None, stream: bool
) -> Routine[None]:
    """Relay the reply's chunks. A request that meets a rate limit before its first chunk is repeated."""
    messages, options = as_messages(given), model._resolve_options(ctx, overrides)
    messages = _accepted(messages, options)
    refusals = Refusals(ctx, options.pop("rate_limit_retries", RATE_LIMIT_RETRIES) or 0)

    def on_thread() -> Iterator[Message]:
        if inspect.iscoroutine(reply := model.generate(messages, options, stream)):
            reply.close()
            raise TypeError(f"{type(model).__name__}.generate must yield its reply, and not return it.")
        return iter(blocking(reply, ctx))

    def on_loop() -> Any:
        generate = model._agenerate if is_mirrored(model.generate) else model.generate
        return generate(messages, options, stream)

    while True:
        request = MeteredRequest(ctx, type(model).__name__, messages, options)
        chunks = yield Either(partial(request.chunks, on_thread), partial(request.achunks, on_loop))
        try:
            yield Relay(chunks)
            return
        except RateLimited as error:
            if request.answered:
                raise
            wait = refusals.wait_after(error)
        yield wait


class _Structured:
    """The function of `ChatModel.structured`, with the async form that a graph calls in its place."""

    def __init__(self, function: Callable[..., Any], on_loop: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function, self._on_loop = function, on_loop

    def __call__(self, messages: list[Message] | str, ctx: Context | None = None) -> Any:
        return self._function(messages, ctx)

    @property
    def _async_forms(self) -> dict[str, Callable[..., Any]]:
        return {"invoke": self._on_loop}


# Handlers get a node's class name or function name as `RunInfo.type`, and it must not depend on the model.
_Structured.__name__ = "structured"


def _accepted(messages: list[Message], options: ModelOptions) -> list[Message]:
    """The messages with notes for the media that the model does not take. Removes that option."""
    if (accepted := options.pop("accepted_media", None)) is None:
        return messages
    return [with_notes(each, lambda media: media.kind not in accepted) for each in messages]


class Refusals:
    """Counts a request's refusals with 429, across the attempts of its task."""

    def __init__(self, ctx: Context | None, retries: int) -> None:
        self._in_task, self._retries = ctx is not None, retries
        self._carry = ctx.carry if ctx and isinstance(ctx.carry, dict) else {}
        self._count: int = self._carry.get("rate_limited", 0)

    def wait_after(self, error: RateLimited) -> Either:
        """The sleep before the next request. Raises `RetryTask` in a task, and `error` to give up."""
        delay = error.retry_after
        if delay is None:
            delay = min(2**self._count, _LONGEST_SLEEP) * random.uniform(0.5, 1)
        self._count += 1
        if self._count > self._retries or (not self._in_task and delay > _LONGEST_SLEEP):
            raise error
        if self._in_task:
            raise RetryTask(delay=delay, carry={**self._carry, "rate_limited": self._count}) from None
        return Either(partial(time.sleep, delay), partial(asyncio.sleep, delay))


def run_options(ctx: Context) -> dict[str, Any]:
    """The run's options that are `ModelOptions`. The others are meant for other nodes, and are ignored."""
    return {name: value for name, value in ctx.options.items() if name in ModelOptions.__annotations__}


def own_options(model: ChatModel, ctx: Context, but: Collection[str] = ()) -> dict[str, Any]:
    """A call's options that undo the run's, except those named in `but`, so that the model's own apply."""
    bound: Mapping[str, Any] = model.options
    own: dict[str, Any] = {name: bound.get(name) for name in run_options(ctx) if name not in but}
    return own | ({"extra_body": _WholeBody(own["extra_body"])} if own.get("extra_body") else {})


class _WholeBody(dict[str, Any]):
    """An `extra_body` that replaces that of earlier layers, and is not merged with it."""


def _overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> ModelOptions:
    if unknown := [name for name in changes if name not in ModelOptions.__annotations__]:
        raise TypeError(
            f"A model has no option {unknown[0]!r}. Use {', '.join(ModelOptions.__annotations__)}; "
            "extra_body takes any other field of the request."
        )
    options = {**base, **changes}
    if changes.get("extra_body") and not isinstance(changes["extra_body"], _WholeBody):
        options["extra_body"] = {**base.get("extra_body", {}), **changes["extra_body"]}
    if (tools := changes.get("tools")) is not None:
        # An agent gives specs, and has had its tools checked when it was made.
        tools = tools if tools and all(isinstance(each, ToolSpec) for each in tools) else with_markers(tools)
        options["tools"] = [spec for each in tools for spec in ([each] if is_marker(each) else _specs(each))]
    if not set(accepted := changes.get("accepted_media") or ()) <= set(get_args(MediaKind)):
        raise ValueError(
            f"accepted_media takes a list of {', '.join(get_args(MediaKind))}, not {accepted!r}."
        )
    if isinstance(changes.get("stop"), str):
        options["stop"] = [changes["stop"]]
    return cast(ModelOptions, {name: value for name, value in options.items() if value is not None})


def _specs(given: Any) -> list[ToolSpec]:
    if isinstance(given, ToolSpec | Mapping):
        return [ToolSpec.model_validate(given)]
    return [each.spec for each in tools_of(given)]
