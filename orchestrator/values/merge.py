"""Combining what parallel nodes produce: their outputs here, their state changes in `changes`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import MergeConflict, NodeFailed
from .changes import Change, merge_changes
from .codec import Codec
from .hints import class_of, members, name_of, unwrap
from .rules import Combiners, Merge, Replace, has_rules
from .trees import TAG, Tree, plain_key
from .turns import next_turn, refuse_unknown_fields

__all__ = [
    "Change",
    "Merge",
    "Replace",
    "has_rules",
    "merge_changes",
    "merge_values",
    "mergeable",
    "next_turn",
    "refuse_unknown_fields",
    "register_merge",
]

_MERGERS = Combiners("register_merge")


def register_merge(type: Any, fn: Callable[[list[Any]], Any]) -> None:
    """Say how outputs of one type are combined when they reach a node together.

    `type` is the outputs' class, which covers its subclasses, or `list[Class]`. `fn` gets a list of the
    outputs, in the order in which their nodes were added, and returns the node's input. `fn` runs on the
    coordinator, so it must be quick and safe to repeat.
    """
    _MERGERS.register(type, fn)


def merge_values(named: Sequence[tuple[str, Tree]], codec: Codec) -> Tree:
    """The one input made of these nodes' outputs. Raises `MergeConflict`, or a merger's `NodeFailed`."""
    if len(named) == 1:
        return named[0][1]
    all_dicts = all(type(tree) is dict and TAG not in tree for _, tree in named)
    if all_dicts and unites_dicts():
        return _unite(named)
    names = [name for name, _ in named]
    values = [codec.decode(tree) for _, tree in named]
    if fn := _MERGERS.for_values(values):
        try:
            merged = fn(values)
        except Exception as error:
            raise NodeFailed.wrap(error, f"The merge function for {name_of(type(values[0]))}") from error
        return codec.encode(merged)
    if all(isinstance(value, dict) for value in values):
        united = _unite([(name, tree["v"] if TAG in tree else tree) for name, tree in named])
        alike = len(set(map(type, values))) == 1
        return {**named[0][1], "v": united} if alike else united
    kinds = " and ".join(dict.fromkeys(name_of(type(value)) for value in values))
    raise MergeConflict(
        f"The outputs of {', '.join(map(repr, names))} arrive together, and values of type {kinds} cannot be "
        "merged. Give each node an output_key, or call register_merge for the type.",
        nodes=names,
    )


def unites_dicts() -> bool:
    """Whether plain dicts are merged by their keys, and not by a user's function."""
    return not _MERGERS.covers(dict)


def _unite(named: Sequence[tuple[str, Tree]]) -> Tree:
    united: dict[str, Tree] = {}
    for name, tree in named:
        for key, item in tree.items():
            if key in united:
                first = next(other for other, held in named if key in held)
                raise MergeConflict(
                    f"Nodes {first!r} and {name!r} both gave the key {plain_key(key)!r}. "
                    "Give each node its own output_key.",
                    nodes=[first, name],
                )
            united[key] = item
    return united


def mergeable(annotation: Any) -> bool | None:
    """Whether several values of this type can be merged. `None` if only the values can tell."""
    hint, _ = unwrap(annotation)
    if options := members(hint):
        answers = set(map(mergeable, options))
        return answers.pop() if len(answers) == 1 else None
    cls = class_of(hint)
    if cls is None:
        return None if hint is Any else False
    if issubclass(cls, Mapping) or _MERGERS.covers(hint):
        return True
    abstract = cls.__module__ == "collections.abc" or getattr(cls, "_is_protocol", False)
    return None if abstract or _MERGERS.may_cover(hint) else False
