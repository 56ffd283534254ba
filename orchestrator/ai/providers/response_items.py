"""Works out which output item an event of the Responses protocol is about.

OpenAI gives each event an `output_index` and an item id. Other servers leave out either or both, send the
same index for every item, or make up new ids for the final response. To take one item for two would run a
tool twice.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from .endpoint import Json


@dataclass(eq=False)
class Item:
    """One item of a response's output, as far as its events have told."""

    kind: str
    position: int | None
    """Its `output_index`, if the server sent one."""
    ids: set[str] = field(default_factory=set)
    """Each `id` and `call_id` that it has been given."""
    opening: Json = field(default_factory=dict)
    """The item as it was announced."""
    parts: dict[str, int] = field(default_factory=dict)
    """The number of the latest part that began, by the name of the field that should hold that number."""
    done: bool = False

    def may_be_at(self, position: int | None) -> bool:
        return position is None or self.position in (None, position)


class Items:
    """The items of one response. Ids count first, then positions, and then the order of the events."""

    def __init__(self) -> None:
        self._items: list[Item] = []

    def opened(self, event: Json) -> Item:
        """The item that an `output_item.added` event announces."""
        kind, ids, position = _identify(event)
        same = (item for item in self._of(kind) if item.ids & ids and item.may_be_at(position))
        return self._known_as(next(same, None), kind, ids, position)

    def continued(self, kind: str, event: Json) -> Item:
        """The item that a delta adds to: the latest that fits."""
        _, ids, position = _identify(event)
        return self._known_as(_best(self._of(kind)[::-1], ids, position), kind, ids, position)

    def closed(self, event: Json) -> Item:
        """The item that an `output_item.done` event completes: the earliest that fits."""
        kind, ids, position = _identify(event)
        return self._known_as(_best(self._of(kind), ids, position), kind, ids, position)

    def listed(self, output: list[Json]) -> list[Item]:
        """An item for each entry of the final response. It is new only if no streamed item is left for it."""
        entries = [_identify({"item": entry, "output_index": n}) for n, entry in enumerate(output)]
        found: dict[int | None, Item] = {}
        for by_id, by_position in (True, True), (True, False), (False, True), (False, False):
            for kind, ids, position in entries:
                left = (
                    item
                    for item in self._of(kind)
                    if item not in found.values()
                    and (item.ids & ids or not by_id)
                    and (item.position == position or not by_position)
                )
                if position not in found and (item := next(left, None)):
                    found[position] = item
        return [self._known_as(found.get(position), kind, ids, position) for kind, ids, position in entries]

    def _of(self, kind: str) -> list[Item]:
        return [item for item in self._items if item.kind == kind]

    def _known_as(self, item: Item | None, kind: str, ids: set[str], position: int | None) -> Item:
        if item is None:
            self._items.append(item := Item(kind, position))
        item.ids |= ids
        return item


def _identify(event: Json) -> tuple[str, set[str], int | None]:
    item = event.get("item") or {}
    ids = (event.get("item_id"), event.get("call_id"), item.get("id"), item.get("call_id"))
    return item.get("type", ""), set(filter(None, ids)), event.get("output_index")


def _best(items: list[Item], ids: set[str], position: int | None) -> Item | None:
    if named := [item for item in items if item.ids & ids and (item.may_be_at(position) or not item.done)]:
        return min(named, key=lambda item: (not item.may_be_at(position), item.done))
    return next((item for item in items if item.may_be_at(position) and not item.done), None)
