"""Values to trees."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from math import isfinite
from typing import Any

from pydantic import BaseModel

from orchestrator import limits

from ..errors import LimitExceeded, UnencodableValue
from .builtin_types import BUILTIN_TYPES, BuiltinType
from .catalog import Catalog, adapter_of, describes_itself, short_tag
from .hints import class_of, is_named_tuple, is_struct, name_of, unwrap
from .structs import ABSENT, StructLayout, layout_of
from .trees import ROOT, TAG, VARS, Tree, escape, spell

_SAFE_INT = 2**53
_AS_IS = frozenset({str, bool, type(None)})


class _Refused(Exception):
    """A value cannot be stored. The path is collected as this is raised, so success pays nothing for it."""

    def __init__(self, reason: str = "") -> None:
        self.reason = reason
        self.steps: list[tuple[Any, Any]] = []
        """Each container on the way and the key taken in it, innermost first."""


class _TooDeep(_Refused):
    pass


class Encoder:
    """Turns values into trees.

    An object that cannot be encoded goes into `kept` if that is given, and is refused otherwise. With
    `by_name`, a class that the catalog lacks is tagged with its name.
    """

    def __init__(self, catalog: Catalog, kept: dict[int, Any] | None, by_name: bool = False) -> None:
        self._catalog = catalog
        self._kept = kept
        self._by_name = by_name
        self._writers: dict[type, Callable[[Any, int], Tree]] = {list: self._list, dict: self._dict}

    def run(self, value: Any, declared: Any = Any) -> Tree:
        """The tree of a value. Raises `UnencodableValue` or `LimitExceeded`."""
        try:
            return self._encode(value, 0)
        except _Refused as refusal:
            if self._kept is not None:
                return self._keep(value)
            raise _explain(refusal, value, declared) from refusal.__cause__

    def run_given(self, value: Any) -> Tree:
        """The tree of a struct, with only the fields that its maker set."""
        tree = self.run(value)
        cls: Any = type(value)
        if is_struct(cls):
            layout = layout_of(cls)
            unset = set(layout.names) - set(layout.given(value))
            tree = {key: item for key, item in tree.items() if key not in unset}
        return tree

    def _encode(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if (
            cls in _AS_IS
            or (cls is int and -_SAFE_INT <= value <= _SAFE_INT)
            or (cls is float and isfinite(value))
        ):
            return value
        writer = self._writers.get(cls)
        if writer is None:
            writer = self._writers[cls] = self._writer(cls)
        try:
            return writer(value, depth)
        except _Refused as refusal:
            # For a cycle, keep the whole top-level field that holds it. The other fields are still encoded.
            if self._kept is None or (isinstance(refusal, _TooDeep) and depth != 1):
                raise
            return self._keep(value)

    def _keep(self, value: Any) -> Tree:
        assert self._kept is not None
        self._kept[id(value)] = value
        return {TAG: ":ref", "v": id(value)}

    def _writer(self, cls: Any) -> Callable[[Any, int], Tree]:
        if cls in BUILTIN_TYPES:
            return partial(self._builtin, BUILTIN_TYPES[cls])
        tag = self._catalog.tags.get(cls)
        if tag is None:
            if not (self._by_name and describes_itself(cls)):
                return _refuse
            tag = short_tag(cls)
        if Enum in cls.__mro__:
            return lambda value, depth: {TAG: ":enum", "t": tag, "v": self._encode(value.value, depth)}
        if is_struct(cls):
            return partial(self._struct, layout_of(cls), tag, issubclass(cls, BaseModel))
        if is_named_tuple(cls):
            return lambda value, depth: {
                TAG: ":namedtuple",
                "t": tag,
                "fields": list(value._fields),
                "v": self._list(value, depth),
            }
        return partial(self._custom, self._catalog.hints.get(cls, cls), tag)

    def _list(self, value: Iterable[Any], depth: int) -> Tree:
        if depth >= limits.MAX_NESTING:
            raise _TooDeep
        depth += 1
        encode = self._encode
        tree: list[Tree] = []
        try:
            for item in value:
                tree.append(item if type(item) is str else encode(item, depth))
        except _Refused as refusal:
            refusal.steps.append((value, len(tree)))
            raise
        return tree

    def _dict(self, value: dict[Any, Any], depth: int) -> Tree:
        if depth >= limits.MAX_NESTING:
            raise _TooDeep
        depth += 1
        encode = self._encode
        tree = {}
        try:
            for key, item in value.items():
                text = key if type(key) is str and key[:1] != "$" else escape(encode(key, depth))
                tree[text] = item if type(item) is str else encode(item, depth)
        except _Refused as refusal:
            refusal.steps.append((value, key))
            raise
        return tree

    def _struct(self, layout: StructLayout, tag: str, is_model: bool, value: Any, depth: int) -> Tree:
        if depth >= limits.MAX_NESTING:
            raise _TooDeep
        encode = self._encode
        tree: dict[str, Tree] = {TAG: tag, ROOT: True} if layout.root else {TAG: tag}
        read = value.__dict__.get if is_model else partial(getattr, value)
        try:
            for name in layout.names:
                item = read(name, ABSENT)
                if type(item) in _AS_IS:
                    tree[name] = item
                elif item is not ABSENT:
                    tree[name] = encode(item, depth + 1)
                elif name in layout.required:
                    raise _Refused("this required field has no value. Set it")
        except _Refused as refusal:
            refusal.steps.append((value, name))
            raise
        if extras := layout.extras(value):
            held = self._dict(extras, depth)
            tree |= held if is_model else {VARS: held}
        return tree

    def _builtin(self, builtin: BuiltinType, value: Any, depth: int) -> Tree:
        try:
            return {TAG: builtin.tag, **builtin.write(value, lambda content: self._encode(content, depth))}
        except ValueError as error:
            raise _Refused(f"it is a {type(value).__name__}, and {error}") from None

    def _custom(self, hint: Any, tag: str, value: Any, depth: int) -> Tree:
        cls: Any = type(value)
        reason = (
            f"pydantic cannot write a {cls.__qualname__} and read it back unchanged. "
            "Give the type a serializer and a validator that undo each other"
        )
        try:
            adapter = adapter_of(hint)
            content = adapter.dump_python(value, mode="json", round_trip=True, warnings="error")
            tree = self._encode(content, depth)
            back = adapter.validate_python(content, strict=False)
            differs = cls.__eq__ is not object.__eq__ and (back == value) is False
        except Exception as error:
            raise _Refused(reason) from error
        if type(back) is not cls or differs:
            raise _Refused(reason)
        return {TAG: ":custom", "t": tag, "v": tree}


def _refuse(value: Any, depth: int) -> Tree:
    cls = type(value)
    name = cls.__qualname__
    if describes_itself(cls):
        raise _Refused(
            f"no annotation of the graph names its type, {name}. Declare it, or call register_type({name})"
        )
    for base in (str, int, float, bytes, list, dict, tuple, set):
        if isinstance(value, base):
            kind = base.__name__
            raise _Refused(
                f"its type, {name}, would come back as a plain {kind}. Convert it with {kind}(...)"
            )
    raise _Refused(
        f"its type, {name}, has no JSON form. Use plain data, a pydantic model or a dataclass; "
        "open connections and the like with @resource"
    )


def _explain(refusal: _Refused, value: Any, declared: Any) -> Exception:
    cls = type(value) if is_struct(type(value)) else class_of(unwrap(declared)[0])
    root = name_of(cls) if cls and cls.__module__ != "builtins" and refusal.steps else "value"
    steps = refusal.steps[::-1]
    path = [key for _, key in steps]
    if not isinstance(refusal, _TooDeep):
        return UnencodableValue(f"Cannot store {spell(path, root)}: {refusal.reason}.")
    seen = set()
    for index, (container, _) in enumerate(steps):
        if id(container) in seen:
            return UnencodableValue(
                f"Cannot store {spell(path[:index], root)}: it contains itself. Break the cycle."
            )
        seen.add(id(container))
    return LimitExceeded(
        f"Cannot store {spell(path[:5], root)}...: it is nested over {limits.MAX_NESTING} deep. Flatten it."
    )
