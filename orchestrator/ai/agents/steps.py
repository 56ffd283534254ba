"""The tasks of an agent's graph, other than its model call and its tools.

The conversation stays in the state. Edges carry one reply, its results, or the number of the next iteration.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator import Context

from ..blocks import ToolCall, ToolResult
from ..chunks import concat_messages
from ..messages import Message
from ..tool_tasks import addressed, unknown_tool
from .actions import Action, action_of
from .base import Seat
from .desk import Desk
from .history import AUTHOR, answered
from .middleware import Hooks
from .notes import note
from .state import Progress


@dataclass(frozen=True)
class Steps:
    desk: Desk
    seat: Seat
    hooks: Hooks
    actions: Mapping[str, Action]
    output: Any
    output_key: str | None

    def begin(self, _: Any, ctx: Context) -> int:
        note(ctx, "started", list(self.seat.path))
        ctx.state.progress[self.desk.name] = Progress(iteration=1)
        with self.desk.turn(ctx.state) as turn:
            self.hooks.call("before_agent", turn, ctx)
        return 1

    def prepare(self, iteration: int, ctx: Context) -> int:
        with self.desk.turn(ctx.state) as turn:
            self.hooks.call("before_model", turn, ctx)
        return iteration

    def review(self, reply: Message, ctx: Context) -> Message | int:
        """Record the reply. Its calls get stand-in results, which stay if the run ends before `record`."""
        with self.desk.turn(ctx.state) as turn:
            earlier = turn.messages[-1] if turn.messages else None
            turn.messages.append(self._signed(concat_messages([reply])))
            self.hooks.call("after_model", turn, ctx)
            last = turn.messages[-1] if turn.messages else None
            if stands := last is not None and last is not earlier and last.role == "assistant":
                reply = turn.messages[-1] = self._signed(concat_messages(turn.messages[-1:]))
            turn.messages = answered(turn.messages)
        if not stands:  # A hook has replied to the model, or dropped what it said.
            note(ctx, "message", self._signed(reply))
            return self._next(ctx)
        note(ctx, "message", reply)
        if not reply.tool_calls:
            return reply
        hidden = set(self.desk.tools) - set(turn.tools)
        calls = [call.model_copy(update={"extra": {}}) for call in reply.tool_calls]
        for call in calls:
            call.extra |= {"offered": turn.tools} if call.name in hidden else {}
            call.extra |= {"direct": True} if call.name in turn.return_directly else {}
        return Message.assistant(tool_calls=calls)

    def record(self, results: list[Message], ctx: Context) -> Message | int:
        """Put the results in place of their stand-ins. Gives the answer, if a tool returns directly."""
        history = self.desk.history(ctx.state)
        asked = max(place for place, message in enumerate(history) if message.role == "assistant")
        calls = {call.id: call for call in history[asked].tool_calls}
        direct = self.desk.read(ctx.state).return_directly
        blocks = [message.tool_results[0] for message in results]
        final = next((b for b in reversed(blocks) if b.name in direct and not b.is_error), None)
        for block in sorted(blocks, key=lambda block: block is final):
            if not block.extra.pop("announced", False):
                note(ctx, "tool_result", block)
        history[asked + 1 : asked + 1 + len(results)] = map(self._signed, results)
        if final is None:
            return self._next(ctx)
        answer = self._signed(Message.assistant(*final.content))
        if action := self.actions.get(final.name):
            answer.extra |= {"action": action, "arguments": calls[final.call_id].parse_arguments()}
        return answer

    def finish(self, answer: Message, ctx: Context) -> Any:
        with self.desk.turn(ctx.state) as turn:
            turn.answer = answer
            self.hooks.call("after_agent", turn, ctx)
        if not isinstance(turn.answer, Message):
            raise TypeError(f"after_agent made the answer a {type(turn.answer).__name__}. Give a Message.")
        answer, action = self._signed(turn.answer), action_of(answer)
        if ctx.state.progress.pop(self.desk.name).history is not None:
            ctx.state.messages.append(answer)
        parses = self.output not in (None, str) and (self.seat.alone or not action)
        value = answer.parse(self.output) if parses else answer.text
        if self.output_key is not None and action != "transfer":
            ctx.state.values[self.output_key] = value
        return value if self.seat.alone and self.output is not None else answer

    def _next(self, ctx: Context) -> int:
        progress = self.desk.progress(ctx.state)
        progress.iteration += 1
        return progress.iteration

    def _signed(self, message: Message) -> Message:
        message.extra[AUTHOR] = self.desk.name
        return message


class Usher:
    """The outermost tool middleware. It refuses tools that hooks hid, and tells of each result at once."""

    def before_tool(self, call: ToolCall, ctx: Context) -> None:
        if "offered" in call.extra:
            raise unknown_tool(call, call.extra["offered"])

    def after_tool(self, call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult:
        if "direct" in call.extra:  # The answer must be the last event.
            return result
        note(ctx, "tool_result", addressed(result, call))
        return result.model_copy(update={"extra": {**result.extra, "announced": True}})
