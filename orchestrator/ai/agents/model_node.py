"""The node that calls an agent's model. Each attempt of its task is one attempt at the call."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from orchestrator import BudgetExceeded, Context

from ..chunks import concat_messages
from ..errors import InvalidOutput
from ..messages import Message
from ..models import ChatModel, ModelOptions, invoking, own_options, run_options, streaming
from ..routines import Relay, Routine, aitems, chunks_of, items, listed
from ..tools import Tool, allowed_names
from .history import AUTHOR, conversation_for
from .middleware import AgentTurn, Hooks, ModelRequest
from .omissions import Omissions
from .output import TypedOutput
from .progress_events import emit_progress
from .recovery import Carry, Recovery, apply_diff
from .retry import ModelAttempt
from .state_view import AgentStateView, fill_session_values

_PORTABLE = ("temperature", "top_p", "max_tokens", "tool_choice", "parallel_tool_calls", "rate_limit_retries")


@dataclass
class _Call:
    """One attempt at a model call: what it starts from, and then what came back."""

    carry: Carry
    turn: AgentTurn
    place: int
    """Which model is called: 0 for the agent's own, and then those of its failover."""
    switches: bool
    """Whether another model gave the last reply."""
    messages: list[Message]
    omissions: Omissions
    settings: ModelOptions
    request: ModelRequest
    chunks: list[Message] = field(default_factory=list)
    error: Exception | None = None


@dataclass(frozen=True)
class ModelNode:
    """A node that reads the conversation from the state and gives the model's reply.

    Rejecting a reply raises `RetryTask`, so the reply's chunks are retracted and the wait holds no worker
    slot.
    """

    view: AgentStateView
    model: ChatModel
    tools: Sequence[Tool]
    typed: TypedOutput | None
    hooks: Hooks
    recovery: Recovery

    def invoke(self, iteration: int, ctx: Context) -> Message:
        return concat_messages(items(self._attempt(ctx, False), ctx))

    def stream(self, iteration: int, ctx: Context) -> Iterator[Message]:
        return items(self._attempt(ctx, True), ctx)

    @property
    def _async_forms(self) -> dict[str, Callable[..., Any]]:
        """What the graph calls instead, unless users' sync code has to run during the request."""
        models = [self.model, *self.recovery.failover.models]
        if any(model._needs_thread for model in models) or not self.hooks.need_no_thread("wrap_model"):
            return {}
        return {"invoke": self._ainvoke, "stream": self._astream}

    async def _ainvoke(self, iteration: int, ctx: Context) -> Message:
        return concat_messages(await listed(aitems(self._attempt(ctx, False))))

    async def _astream(self, iteration: int, ctx: Context) -> AsyncGenerator[Message, None]:
        return aitems(self._attempt(ctx, True))

    def _attempt(self, ctx: Context, stream: bool) -> Routine[None]:
        call = self._begin(ctx)
        proceed = self.hooks.around_model(partial(self._request, ctx, stream, call.omissions), ctx)
        try:
            yield Relay((yield chunks_of(proceed(call.request), ctx)), call.chunks)
        except Exception as error:
            call.error = error
        yield Relay((yield from self._end(call, ctx)))

    def _begin(self, ctx: Context) -> _Call:
        carry: Carry = {key: value for key, value in (ctx.carry or {}).items() if key != "rate_limited"}
        # What a callback or the model changes in place must not reach the state.
        state = ctx.copy_state()
        turn, progress = self.view.read(state), self.view.progress(state)
        models = [self.model, *self.recovery.failover.models]
        order = sorted(range(len(models)), key=lambda place: place != progress.model)
        place = order[carry.get("failovers", 0) % len(models)]
        messages = apply_diff(turn.messages, copy.deepcopy(carry.get("input") or carry.get("history")))
        known = self._last_reply(turn).extra if turn.iteration > 1 and place == progress.model else {}
        omissions = Omissions(**(carry.get("omissions") or known.get("omissions", {})))
        options = self._options(models[place], turn, carry, ctx)
        instruction = fill_session_values(turn.instruction, state.values)
        if self.typed and self.typed.instruction:
            instruction = f"{instruction}\n\n{self.typed.instruction}".lstrip()
        request = ModelRequest(models[place], instruction, list(messages), cast(ModelOptions, dict(options)))
        settings = cast(ModelOptions, {**models[place].options, **run_options(ctx), **options})
        return _Call(carry, turn, place, place != progress.model, messages, omissions, settings, request)

    def _end(self, call: _Call, ctx: Context) -> Routine[list[Message]]:
        """Accept the reply and give its last chunks, or raise `RetryTask` or the error that ends the call."""
        carry, turn, messages, omissions = call.carry, call.turn, call.messages, call.omissions
        chunks, error = call.chunks, call.error
        output = correction = None
        try:
            output = concat_messages(chunks) if chunks or error is None else None
            if self.typed and output and error is None:
                output = self.typed.without_answer_call(output)
                if not output.tool_calls:
                    yield partial(output.parse, self.typed.type)  # Its validators are users' code.
        except Exception as raised:
            error = raised
            if self.typed and output and isinstance(error, InvalidOutput) and not output.truncated:
                correction = self.typed.correction(concat_messages(chunks), error)

        if error is not None:
            try:
                yield from self.recovery.retry_with_less(
                    error, replace(turn, messages=messages), omissions, carry, ctx
                )
            except Exception as raised:  # An `on_overflow` hook may call a model too.
                error = raised
        if isinstance(error, BudgetExceeded):  # No retry and no other model may get round it.
            raise error
        number = sum(carry.get("retries", {}).values()) + 1
        attempt = ModelAttempt(number, messages, call.settings, output, error)
        try:
            yield from self.recovery.retry_if_rejected(attempt, correction, carry, ctx)
        except Exception as failure:
            if error is None:
                emit_progress(ctx, "rejected", None)
            yield from self.recovery.fail_over(replace(attempt, error=failure), carry, ctx)
            raise
        if call.switches:  # Reading the state costs a second copy of the conversation.
            self.view.progress(ctx.state).model = call.place
        if "history" in carry:
            self.view.rewrite(ctx.state, apply_diff(self.view.history(ctx.state), carry["history"]))
        if noted := omissions.model_dump(exclude_defaults=True):
            return [Message(role="assistant", extra={"omissions": noted})]
        return [] if chunks else [Message.assistant()]

    def _last_reply(self, turn: AgentTurn) -> Message:
        replies = (each for each in reversed(turn.messages) if each.role == "assistant")
        return next((each for each in replies if each.extra.get(AUTHOR) == turn.agent), Message.assistant())

    def _options(self, model: ChatModel, turn: AgentTurn, carry: Carry, ctx: Context) -> dict[str, Any]:
        """The options that the agent lays over those of the model and of the run."""
        # A run's options were chosen for the agent's own model. To another they only add what suits any.
        kept = ["allowed_tools", "output_schema", *(name for name in _PORTABLE if name not in model.options)]
        own = {} if model is self.model else own_options(model, ctx, but=kept)
        given: dict[str, Any] = {**model.options, **run_options(ctx), **own}
        options: dict[str, Any] = {"tools": [each.spec for each in self.tools if each.name in turn.tools]}
        if self.typed:
            options = self.typed.options(options["tools"], turn.iteration > 1, carry.get("reminders", 0))
            if self.typed.tool and (allowed := allowed_names(given)) is not None:
                options["allowed_tools"] = [*allowed, self.typed.tool.name]
        # A model that had to call a tool every time could never answer, unless a tool's result is the answer.
        choice = given.get("tool_choice")
        ends_by_call = turn.return_directly if choice == "required" else choice in turn.return_directly
        if turn.iteration > 1 and choice not in (None, "auto", "none") and not ends_by_call:
            options["tool_choice"] = "auto"
        return own | options | {"tools": options["tools"] or None} | dict(carry.get("options", {}))

    def _request(
        self, ctx: Context, stream: bool, omissions: Omissions, request: ModelRequest
    ) -> Routine[None]:
        arguments = (request.model, self._messages(request, omissions), ctx, request.options)
        chunks: list[Message] = []
        try:
            reply = (yield streaming(*arguments)) if stream else [(yield invoking(*arguments))]
            yield Relay(reply, chunks)
        finally:
            _emit_usage(chunks, ctx)

    def _messages(self, request: ModelRequest, omissions: Omissions) -> list[Message]:
        system = [Message.system(request.instruction)] if request.instruction else []
        return [
            *system,
            *conversation_for(self.view.name, omissions.apply(self.recovery.capped(request.messages))),
        ]


# Handlers get a node's class name as `RunInfo.type`, and users' handlers pick out model calls by this one.
ModelNode.__name__ = "ModelCall"


def _emit_usage(chunks: list[Message], ctx: Context) -> None:
    usages = [chunk.usage for chunk in chunks if getattr(chunk, "usage", None)]
    if counted := [Message(role="assistant", usage=usage) for usage in usages]:
        emit_progress(ctx, "usage", concat_messages(counted).usage)
