"""The node that calls an agent's model. Each attempt of its task is one attempt at the call."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from orchestrator import Context, RetryTask
from orchestrator.error_text import message_of

from ..chunks import concat_messages
from ..errors import ContextOverflow, InvalidOutput, ModelError, RetriesExhausted
from ..messages import Message, as_messages
from ..models import ChatModel, ModelOptions, own_options, run_options
from ..shortening import with_short_results
from ..tools import Tool, allowed_names, await_if_needed
from .history import AUTHOR, conversation_for
from .middleware import AgentTurn, Hooks, ModelRequest
from .omissions import Omissions
from .output import TypedOutput
from .progress_events import emit_progress
from .retry import Failover, ModelAttempt, ModelRetry, TryAgain, is_worth_retrying
from .state_view import AgentStateView, fill_session_values

Carry = dict[str, Any]
"""What earlier attempts at a call pass to the next, through `ctx.carry`. The keys are stored.

`failovers` counts the models given up on, `retries` counts the retries by policy, and `options` override the
model's. `input` and `history` are diffs of the conversation (see `_diff`): the first is only sent, and the
second also replaces the history once an attempt succeeds. `invalid` says what was wrong with the last
answer that went back to the model, and `reminders` counts those that were not calls. `omissions` has the
fields of `Omissions`.
"""

_PORTABLE = ("temperature", "top_p", "max_tokens", "tool_choice", "parallel_tool_calls", "rate_limit_retries")
_OVERFLOW_ADVICE = (
    "Send less at once, lower the agent's max_result_chars, or give it Summarization. "
    "thread.update(state, replace=True) edits a thread's conversation."
)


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
    policies: Sequence[ModelRetry]
    default_policies: Sequence[ModelRetry]
    """Asked if none of `policies` wants a retry. Once these are spent, the attempt's own error is raised."""
    failover: Failover
    max_result_chars: int

    def invoke(self, iteration: int, ctx: Context) -> Message:
        return concat_messages(self._attempt(ctx, False))

    def stream(self, iteration: int, ctx: Context) -> Iterator[Message]:
        yield from self._attempt(ctx, True)

    def _attempt(self, ctx: Context, stream: bool) -> Iterator[Message]:
        carry: Carry = {key: value for key, value in (ctx.carry or {}).items() if key != "rate_limited"}
        turn, progress = self.view.read(ctx.state), self.view.progress(ctx.state)
        models = [self.model, *self.failover.models]
        order = sorted(range(len(models)), key=lambda place: place != progress.model)
        place = order[carry.get("failovers", 0) % len(models)]
        history, edit = turn.messages, carry.get("input") or carry.get("history")
        if self.policies or self.failover.models or self.hooks.given("wrap_model"):
            # What a callback changes in place must not reach the state.
            history, edit = self.view.history(ctx.copy_state()), copy.deepcopy(edit)
        messages = _apply_diff(history, edit)
        known = self._last_reply(turn).extra if turn.iteration > 1 and place == progress.model else {}
        omissions = Omissions(**(carry.get("omissions") or known.get("omissions", {})))
        options = self._options(models[place], turn, carry, ctx)
        instruction = fill_session_values(turn.instruction, ctx.state.values)
        if self.typed and self.typed.instruction:
            instruction = f"{instruction}\n\n{self.typed.instruction}".lstrip()
        request = ModelRequest(models[place], instruction, list(messages), cast(ModelOptions, dict(options)))

        chunks: list[Message] = []
        output = error = correction = None
        try:
            for chunk in self.hooks.around_model(partial(self._request, ctx, stream, omissions), ctx)(
                request
            ):
                chunks.append(chunk)
                yield chunk
            output = concat_messages(chunks)
            if self.typed and not (output := self.typed.without_answer_call(output)).tool_calls:
                output.parse(self.typed.type)
        except Exception as raised:
            error = raised
            if self.typed and output and isinstance(error, InvalidOutput) and not output.truncated:
                correction = self.typed.correction(concat_messages(chunks), error)
            output = output or (concat_messages(chunks) if chunks else None)

        if error is not None:
            try:
                self._retry_with_less(error, replace(turn, messages=messages), omissions, carry, ctx)
            except Exception as raised:  # An `on_overflow` hook may call a model too.
                error = raised
        settings = cast(ModelOptions, {**models[place].options, **run_options(ctx), **options})
        attempt = ModelAttempt(sum(carry.get("retries", {}).values()) + 1, messages, settings, output, error)
        try:
            self._retry_if_rejected(attempt, correction, carry, turn.messages, ctx)
        except Exception as failure:
            if error is None:
                emit_progress(ctx, "rejected", None)
            self._fail_over(replace(attempt, error=failure), carry, turn.messages, ctx)
            raise
        if noted := omissions.model_dump(exclude_defaults=True):
            yield Message(role="assistant", extra={"omissions": noted})
        elif not chunks:
            yield Message.assistant()
        progress.model = place
        if "history" in carry:
            self.view.rewrite(ctx.state, _apply_diff(turn.messages, carry["history"]))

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
    ) -> Iterator[Message]:
        system = [Message.system(request.instruction)] if request.instruction else []
        messages = [
            *system,
            *conversation_for(self.view.name, omissions.apply(self._capped(request.messages))),
        ]
        model, options, counted = request.model, request.options, []
        try:
            for chunk in (
                model.stream(messages, ctx, **options) if stream else [model.invoke(messages, ctx, **options)]
            ):
                if chunk.usage:
                    counted.append(Message(role="assistant", usage=chunk.usage))
                yield chunk
        finally:
            if counted:
                emit_progress(ctx, "usage", concat_messages(counted).usage)

    def _capped(self, messages: list[Message]) -> list[Message]:
        return [with_short_results(message, self.max_result_chars) for message in as_messages(messages)]

    def _retry_with_less(
        self, error: Exception, turn: AgentTurn, omissions: Omissions, carry: Carry, ctx: Context
    ) -> None:
        """Raise `RetryTask` if the model refused something that can be left out. This spends no retry."""
        if isinstance(error, ContextOverflow) and self.hooks.given("on_overflow"):
            edited = copy.deepcopy(turn)
            self.hooks.call("on_overflow", edited, ctx)
            if _size(shorter := as_messages(edited.messages)) < _size(turn.messages):
                edit = _diff(self.view.history(ctx.state), shorter)
                emit_progress(ctx, "retry", f"The conversation is shortened. {_describe_failure(error)}")
                raise RetryTask(0, carry | {"input" if carry.get("input") else "history": edit})
        if more := omissions.after(error, self._capped(turn.messages)):
            emit_progress(ctx, "retry", f"{more[1]} {_describe_failure(error)}")
            raise RetryTask(0, carry | {"omissions": more[0].model_dump()})
        if isinstance(error, ContextOverflow):
            error.args = (f"{error} {_OVERFLOW_ADVICE}",)

    def _retry_if_rejected(
        self,
        attempt: ModelAttempt,
        correction: list[Message] | None,
        carry: Carry,
        history: list[Message],
        ctx: Context,
    ) -> None:
        """Return if the attempt is accepted. Otherwise raise `RetryTask`, or the error that ends the call.

        The retry is charged to the first policy that asks for one and has one left. `correction` tells the
        model what was wrong with its answer.
        """
        refused, retries = None, carry.get("retries", {})
        for place, policy in enumerate([*self.policies, *self.default_policies]):
            if refused and place >= len(self.policies):
                break
            if (decision := _decide(policy, attempt, ctx)) is None:
                continue
            reason = decision.reason or _describe_failure(attempt.error)
            if (used := retries.get(place, 0)) >= policy.max_retries:
                refused = refused or (reason if place < len(self.policies) else None)
                continue
            options = {**carry.get("options", {}), **decision.options}
            carry = {**carry, "retries": {**retries, place: used + 1}, "options": options}
            if decision.messages is not None:
                edit = _diff(history, as_messages(decision.messages))
                carry |= {"input": None, "history": edit} if decision.persist else {"input": edit}
            elif correction:
                carry |= {"input": _diff(history, [*attempt.messages, *correction]), "invalid": reason}
                carry["reminders"] = carry.get("reminders", 0) + (correction[-1].role == "user")
            emit_progress(ctx, "retry", reason)
            raise RetryTask(
                policy.backoff(used, attempt.error) if decision.delay is None else decision.delay, carry
            )
        if refused:
            raise RetriesExhausted(
                f"The model of {self.view.name!r} gave no usable reply in {attempt.number} attempts. "
                f"{refused}"
            ) from attempt.error
        if attempt.error is not None:
            if "invalid" in carry and type(attempt.error) is ModelError:
                attempt.error.args = (
                    f"{attempt.error} The model was being asked again after {carry['invalid']}",
                )
            raise attempt.error

    def _fail_over(self, attempt: ModelAttempt, carry: Carry, history: list[Message], ctx: Context) -> None:
        """Raise `RetryTask` to go on with the next model. Return if there is none, or `when` declines."""
        failover, tried = self.failover, carry.get("failovers", 0)
        if tried >= len(failover.models) or (
            failover.when and not await_if_needed(failover.when(attempt), ctx)
        ):
            return
        carry = {"failovers": tried + 1} | ({"history": carry["history"]} if "history" in carry else {})
        if failover.rewrite:
            carry["input"] = _diff(history, as_messages(await_if_needed(failover.rewrite(attempt), ctx)))
        emit_progress(ctx, "retry", f"Another model takes over. {_describe_failure(attempt.error)}")
        raise RetryTask(0, carry)


# Handlers get a node's class name as `RunInfo.type`, and users' handlers pick out model calls by this one.
ModelNode.__name__ = "ModelCall"


def _decide(policy: ModelRetry, attempt: ModelAttempt, ctx: Context) -> TryAgain | None:
    verdict = await_if_needed((policy.decide or is_worth_retrying)(attempt), ctx)
    if not isinstance(verdict, TryAgain | bool | None):
        raise TypeError(f"decide returned a {type(verdict).__name__}. Return TryAgain(...) or None.")
    return TryAgain() if verdict is True else verdict or None


def _size(messages: list[Message]) -> int:
    return sum(len(str(message.model_dump(include={"blocks"}))) for message in messages)


def _describe_failure(error: Exception | None) -> str:
    return f"{type(error).__name__}: {message_of(error)}" if error is not None else "The reply was rejected."


def _diff(old: list[Message], new: list[Message]) -> tuple[int, list[Message]]:
    """How many messages of `old` stay in `new`, and the messages that follow them.

    The carry is stored, and a whole conversation in it would be stored once more for each retry.
    """
    kept = next((n for n, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), None)
    kept = min(len(old), len(new)) if kept is None else kept
    return kept, new[kept:]


def _apply_diff(old: list[Message], edit: tuple[int, list[Message]] | None) -> list[Message]:
    return list(old) if edit is None else [*old[: edit[0]], *edit[1]]
