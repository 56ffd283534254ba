"""`ToolsNode`: answers the tool calls of a message, each in a task of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

from orchestrator import END, START, Context, Each, Failure, Graph, GraphError, Passthrough, Route
from orchestrator.error_text import message_of

from .awaiting import await_if_needed
from .blocks import ToolCall, ToolResult
from .errors import ToolError
from .messages import Message
from .tool_tasks import HOOKS, as_answer_to, node_for, unknown_tool
from .tools import Tool, as_result, as_tools
from .unlisted import is_marker

_OTHER = "(other)"
"""The route of calls that no tool may run. No tool can have this name."""
_MAX_CALLS = 10_000


class ToolsNode:
    """A node from an assistant's `Message` to one tool `Message` for each of its calls, in call order.

    `tools` are `Tool`s or plain functions. Each call runs in a task of its own, at most `max_concurrency` at
    once. With `sequential`, the calls run one by one, and none runs after an error.

    An unknown tool, invalid arguments, and a tool that still fails or times out after its retries give an
    error result. With `on_error="fail"` they fail the run instead. `fallback(call)` answers calls to unknown
    tools.

    `middleware` are objects with any of the hooks `before_tool(call, ctx)`, `wrap_tool(call, ctx, proceed)`
    and `after_tool(call, result, ctx)`.
    """

    def __init__(
        self,
        tools: Sequence[Tool | Callable[..., Any] | object],
        *,
        on_error: Literal["result", "fail"] = "result",
        sequential: bool = False,
        max_concurrency: int | None = None,
        fallback: Callable[[ToolCall], Any] | None = None,
        middleware: Sequence[Any] = (),
    ) -> None:
        if on_error not in ("result", "fail"):
            raise GraphError(f"ToolsNode has on_error={on_error!r}. Pass 'result' or 'fail'.")
        self.tools = as_tools(tools)
        self._names = [each.name for each in self.tools]
        for each in middleware:
            if isinstance(each, type):
                raise GraphError(f"The middleware {each.__name__} is a class. Pass an instance of it.")
            if not any(hasattr(each, hook) for hook in HOOKS):
                raise GraphError(f"The middleware {each!r} has none of {', '.join(HOOKS)}.")
            # A misspelt name would let a tool run unapproved.
            for name in getattr(each, "tool_names", None) or ():
                if name not in self._names and not any(map(is_marker, self.tools)):
                    raise GraphError(f"ToolsNode has no tool {name!r}. It has: {', '.join(self._names)}.")
        self._strict, self._sequential = on_error == "fail", sequential
        self._max_concurrency, self._fallback = max_concurrency, fallback
        self._middleware = list(middleware)

    def as_node(self) -> Any:
        """The graph that a builder uses for this node. The tool `search` runs at the path `calls/search`."""
        routes: dict[str, Any] = {_OTHER: self._answer_other}
        for each in self.tools:
            node = node_for(each, self._middleware, self._strict)
            routes[each.name] = Route(
                node, queue=each.queue, retry=each.retry, timeout=each.timeout, limits=each.limits
            )
        calls = Each(
            routes,
            route=self._route,
            max_concurrency=self._max_concurrency,
            on_error="fail" if self._strict else "collect",
        )
        # Only the calls are tasks. The other nodes pass on a "round": a dict of the calls that are still
        # `open` and the messages that are `done`.
        graph = Graph(Message, list[Message])
        graph.add_node("plan", Passthrough(), before=self._plan)
        graph.add_node("calls", calls, before=self._next, output_key="results")
        graph.add_node("round", Passthrough())
        graph.add_node("join", Passthrough(), before=self._join)
        graph.add_node("results", Passthrough(), input_key="done")
        graph.add_edge(START, "plan").add_edge("calls", "join").add_edge("round", "join")
        for source in ("plan", "join"):
            graph.add_branch(source, _onward, ["calls", "round", "results"])
        return graph.add_edge("results", END).compile(max_steps=2 * _MAX_CALLS + 2)

    def _plan(self, message: Message) -> dict[str, Any]:
        if not message.tool_calls:
            raise ToolError(
                f"ToolsNode got a message from the {message.role} without tool calls. "
                "Branch on message.tool_calls before it."
            )
        if self._strict:
            for call in message.tool_calls:
                self._check(call)
        return {"open": message.tool_calls, "done": []}

    def _next(self, round: dict[str, Any]) -> list[ToolCall]:
        calls: list[ToolCall] = round["open"]
        return calls[:1] if self._sequential else calls

    def _join(self, round: dict[str, Any]) -> dict[str, Any]:
        calls, results = round["open"], [_as_answer(each) for each in round["results"]]
        if results[-1].is_error:
            skipped = ToolResult.error("Not run, because an earlier call failed.")
            results += [skipped] * (len(calls) - len(results))
        answers = [
            Message(role="tool", blocks=[as_answer_to(result, call)])
            for call, result in zip(calls, results, strict=False)
        ]
        return {"open": calls[len(results) :], "done": round["done"] + answers}

    def _route(self, call: ToolCall) -> str:
        try:
            call.parse_arguments()
        except ToolError:
            return _OTHER
        return call.name if call.name in self._names else _OTHER

    def _check(self, call: ToolCall) -> None:
        if call.name not in self._names and not self._fallback:
            raise unknown_tool(call, self._names)
        call.parse_arguments()

    def _answer_other(self, call: ToolCall, ctx: Context) -> ToolResult:
        try:
            self._check(call)
            assert self._fallback
            result = as_result(await_if_needed(self._fallback(call), ctx))
        except ToolError as error:
            if self._strict:
                raise
            result = ToolResult.error(message_of(error))
        return cast(ToolResult, as_answer_to(result, call))


def _as_answer(result: ToolResult | Failure) -> ToolResult:
    return ToolResult.error(f"{result.type}: {result.message}") if isinstance(result, Failure) else result


def _onward(round: dict[str, Any]) -> list[str]:
    return ["calls", "round"] if round["open"] else ["results"]
