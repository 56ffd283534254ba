"""What a node declares about how it is run: retries, fleet-wide limits and budgets."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from ..errors import GraphError


@dataclass(frozen=True)
class Retry:
    """Runs a node up to `attempts` times in all, for as long as it raises an exception of a class in `on`.

    The wait after failure n is `delay * backoff ** (n - 1)` seconds, and at most `max_delay`. `jitter` is the
    largest fraction that is taken off a wait at random. Waiting holds no worker slot.
    """

    attempts: int = 3
    delay: float = 0.5
    backoff: float = 2.0
    max_delay: float = 60.0
    jitter: float = 0.25
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception

    def __post_init__(self) -> None:
        if not (_at_least(1, self.attempts, self.backoff) and _at_least(0, self.delay, self.max_delay)):
            raise GraphError(f"{self} needs attempts >= 1, backoff >= 1 and finite delays >= 0.")
        if not _at_least(0, self.jitter) or self.jitter > 1:
            raise GraphError(f"{self} needs a jitter between 0 and 1.")
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise GraphError(f"{self} needs an exception class, or a tuple of them, for on=.")

    def wait(self, failures: int, chance: float) -> float:
        """Seconds to wait after `failures` failed attempts, given a random `chance` between 0 and 1."""
        growth = self.backoff ** min(failures - 1, 64)
        return min(self.delay * growth, self.max_delay) * (1 - self.jitter * chance)


@dataclass(frozen=True)
class Limit:
    """A limit on concurrency or rate. All nodes whose limits have the same `name` share it, across runs.

    At most `concurrency` tasks run at once, and at most `rate` start in any `per` seconds. A task that
    waits for a limit holds no worker slot. With `per_tenant`, each tenant has counts of its own, and so have
    the runs without a tenant, together.
    """

    name: str
    concurrency: int | None = None
    rate: int | None = None
    per: float = 1.0
    per_tenant: bool = False

    def __post_init__(self) -> None:
        given = [number for number in (self.concurrency, self.rate) if number is not None]
        whole = given and all(isinstance(number, int) and number >= 1 for number in given)
        if not (isinstance(self.name, str) and self.name and whole and _at_least(0, self.per) and self.per):
            raise GraphError(f"{self} needs a name, a whole concurrency or rate of at least 1, and per > 0.")
        if not isinstance(self.per_tenant, bool):
            raise GraphError(f"{self} needs True or False for per_tenant. Each run names its own tenant.")


@dataclass(frozen=True)
class Cache:
    """Keeps a node's results for `ttl` seconds, or for ever if that is None, for any run and any worker.

    A call is skipped if the same node of the same graph has succeeded for the same tenant, input and
    `version`, and the same options if it reads them. Change `version` when the node's code changes.
    `key(input)` gives a storable value that is compared in place of the input, such as a file's hash. On an
    `Each`, the cache applies to each item.

    A result is not kept if the call used `ctx.state`, `ctx.memory`, an answer, a signal, or anything else of
    one run, such as `ctx.labels`. A `key(input, ctx)` stands for the attributes of `ctx` that it reads.
    """

    ttl: float | timedelta | None = 86400
    key: Callable[..., Any] | None = None
    version: str = "1"

    def __post_init__(self) -> None:
        if self.ttl is not None:
            ttl_seconds(self.ttl, GraphError)
        if self.key is not None and (not callable(self.key) or inspect.iscoroutinefunction(self.key)):
            raise GraphError(f"A Cache's key is a plain function of the node's input, not {self.key!r:.80}.")
        if not isinstance(self.version, str):
            raise GraphError(f"A Cache's version is a string, not {self.version!r:.80}.")


def ttl_seconds(ttl: float | timedelta, error: type[Exception]) -> float:
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if not (_at_least(0, seconds) and seconds):
        raise error(f"ttl takes seconds or a timedelta above 0, or None for no expiry, not {ttl!r:.80}.")
    return seconds


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that a graph or an agent may spend each time that it runs, with all that is inside it.

    Once the `tokens`, the `cost` in US dollars or the `model_calls` are spent, the next model call raises
    `BudgetExceeded`, and so does the next tool call after `tool_calls`. The counts of calls hold exactly, on
    any number of workers. Calls that are under way finish, so tokens and cost can end above their limits.
    """

    tokens: int | None = None
    cost: float | None = None
    model_calls: int | None = None
    tool_calls: int | None = None

    def __post_init__(self) -> None:
        counts = [each for each in (self.tokens, self.model_calls, self.tool_calls) if each is not None]
        if not (all(type(each) is int for each in counts) and _at_least(0, *counts, self.cost or 0)):
            raise GraphError(f"{self} needs whole counts and a finite cost, none of them below 0.")


def _at_least(least: float, *numbers: object) -> bool:
    return all(isinstance(number, int | float) and least <= number < math.inf for number in numbers)
