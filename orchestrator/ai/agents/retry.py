"""`ModelRetry` and `Failover`: what becomes of a model call that failed, or whose reply will not do."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from orchestrator import GraphError

from ..errors import OutputTruncated
from ..messages import Message
from ..models import ChatModel, ModelOptions


@dataclass(frozen=True)
class ModelAttempt:
    """How one attempt went. `output` may be partial, and is None if no chunk arrived."""

    number: int
    """Counts from 1, for each model of each call."""
    messages: list[Message]
    options: ModelOptions
    output: Message | None
    error: Exception | None


@dataclass(frozen=True, kw_only=True)
class TryAgain:
    """A decision to reject an attempt and make another."""

    reason: str = ""
    delay: float | None = None
    """Seconds to wait, holding no worker slot. By default the policy's backoff."""
    options: ModelOptions = field(default_factory=ModelOptions)
    """Laid over those of the earlier attempts, until the call ends."""
    messages: list[Message] | None = None
    """The input of the next attempts. With `persist` it also replaces the history, once one succeeds."""
    persist: bool = False


@dataclass(frozen=True)
class ModelRetry:
    """Makes up to `max_retries` further attempts at a model call: by default, after any error.

    `decide(attempt)` sees every attempt, the last included. It returns `TryAgain`, or None to let the attempt
    stand, or raises to fail the call. The wait doubles from `delay` to `max_delay`, plus jitter.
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
        """Repeats a cut-off reply with the next higher `max_tokens`, then raises `OutputTruncated`."""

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
        """Seconds to wait after that many earlier retries, and no fewer than the provider asked for."""
        wait = min(self.delay * 2.0 ** min(retries, 64), self.max_delay) * random.uniform(1, 1.5)
        return max(wait, getattr(error, "retry_after", None) or 0)


@dataclass(frozen=True)
class Failover:
    """Models to try in turn once a call has failed for good. Each gets all of the retries.

    `when(attempt)` says whether to go on to the next; by default always. `rewrite(attempt)` gives that
    model's input. The model that answered stays first for the rest of the run.
    """

    models: Sequence[ChatModel]
    _: KW_ONLY
    when: Callable[[ModelAttempt], Any] | None = None
    rewrite: Callable[[ModelAttempt], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.models, Sequence) or not all(isinstance(m, ChatModel) for m in self.models):
            raise GraphError("Failover takes a list of chat models.")
