"""Tells a state that `Thread.prune` has freed from one that is damaged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ..errors import ThreadPruned
from .ids import ValueId
from .records import THREAD_VALUE


def refuse_if_pruned(
    run_id: str, value_ids: Iterable[ValueId | None], sizes: Callable[[Sequence[ValueId]], list[int]]
) -> None:
    """A prune deletes each patch before its base, so a version that is still there can be read."""
    of_thread = [name for name in dict.fromkeys(value_ids) if name and name.startswith(THREAD_VALUE)]
    if of_thread and 0 in sizes(of_thread):
        raise ThreadPruned(
            f"The state of run {run_id!r} is gone, because its thread was pruned. "
            "Read the thread's current state, or use a later turn.",
            run_id=run_id,
        ) from None
