"""Cuts work that grows with a run into pages. lua/lib/pages.lua is the same rule inside a script."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from ...protocol.records import Commit, Value
from . import wire

T = TypeVar("T")

PAGE = 500
"""About how many tasks, records or values one script handles, which takes Redis 10 to 30 ms."""

PAGE_BYTES = 2**20
"""A page ends with the entry that takes it past this size."""

_CHANGES = (
    "drop",
    "start",
    "records",
    "history",
    "log",
    "amend",
    "interrupts",
    "replies",
    "timers",
    "outbox",
)
"""The fields of a `Commit` that can grow, apart from `values`, in the order in which they are applied."""


def paged(items: Iterable[T]) -> Iterator[list[T]]:
    left = iter(items)
    while page := list(islice(left, PAGE)):
        yield page


def split_commit(commit: Commit) -> list[Commit]:
    """The changes of a commit as pages, in order. There are none if the commit fits in one script."""
    values = _value_pages(commit.values)
    if len(values) <= 1 and all(len(getattr(commit, name)) <= PAGE for name in _CHANGES):
        return []
    pages = [Commit(commit.status, values=page) for page in values]
    for name in _CHANGES:
        changes = getattr(commit, name)
        for page in paged(changes.items() if isinstance(changes, dict) else changes):
            pages.append(Commit(commit.status, **{name: type(changes)(page)}))
    return pages


def _value_pages(values: Mapping[str, Value]) -> list[dict[str, Value]]:
    pages: list[dict[str, Value]] = []
    size = 0
    for value_id, value in values.items():
        if not pages or len(pages[-1]) >= PAGE or size >= PAGE_BYTES:
            pages.append({})
            size = 0
        pages[-1][value_id] = value
        size += len(value.text)
    return pages


def read_values(read_page: Callable[[list[str]], Any], ids: Sequence[str]) -> dict[str, Value]:
    """`read_page` calls a script that replies as `read_values` in lua/lib/values.lua does."""
    found: dict[str, Value] = {}
    wanted = list(dict.fromkeys(ids))
    while wanted:
        page = [value_id for value_id in dict.fromkeys(wanted[-PAGE:]) if value_id not in found]
        del wanted[-PAGE:]
        if page:
            values, unread = read_page(page)
            found |= wire.unpack_values(values)
            wanted += unread
    return found
