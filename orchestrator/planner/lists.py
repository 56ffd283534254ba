"""Lists in a checkpoint, in which a change costs the same however long the list is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from ..protocol.format import from_json, to_json
from ..values.codec import Tree
from ..values.trees import digest
from .transition import Transition

T = TypeVar("T")


@dataclass
class Link:
    """An item with the keys of its neighbours. Stored as "link:DIGEST"."""

    before: str = ""
    after: str = ""
    item: Tree = None


class RecordList(Generic[T]):
    """A doubly linked ring, with a record for each item. The link whose key is "" joins its two ends."""

    def __init__(self, transition: Transition, kind: object, *name: str) -> None:
        """`kind` is the type of the items."""
        self._transition, self._kind, self._name = transition, kind, name

    def __iter__(self) -> Iterator[tuple[str, T]]:
        key = self._link("").after
        while key:
            link = self._link(key)
            yield key, cast(T, from_json(self._kind, link.item))
            key = link.after

    def first(self) -> tuple[str, T] | None:
        return next(iter(self), None)

    def add(self, key: str, item: T, *, at_front: bool = False) -> None:
        ends = self._link("")
        before, after = ("", ends.after) if at_front else (ends.before, "")
        self._transition.set_record(self._record_name(key), Link(item=to_json(self._kind, item)))
        self._join(before, key)
        self._join(key, after)

    def remove(self, key: str) -> None:
        link = self._link(key)
        self._join(link.before, link.after)
        self._transition.set_record(self._record_name(key), None)
        if not link.before and not link.after:
            self._transition.set_record(self._record_name(""), None)

    def _join(self, before: str, after: str) -> None:
        self._changing(before).after = after
        self._changing(after).before = before

    def _changing(self, key: str) -> Link:
        self._transition.set_record(self._record_name(key), link := self._link(key))
        return link

    def _link(self, key: str) -> Link:
        return self._transition.record(Link, self._record_name(key)) or Link()

    def _record_name(self, key: str) -> str:
        return f"link:{digest(*self._name, key)}"
