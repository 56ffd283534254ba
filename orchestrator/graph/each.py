"""`Each`, which runs one task or subgraph for each item of a list."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from ..values.codec import register_type
from ..values.namespaces import Names
from .draft import caller_names
from .policies import Cache, Limit, Retry


@register_type
@dataclass(frozen=True)
class Failure:
    """Takes the place of a failed item in the result of `Each(on_error="collect")`.

    `index` is the item's position in the list. `type` is the name of the exception's class, and `message` is
    its text.
    """

    index: int
    type: str
    message: str


@dataclass(frozen=True)
class Route:
    """One of the nodes of an `Each`, with its own settings.

    `queue`, `retry`, `timeout`, `limits` and `cache` are as for `Graph.add_node`. A setting that is left out
    here comes from the call that adds the `Each`.
    """

    node: Any
    _: KW_ONLY
    queue: str | None = None
    retry: Retry | None = None
    timeout: float | None = None
    limits: Sequence[Limit] = ()
    cache: Cache | None = None


@dataclass(frozen=True, eq=False)
class Each:
    """A node that runs `node` on every item of a list, side by side, and gives the results in the same order.

    `node` may be a dict of nodes. Then `route(item)` or `route(item, state)` returns the key of the node to
    use. At most `max_concurrency` items run at once.

    By default the first failed item fails the `Each`. With `on_error="collect"` a failed item becomes a
    `Failure` in the result, until more than `max_failures` items have failed.

    The queue, retry, timeout, limits and cache given to `add_node` apply to each item.
    """

    node: Any | Mapping[str, Any]
    _: KW_ONLY
    route: Callable[..., Any] | None = None
    max_concurrency: int | None = None
    on_error: Literal["fail", "collect"] = "fail"
    max_failures: int | None = None
    _names: Names = field(init=False, repr=False, default_factory=caller_names)
