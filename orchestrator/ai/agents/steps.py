"""The nodes of an agent's graph, other than its model call and its tools.

The graph is `begin -> prepare -> model -> review -> tools -> record`, and from there back to `prepare` for
the next iteration, or on to `finish`. `prepare` exists only if there is a `before_model` hook. The
conversation stays in the state. An edge carries one reply, its tool results, or the number of the next
iteration.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args, get_type_hints

from orchestrator import Context

from ..blocks import ToolCall, ToolResult
from ..chunks import concat_messages
from ..messages import Message
from ..routines import Routine, run_async, run_sync
from ..tool_tasks import as_answer_to, unknown_tool
from .actions import Action, action_of
from .base import AgentPlacement
from .history import AUTHOR, with_pending_results
from .middleware import Hooks
from .output import TypedOutput
from .progress_events import emit_progress
from .state import AgentState, Latest, Progress
from .state_view import AgentStateView
from .stopped_calls import RUN, settle_stopped_calls


@dataclass(frozen=True)
class Steps:
    """The work of each node is the method of its name. Stored runs hold those names as node keys."""

    view: AgentStateView
    placement: AgentPlacement
    hooks: Hooks
    actions: Mapping[str, Action]
    output: Any
    typed: TypedOutput | None
    output_key: str | None

    def node(self, step: Callable[[Any, Context], Routine[Any]], hook: str) -> Callable[..., Any]:
        """The node for a step that calls `hook`. It is async if there are such hooks, and all of them are."""

        def on_thread(value: Any, ctx: Context) -> Any:
            return run_sync(step(value, ctx), ctx)

        async def on_loop(value: Any, ctx: Context) -> Any:
            return await run_async(step(value, ctx))

        node = on_loop if self.hooks.given(hook) and self.hooks.need_no_thread(hook) else on_thread
        takes, _, routine = get_type_hints(step).values()
        node.__name__ = step.__name__
        node.__annotations__ |= {"value": takes, "return": get_args(routine)[-1]}
        return node

    def begin(self, _: Any, ctx: Context) -> Routine[int]:
        """Reset the agent's progress, call the `before_agent` hooks, and start iteration 1."""
        emit_progress(ctx, "started", list(self.placement.path))
        ctx.state.progress[self.view.name] = Progress(iteration=1)
        yield partial(settle_stopped_calls, ctx.state.messages, ctx)  # It may read the store.
        with self.view.edit_turn(ctx.state, partial(copy.deepcopy, ctx.state)) as turn:
            yield from self.hooks.call("before_agent", turn, ctx)
        return 1

    def prepare(self, iteration: int, ctx: Context) -> Routine[int]:
        """Call the `before_model` hooks, unless they are sure to change nothing."""
        if not self.view.in_parallel and self.hooks.are_idle("before_model", ctx):
            return iteration
        with self.view.edit_turn(ctx.state, ctx.copy_state) as turn:
            yield from self.hooks.call("before_model", turn, ctx)
        return iteration

    def review(self, reply: Message, ctx: Context) -> Routine[Message | int]:
        """Add the model's reply to the conversation, and call the `after_model` hooks.

        Returns the tool calls to run, the reply itself if it has none, or the next iteration's number if a
        hook set the reply aside. Each call gets a pending result, which stays if the run ends before
        `record`.
        """
        if self.typed:
            reply = self.typed.without_answer_call(concat_messages([reply]))
        state = ctx.state if self.hooks.given("after_model") else self._latest(1, ctx)
        with self.view.edit_turn(state, ctx.copy_state) as turn:
            earlier = turn.messages[-1] if turn.messages else None
            turn.messages.append(self._with_author(concat_messages([reply])))
            yield from self.hooks.call("after_model", turn, ctx)
            last = turn.messages[-1] if turn.messages else None
            if reply_kept := last is not None and last is not earlier and last.role == "assistant":
                reply = turn.messages[-1] = self._with_author(concat_messages(turn.messages[-1:]))
            turn.messages = with_pending_results(turn.messages)
            if reply_kept and reply.tool_calls and ctx.thread is not None:
                for pending in turn.messages[-len(reply.tool_calls) :]:
                    pending.extra[RUN] = ctx.run_id
        if not reply_kept:  # A hook has answered the model itself, or removed the reply.
            emit_progress(ctx, "message", self._with_author(reply))
            return self._next(ctx)
        emit_progress(ctx, "message", reply)
        if not reply.tool_calls:
            return reply
        hidden = set(self.view.tools) - set(turn.tools)
        calls = [call.model_copy(update={"extra": {}}) for call in reply.tool_calls]
        for call in calls:
            call.extra |= {"offered": turn.tools} if call.name in hidden else {}
            call.extra |= {"direct": True} if call.name in turn.return_directly else {}
        return Message.assistant(tool_calls=calls)

    def record(self, results: list[Message], ctx: Context) -> Message | int:
        """Replace the pending results in the conversation with the tools' real results.

        Returns the answer if a tool returns directly, or else the next iteration's number.
        """
        if not any(message.role == "assistant" for message in self._latest(len(results) + 1, ctx).messages):
            ctx.state = ctx.copy_state()  # The tools have added many messages. This copy has them all.
        history = self.view.history(ctx.state)
        reply_at = next(
            place for place in reversed(range(len(history))) if history[place].role == "assistant"
        )
        calls = {call.id: call for call in history[reply_at].tool_calls}
        direct = self.view.read(ctx.state).return_directly
        blocks = [message.tool_results[0] for message in results]
        final = next((b for b in reversed(blocks) if b.name in direct and not b.is_error), None)
        for block in sorted(blocks, key=lambda block: block is final):
            if not block.extra.pop("announced", False):
                emit_progress(ctx, "tool_result", block)
        history[reply_at + 1 : reply_at + 1 + len(results)] = map(self._with_author, results)
        if not self.view.in_parallel:  # A tool may have removed an earlier result.
            history[:] = with_pending_results(history)
        if final is None:
            return self._next(ctx)
        answer = self._with_author(Message.assistant(*final.content))
        if action := self.actions.get(final.name):
            answer.extra |= {"action": action, "arguments": calls[final.call_id].parse_arguments()}
        return answer

    def finish(self, answer: Message, ctx: Context) -> Routine[Any]:
        """Call the `after_agent` hooks, and give the answer, parsed if the agent has an `output` type."""
        with self.view.edit_turn(ctx.state, ctx.copy_state) as turn:
            turn.answer = answer
            yield from self.hooks.call("after_agent", turn, ctx)
        if not isinstance(turn.answer, Message):
            raise TypeError(f"after_agent made the answer a {type(turn.answer).__name__}. Give a Message.")
        answer, action = self._with_author(turn.answer), action_of(answer)
        if ctx.state.progress.pop(self.view.name).history is not None:
            ctx.state.messages.append(answer)
        parses = self.typed and (self.placement.standalone or not action)
        value = (yield partial(answer.parse, self.output)) if parses else answer.text
        if self.output_key is not None and action != "transfer":
            ctx.state.values[self.output_key] = value
        return value if self.placement.standalone and self.output is not None else answer

    def _latest(self, keep: int, ctx: Context) -> AgentState:
        """`ctx.state`, perhaps with only its last messages. A parallel agent may have to copy them all."""
        state: AgentState = ctx.state if self.view.in_parallel else Latest(keep).read(lambda: ctx.state)
        return state

    def _next(self, ctx: Context) -> int:
        progress = self.view.progress(ctx.state)
        progress.iteration += 1
        return progress.iteration

    def _with_author(self, message: Message) -> Message:
        message.extra[AUTHOR] = self.view.name
        return message


class ToolGuard:
    """The outermost tool middleware of every agent.

    It refuses a call to a tool that a hook has hidden from the model. It also emits each result as soon as
    the tool ends, so that readers need not wait for the slowest call of the reply. `review` passes it what it
    needs in the call's `extra`: `offered` on a call to a hidden tool, and `direct` if the tool returns
    directly.

    A `held_result` is one that readers get later. It is in the log in case the run stops before `record`.
    """

    _never_blocks = True

    def before_tool(self, call: ToolCall, ctx: Context) -> None:
        if "offered" in call.extra:
            raise unknown_tool(call, call.extra["offered"])

    def _on_error_result(self, result: ToolResult, ctx: Context) -> None:
        emit_progress(ctx, "held_result", result)

    def after_tool(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult:
        """Emit the result, and mark it `announced` so that `record` does not emit it again."""
        if "direct" in call.extra:  # `record` emits this result, since the answer must come last.
            emit_progress(ctx, "held_result", result)
            return result
        emit_progress(ctx, "tool_result", as_answer_to(result, call))
        return result.model_copy(update={"extra": {**result.extra, "announced": True}})
