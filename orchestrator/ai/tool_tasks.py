"""Builds the node that answers one tool call: the tool's function, wrapped in the middleware's hooks."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from orchestrator import END, START, Context, Graph, Meter, Passthrough
from orchestrator.callables import is_async, wraps_async
from orchestrator.error_text import message_of

from . import spans
from .approval import EditRemarks, following_answers, was_answered
from .awaiting import as_async, await_if_needed, off_loop
from .blocks import ToolCall, ToolResult
from .errors import ToolError
from .routines import is_mirrored, routine_of, run_async
from .tools import Tool, allowed_names, as_result

AnswerFunction = Callable[[ToolCall, Context], Any]
"""Answers a tool call. It may be sync or async."""
Wrapper = Callable[[ToolCall, Context, Callable[[ToolCall], Any]], Any]
"""A hook in the form of `wrap_tool(call, ctx, proceed)`. It may be sync or async."""

HOOKS = ("before_tool", "wrap_tool", "after_tool")


def node_for(tool: Tool, middleware: Sequence[Any], strict: bool) -> Any:
    """A node from `ToolCall` to `ToolResult`. Unless `strict`, a `ToolError` becomes an error result."""
    if tool.then is not None:
        return _graph_for(tool, middleware, strict)
    answer = _run_then(tool, lambda call, value: as_result(value))
    return _task(tool.name, _guarded(middleware, HOOKS, answer), middleware, strict)


def as_answer_to(result: Any, call: ToolCall) -> Any:
    """A `ToolResult` with the id and tool name of `call` filled in. Any other value passes unchanged."""
    names = {"call_id": call.id, "name": call.name}
    return result.model_copy(update=names) if isinstance(result, ToolResult) else result


def unknown_tool(call: ToolCall, names: Sequence[str]) -> ToolError:
    return ToolError(
        f"There is no tool named {call.name!r:.80}. The tools are: {', '.join(names) or 'none'}."
    )


def _check_allowed(call: ToolCall, ctx: Context) -> None:
    """Refuse a tool outside the run's `allowed_tools`. A model may ask for one that it was not shown."""
    allowed = allowed_names(ctx.options)
    if allowed is not None and call.name not in allowed:
        raise unknown_tool(call, allowed)


def _graph_for(tool: Tool, middleware: Sequence[Any], strict: bool) -> Any:
    """The node of a tool that has `then`: a graph of the function, `then` and the `after_tool` hooks.

    Each runs in a task of its own, so no task holds a worker slot while it waits for another.
    """
    start = _run_then(tool, lambda call, value: {"call": call, "input": value})

    def end(call: ToolCall, ctx: Context) -> Any:
        return call.extra.pop("result")

    def route(started: Any) -> list[str]:
        return [END] if isinstance(started, ToolResult) else ["run", "call"]

    def ran(parts: dict[str, Any]) -> ToolCall:
        call: ToolCall = parts["call"]
        call.extra["result"] = as_result(parts["output"])
        return call

    first = _task(tool.name, _guarded(middleware, ["before_tool"], start), middleware, strict, Any)
    # An edit is reported even if the `ToolApproval` that asked is gone.
    last = _task(
        tool.name, _with_hooks([EditRemarks(), *middleware], ["after_tool"], end), middleware, strict
    )
    graph = Graph(ToolCall, ToolResult)
    graph.add_node("begin", first)
    graph.add_node("run", tool.then, input_key="input", output_key="output")
    graph.add_node("call", Passthrough(), input_key="call", output_key="call")
    graph.add_node("finish", last, before=ran)
    graph.add_edge(START, "begin").add_branch("begin", route, ["run", "call", END])
    return graph.add_edge("run", "finish").add_edge("call", "finish").add_edge("finish", END)


def _run_then(tool: Tool, finish: Callable[[ToolCall, Any], Any]) -> AnswerFunction:
    """An `AnswerFunction` that runs the tool, and gives `finish(call, what the tool returned)`."""

    async def run(call: ToolCall, ctx: Context) -> Any:
        if (meter := Meter.of(ctx)).has_budget:
            await asyncio.to_thread(meter.count_tool_call)
        with spans.executing(call):
            return finish(call, await tool.arun(call, ctx))

    def run_sync(call: ToolCall, ctx: Context) -> Any:
        Meter.of(ctx).count_tool_call()
        with spans.executing(call):
            return finish(call, tool.run(call, ctx))

    return run if tool.is_async else run_sync


def _task(
    name: str, answer: AnswerFunction, middleware: Sequence[Any], strict: bool, gives: Any = ToolResult
) -> Callable[..., Any]:
    caught = () if strict else ToolError

    def failed(error: Exception, call: ToolCall, ctx: Context) -> Any:
        result = as_answer_to(ToolResult.error(message_of(error)), call)
        for each in middleware:  # An error skips `after_tool`, and an agent's `ToolGuard` must hear of it.
            if notify := getattr(each, "_on_error_result", None):
                notify(result, ctx)
        return result

    def run(call: ToolCall, ctx: Context) -> Any:
        try:
            _check_allowed(call, ctx)
            return as_answer_to(answer(call, ctx), call)
        except caught as error:
            return failed(error, call, ctx)

    async def arun(call: ToolCall, ctx: Context) -> Any:
        try:
            _check_allowed(call, ctx)
            return as_answer_to(await answer(call, ctx), call)
        except caught as error:
            return failed(error, call, ctx)

    task = arun if is_async(answer) else run
    task.__name__, task.__annotations__["return"] = name, gives
    return task


def _guarded(middleware: Sequence[Any], hooks: Sequence[str], answer: AnswerFunction) -> AnswerFunction:
    """Like `_with_hooks`, and a call that a person has answered about follows that answer."""
    usual = _with_hooks(middleware, hooks, answer)

    def run(call: ToolCall, ctx: Context) -> Any:
        chain = _with_hooks(following_answers(middleware), hooks, answer) if was_answered(ctx) else usual
        return chain(call, ctx)

    async def arun(call: ToolCall, ctx: Context) -> Any:
        return await run(call, ctx)

    return arun if is_async(usual) else run


def _with_hooks(middleware: Sequence[Any], hooks: Sequence[str], answer: AnswerFunction) -> AnswerFunction:
    """Wrap `answer` in the middleware's hooks that `hooks` names. The first middleware is outermost."""
    layers = {"before_tool": _before, "wrap_tool": _around, "after_tool": _after}
    for each in reversed(middleware):
        for name in ("wrap_tool", "after_tool", "before_tool"):
            if name in hooks and (hook := getattr(each, name, None)):
                if is_async(answer) or wraps_async(hook):
                    hook = _for_loop(hook, name, each)
                answer = _compose(layers[name](hook), answer)
    return answer


def _for_loop(hook: Callable[..., Any], name: str, owner: Any) -> Callable[..., Any]:
    """The hook as an async function, which holds no thread while the tool runs. A sync `wrap_tool` must."""

    async def ours(*arguments: Any) -> Any:
        return await run_async(routine_of(hook)(*arguments)) if is_mirrored(hook) else hook(*arguments)

    if is_mirrored(hook) or getattr(owner, "_never_blocks", False):
        return ours
    return hook if name == "wrap_tool" and not wraps_async(hook) else as_async(hook)


def _before(hook: Callable[..., Any]) -> Wrapper:
    def wrap(call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], Any]) -> Any:
        returned = await_if_needed(hook(call, ctx), ctx)
        return proceed(returned or call) if isinstance(returned, ToolCall | None) else as_result(returned)

    async def awrap(call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], Any]) -> Any:
        returned = await hook(call, ctx)
        return (
            await proceed(returned or call) if isinstance(returned, ToolCall | None) else as_result(returned)
        )

    return awrap if is_async(hook) else wrap


def _around(hook: Callable[..., Any]) -> Wrapper:
    async def awrap(call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], Any]) -> Any:
        return as_result(await hook(call, ctx, proceed))

    def wrap(call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], Any]) -> Any:
        return as_result(await_if_needed(hook(call, ctx, proceed), ctx))

    return awrap if is_async(hook) else wrap


def _after(hook: Callable[..., Any]) -> Wrapper:
    def wrap(call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], Any]) -> Any:
        returned = await_if_needed(hook(call, result := proceed(call), ctx), ctx)
        return result if returned is None else as_result(returned)

    async def awrap(call: ToolCall, ctx: Context, proceed: Callable[[ToolCall], Any]) -> Any:
        returned = await hook(call, result := await proceed(call), ctx)
        return result if returned is None else as_result(returned)

    return awrap if is_async(hook) else wrap


def _compose(wrapper: Wrapper, inner: AnswerFunction) -> AnswerFunction:
    """Wrap `inner` in `wrapper`. Either may be sync or async.

    An async wrapper awaits `proceed` and a sync one calls it, whichever kind `inner` is.
    """
    outer_async, inner_async = is_async(wrapper), is_async(inner)
    if not outer_async and not inner_async:
        return lambda call, ctx: wrapper(call, ctx, lambda edited: inner(edited, ctx))

    async def answer(call: ToolCall, ctx: Context) -> Any:
        if outer_async:
            return await wrapper(
                call, ctx, lambda edited: inner(edited, ctx) if inner_async else off_loop(inner, edited, ctx)
            )
        loop = asyncio.get_running_loop()
        stopped = asyncio.Event()

        async def until_stopped(edited: ToolCall) -> Any:
            """The wrapper's thread cannot be cancelled, but the tool that it waits for can."""
            work, stop = asyncio.ensure_future(inner(edited, ctx)), asyncio.ensure_future(stopped.wait())
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
            work.cancel()
            stop.cancel()
            return await work

        def proceed(edited: ToolCall) -> Any:
            future = asyncio.run_coroutine_threadsafe(until_stopped(edited), loop)
            if (error := future.exception()) is not None:  # `result` would miss an exception that is falsy.
                raise error
            return future.result()

        try:
            return await off_loop(wrapper, call, ctx, proceed)
        finally:
            stopped.set()

    return answer
