"""`Each`, which maps a list to a list with one task or subgraph for each item."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from ..values.codec import register_type
from .hints import Names, caller_names
from .policies import Limit, Retry


@register_type
@dataclass(frozen=True)
class Failure:
    """Stands in the result of `Each(on_error="collect")` for an item that failed."""

    index: int
    type: str
    message: str


@dataclass(frozen=True)
class Route:
    """One of several nodes, with its own policy. What is left out here comes from the enclosing call."""

    node: Any
    _: KW_ONLY
    queue: str | None = None
    retry: Retry | None = None
    timeout: float | None = None
    limits: Sequence[Limit] = ()


@dataclass(frozen=True, eq=False)
class Each:
    """Runs `node` on every item of a list, side by side, and gives the results in the items' order.

    With a dict of nodes, `route(item)` or `route(item, state)` returns the key of the one to use. With
    `on_error="collect"` a failed item becomes a `Failure`, until more than `max_failures` have failed.
    The queue, retry, timeout and limits given to `add_node` apply to each item.
    """

    node: Any | Mapping[str, Any]
    _: KW_ONLY
    route: Callable[..., Any] | None = None
    max_concurrency: int | None = None
    on_error: Literal["fail", "collect"] = "fail"
    max_failures: int | None = None
    _names: Names = field(init=False, repr=False, default_factory=caller_names)
