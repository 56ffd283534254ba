"""`Recovery`: what follows an attempt at a model call. Asking for another attempt raises `RetryTask`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestrator import Context, RetryTask
from orchestrator.error_text import message_of

from ..errors import ContextOverflow, ModelError, RetriesExhausted
from ..messages import Message, as_messages
from ..routines import Routine
from ..shortening import with_short_results
from .middleware import AgentTurn, Hooks
from .omissions import Omissions
from .progress_events import emit_progress
from .retry import Failover, ModelAttempt, ModelRetry, TryAgain, is_worth_retrying
from .state_view import AgentStateView

Carry = dict[str, Any]
"""What earlier attempts at a call pass to the next, through `ctx.carry`. The keys are stored.

`failovers` counts the models given up on, `retries` counts the retries by policy, and `options` override the
model's. `input` and `history` are diffs of the conversation (see `_diff`): the first is only sent, and the
second also replaces the history once an attempt succeeds. `invalid` says what was wrong with the last
answer that went back to the model, and `reminders` counts those that were not calls. `omissions` has the
fields of `Omissions`.
"""

_OVERFLOW_ADVICE = (
    "Send less at once, lower the agent's max_result_chars, or give it Summarization. "
    "thread.update(state, replace=True) edits a thread's conversation."
)


@dataclass(frozen=True)
class Recovery:
    """An agent's ways to go on, in the order in which they are tried: send less, retry, and fail over."""

    view: AgentStateView
    hooks: Hooks
    policies: Sequence[ModelRetry]
    default_policies: Sequence[ModelRetry]
    """Asked if none of `policies` wants a retry. Once these are spent, the attempt's own error is raised."""
    failover: Failover
    max_result_chars: int

    def capped(self, messages: list[Message]) -> list[Message]:
        return [with_short_results(message, self.max_result_chars) for message in as_messages(messages)]

    def retry_with_less(
        self, error: Exception, turn: AgentTurn, omissions: Omissions, carry: Carry, ctx: Context
    ) -> Routine[None]:
        """Raise `RetryTask` if the model refused something that can be left out. This spends no retry."""
        if isinstance(error, ContextOverflow) and self.hooks.given("on_overflow"):
            edited = copy.deepcopy(turn)
            yield from self.hooks.call("on_overflow", edited, ctx)
            if _size(shorter := as_messages(edited.messages)) < _size(turn.messages):
                edit = self._edit(shorter, ctx)
                emit_progress(ctx, "retry", f"The conversation is shortened. {_describe_failure(error)}")
                raise RetryTask(0, carry | {"input" if carry.get("input") else "history": edit})
        if more := omissions.after(error, self.capped(turn.messages), ctx.thread is not None):
            emit_progress(ctx, "retry", f"{more[1]} {_describe_failure(error)}")
            raise RetryTask(0, carry | {"omissions": more[0].model_dump()})
        if isinstance(error, ContextOverflow):
            error.args = (f"{error} {_OVERFLOW_ADVICE}",)

    def retry_if_rejected(
        self,
        attempt: ModelAttempt,
        correction: list[Message] | None,
        carry: Carry,
        ctx: Context,
    ) -> Routine[None]:
        """Return if the attempt is accepted. Otherwise raise `RetryTask`, or the error that ends the call.

        The retry is charged to the first policy that asks for one and has one left. `correction` tells the
        model what was wrong with its answer.
        """
        refused, retries = None, carry.get("retries", {})
        for place, policy in enumerate([*self.policies, *self.default_policies]):
            if refused and place >= len(self.policies):
                break
            if (decision := (yield from _decide(policy, attempt))) is None:
                continue
            reason = decision.reason or _describe_failure(attempt.error)
            if (used := retries.get(place, 0)) >= policy.max_retries:
                refused = refused or (reason if place < len(self.policies) else None)
                continue
            options = {**carry.get("options", {}), **decision.options}
            carry = {**carry, "retries": {**retries, place: used + 1}, "options": options}
            if decision.messages is not None:
                edit = self._edit(as_messages(decision.messages), ctx)
                carry |= {"input": None, "history": edit} if decision.persist else {"input": edit}
            elif correction:
                carry |= {"input": self._edit([*attempt.messages, *correction], ctx), "invalid": reason}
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

    def fail_over(self, attempt: ModelAttempt, carry: Carry, ctx: Context) -> Routine[None]:
        """Raise `RetryTask` to go on with the next model. Return if there is none, or `when` declines."""
        failover, tried = self.failover, carry.get("failovers", 0)
        if tried >= len(failover.models) or (failover.when and not (yield partial(failover.when, attempt))):
            return
        carry = {"failovers": tried + 1} | ({"history": carry["history"]} if "history" in carry else {})
        if failover.rewrite:
            carry["input"] = self._edit(as_messages((yield partial(failover.rewrite, attempt))), ctx)
        emit_progress(ctx, "retry", f"Another model takes over. {_describe_failure(attempt.error)}")
        raise RetryTask(0, carry)

    def _edit(self, messages: list[Message], ctx: Context) -> tuple[int, list[Message]]:
        """`messages` as a diff of the history that the next attempt will start from."""
        return _diff(self.view.history(ctx.copy_state()), messages)


def _decide(policy: ModelRetry, attempt: ModelAttempt) -> Routine[TryAgain | None]:
    decide = policy.decide or is_worth_retrying
    is_ours = getattr(decide, "__module__", None) == ModelRetry.__module__  # Those need no thread.
    verdict = decide(attempt) if is_ours else (yield partial(decide, attempt))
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


def apply_diff(old: list[Message], edit: tuple[int, list[Message]] | None) -> list[Message]:
    return list(old) if edit is None else [*old[: edit[0]], *edit[1]]
