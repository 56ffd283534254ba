"""`ModelRetry` and `Failover`: what happens after a model call fails, or gives an unusable reply."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from orchestrator import GraphError
from orchestrator.error_text import message_of

from ..errors import InvalidOutput, ModelError, ModelUnavailable, OutputTruncated, RateLimited
from ..messages import Message
from ..models import ChatModel, ModelOptions


@dataclass(frozen=True)
class ModelAttempt:
    """How one attempt at a model call went, as the functions of `ModelRetry` and `Failover` see it."""

    number: int
    """The attempt's number. It starts at 1 for each call, and again for each failover model."""
    messages: list[Message]
    """The conversation that the attempt was given."""
    options: ModelOptions
    """The model options that applied."""
    output: Message | None
    """The reply. After an error it may be partial, and it is None if no chunk arrived."""
    error: Exception | None
    """What the attempt raised, or None."""


@dataclass(frozen=True, kw_only=True)
class TryAgain:
    """What a `ModelRetry`'s `decide` returns to reject an attempt and make another."""

    reason: str = ""
    """Why the attempt was rejected. It becomes the data of the `retry` event."""
    delay: float | None = None
    """Seconds to wait, holding no worker slot. By default the policy's backoff."""
    options: ModelOptions = field(default_factory=ModelOptions)
    """Model options that override those of the earlier attempts, until this call ends."""
    messages: list[Message] | None = None
    """The conversation to send in the next attempts. None keeps the current one."""
    persist: bool = False
    """Whether `messages` also replaces the agent's history, once an attempt succeeds."""


@dataclass(frozen=True)
class ModelRetry:
    """Makes up to `max_retries` further attempts at a model call.

    By default it retries any error, except that of a refused key or a spent quota.

    `decide(attempt)` sees every `ModelAttempt`, the last included. It returns `TryAgain` or True to retry,
    returns None or False to accept the attempt's reply or error, or raises to fail the call. The wait between
    attempts starts at `delay` seconds and doubles up to `max_delay`, and up to half as much again is added at
    random.
    """

    max_retries: int = 3
    decide: Callable[[ModelAttempt], Any] | None = None
    _: KW_ONLY
    delay: float = 0.1
    max_delay: float = 10.0

    def __post_init__(self) -> None:
        if type(self.max_retries) is not int or min(self.max_retries, self.delay, self.max_delay) < 0:
            raise GraphError(f"{self} needs a whole number for max_retries, and nothing negative.")
        if self.decide is not None and (isinstance(self.decide, type) or not callable(self.decide)):
            raise GraphError(
                f"ModelRetry needs a function for decide, not {self.decide!r}. To retry one kind of error, "
                "pass lambda attempt: isinstance(attempt.error, ModelUnavailable)."
            )

    @classmethod
    def on_truncation(cls, limits: Sequence[int] = (4096, 8192, 16384)) -> ModelRetry:
        """A policy that repeats a cut-off reply with the next higher `max_tokens` in `limits`.

        It raises `OutputTruncated` if the reply is still cut off at the highest limit.
        """

        def decide(attempt: ModelAttempt) -> TryAgain | None:
            if attempt.output is None or not attempt.output.truncated:
                return None
            reached = attempt.options.get("max_tokens") or 0
            if higher := [limit for limit in limits if limit > reached]:
                reason = f"The reply was cut off. The limit is now {min(higher)} tokens."
                return TryAgain(reason=reason, delay=0, options={"max_tokens": min(higher)})
            raise OutputTruncated(
                f"The reply was still cut off with max_tokens={reached}, at attempt {attempt.number}. "
                "Ask for a shorter answer, or give ModelRetry.on_truncation higher limits."
            )

        return cls(len(limits), decide)

    def backoff(self, retries: int, error: Exception | None) -> float:
        """Seconds to wait after `retries` earlier retries, and at least the `retry_after` of `error`."""
        wait = min(self.delay * 2.0 ** min(retries, 64), self.max_delay) * random.uniform(1, 1.5)
        return max(wait, getattr(error, "retry_after", None) or 0)


def _is_invalid(attempt: ModelAttempt) -> bool:
    return isinstance(attempt.error, InvalidOutput) and not isinstance(attempt.error, OutputTruncated)


def _is_transient(attempt: ModelAttempt) -> bool:
    """A rate limit is left out, since the model has waited for it as often as it was told to."""
    return isinstance(attempt.error, ModelUnavailable) and not isinstance(attempt.error, RateLimited)


def is_worth_retrying(attempt: ModelAttempt) -> bool:
    """What a policy without `decide` decides."""
    if (error := attempt.error) is None:
        return False
    # A model of the user's own may give the status as an SDK does, or only at the start of the message.
    status = getattr(error, "status", None) or getattr(error, "status_code", None)
    status = status or message_of(error).partition(" ")[0]
    return not (isinstance(error, ModelError) and error.denied) and str(status) not in ("401", "402", "403")


RETRY_OUTAGES = ModelRetry(3, _is_transient, delay=0.5)
"""The default policy for errors that may pass."""
CORRECT_ANSWERS = ModelRetry(2, _is_invalid, delay=0)
"""The default policy for an answer that does not fit the agent's `output` type."""


@dataclass(frozen=True)
class Failover:
    """Other `models` to try, in order, once a model call has failed and its retries are spent.

    Each model gets the full number of retries. `when(attempt)` says whether to go on to the next model, and
    by default the answer is yes. `rewrite(attempt)` returns the messages to send to that model. The model
    that answered is tried first for the rest of the run.
    """

    models: Sequence[ChatModel]
    _: KW_ONLY
    when: Callable[[ModelAttempt], Any] | None = None
    rewrite: Callable[[ModelAttempt], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.models, Sequence) or not all(isinstance(m, ChatModel) for m in self.models):
            raise GraphError("Failover takes a list of chat models.")
