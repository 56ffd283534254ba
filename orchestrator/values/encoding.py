"""Values to trees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from math import isfinite
from typing import Any, NamedTuple

from pydantic import BaseModel

from orchestrator import limits

from ..errors import LimitExceeded, UnencodableValue
from . import arrays
from .blobs import Blobs
from .builtin_types import BUILTIN_TYPES, BuiltinType
from .catalog import Catalog, pydantic_tag, short_tag
from .decoding import LONG_LIST
from .hints import class_of, is_named_tuple, is_struct, name_of, unwrap
from .serializers import Place, Trial, choose_serializer, describes_itself
from .structs import ABSENT, StructLayout, layout_of
from .trees import CUSTOM, ROOT, TAG, VARS, Tree, escape, same, spell, to_bytes, too_large

_SAFE_INT = 2**53
_AS_IS = frozenset({str, bool, type(None)})
_LARGE = 2**20
"""Past this many bytes, an object that occurs again in a value shares the tree of its first occurrence."""
_WORTH_SHARING = 1024
"""Smaller objects are written again, because remembering them all would cost more."""

_Writer = Callable[["_Walk", Any, int, Place | None], Tree]

_DEEPEST_REUSE = 16
"""Earlier trees are reused only in lists down to this depth, where they are known to be within the limit."""


class Encoded(NamedTuple):
    """The trees of some consecutive items of a list, and the bytes that an encoder counts for them."""

    trees: list[Tree]
    size: int


Reuse = Callable[[list[Any], int], Encoded | None]
"""Given a list and an index, gives the trees of some items from that index on, if it has them already."""


class _Refused(Exception):
    """A value cannot be stored. The path is collected as this is raised, so success pays nothing for it."""

    def __init__(self, reason: str = "") -> None:
        self.reason = reason
        self.steps: list[tuple[Any, Any]] = []
        """Each container on the way and the key taken in it, innermost first."""


class _TooDeep(_Refused):
    pass


class _TooLarge(_Refused):
    pass


class Encoder:
    """Turns values into trees.

    An object that cannot be encoded goes into `kept` if that is given, and is refused otherwise. With
    `by_name`, a class that the catalog lacks is tagged with its name.
    """

    def __init__(self, catalog: Catalog, kept: dict[int, Any] | None, by_name: bool = False) -> None:
        self.catalog = catalog
        self.kept = kept
        self._by_name = by_name
        self.writers: dict[type, _Writer] = {list: _Walk.items, dict: _Walk.entries}

    def run(
        self, value: Any, declared: Any, most: int, reuse: Reuse | None, spent: int, blobs: Blobs | None
    ) -> Tree:
        """The tree of a value. Raises `UnencodableValue`, or `LimitExceeded` once past `most` bytes."""
        walk = _Walk(self, most, reuse, blobs)
        walk.size = spent
        try:
            return walk.encode(value, 0, None if declared is Any else self.catalog.places.of_hint(declared))
        except _Refused as refusal:
            if self.kept is not None:
                return walk.keep(value)
            if not (type(refusal) is _TooLarge and blobs and blobs.threshold(urgent=True)):
                raise _explain(refusal, value, declared, most) from refusal.__cause__
        if most == limits.MAX_BLOB_JSON_BYTES:
            raise LimitExceeded(
                f"A value's JSON takes more than the limit of {most:,} bytes. Split it into parts."
            )
        return self.run(value, declared, limits.MAX_BLOB_JSON_BYTES, reuse, spent, blobs)

    def encoded_as(self, items: list[Any], trees: list[Tree], blobs: Blobs | None) -> Encoded | None:
        """`trees` with their size, if that is what these items are encoded as in any list. Else None."""
        walk = _Walk(self, limits.MAX_STATE_BYTES, None, blobs)
        try:
            written = walk.items(items, _DEEPEST_REUSE, None)
        except _Refused:
            return None
        return Encoded(trees, walk.size - 2 * len(items)) if same(written, trees) else None

    def writer(self, cls: Any) -> _Writer:
        """The function that encodes instances of exactly this class."""
        if cls in BUILTIN_TYPES:
            return partial(_builtin, BUILTIN_TYPES[cls])
        tag = self.catalog.tags.get(cls) or pydantic_tag(cls)
        if arrays.is_numpy(cls) and self.kept is None:  # A cloner decides for itself whether to copy arrays.
            return partial(_Walk.array, tag=tag)
        if tag is None:
            if not (self._by_name and describes_itself(cls)):
                return _refuse
            tag = short_tag(cls)
        if Enum in cls.__mro__:
            return lambda walk, value, depth, _: {
                TAG: ":enum",
                "t": tag,
                "v": walk.encode(value.value, depth),
            }
        declared = self.catalog.places.of_class.get(cls)
        if is_struct(cls):
            return partial(_struct, layout_of(cls), tag, issubclass(cls, BaseModel), declared)
        if is_named_tuple(cls):
            return lambda walk, value, depth, place: {
                TAG: ":namedtuple",
                "t": tag,
                "fields": list(value._fields),
                "v": walk.items(value, depth, declared if place is None else place.within(declared)),
            }
        return partial(_Walk.custom, tag=tag)


@dataclass(slots=True)
class _Written:
    """An object that has been encoded once in a walk."""

    held: tuple[Any, Place | None]
    """The object and its place. Holding them keeps their ids from being used again."""
    tree: Tree
    size: int
    measured: bool = False


class _Walk:
    """The encoding of one value.

    `size` counts no more bytes than the JSON will have. It stops the walk early, because a value that is
    small in memory can be huge once every object that its parts share is written out.
    """

    __slots__ = ("_encoder", "_most", "_reuse", "_shared", "_writers", "blobs", "size")

    def __init__(self, encoder: Encoder, most: int, reuse: Reuse | None, blobs: Blobs | None) -> None:
        self._encoder, self.blobs = encoder, blobs
        self._reuse = reuse
        self._writers = encoder.writers
        self._most = most
        self._shared: dict[tuple[int, int, int], _Written] = {}
        self.size = 0

    def encode(self, value: Any, depth: int, place: Place | None = None) -> Tree:
        cls = type(value)
        if (cls is int and -_SAFE_INT <= value <= _SAFE_INT) or (cls is float and isfinite(value)):
            return value
        if cls in _AS_IS:
            if cls is str:
                self._count(len(value))
            return value
        writer = self._writers.get(cls)
        if writer is None:
            writer = self._writers[cls] = self._encoder.writer(cls)
        before = self.size
        try:
            if before > _LARGE:
                return self._write_once(writer, value, depth, place)
            tree = writer(self, value, depth, place)
            if self.size > self._most:
                raise _TooLarge
            return tree
        except _Refused as refusal:
            self.size = before
            if type(refusal) is _Refused and (whole := self._as_whole(value, depth, place)):
                return whole
            # For a cycle, keep the whole top-level field that holds it. The other fields are still encoded.
            if self._encoder.kept is None or (type(refusal) is not _Refused and depth != 1):
                raise
            return self.keep(value)

    def keep(self, value: Any) -> Tree:
        assert self._encoder.kept is not None
        self._encoder.kept[id(value)] = value
        return {TAG: ":ref", "v": id(value)}

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > self._most:
            raise _TooLarge

    def expect(self, size: int) -> None:
        """Refuse before building something of this size."""
        if self.size + size > self._most:
            raise _TooLarge

    def _write_once(self, writer: _Writer, value: Any, depth: int, place: Place | None) -> Tree:
        key = (id(value), depth, id(place))
        if known := self._shared.get(key):
            # The count leaves out most of each number, so measure what is small enough to write out.
            if not known.measured and known.size < self._most // 16:
                known.size, known.measured = len(to_bytes(known.tree)), True
            self._count(known.size)
            return known.tree
        before = self.size
        tree = writer(self, value, depth, place)
        if self.size > self._most:
            raise _TooLarge
        if self.size - before > _WORTH_SHARING:
            self._shared[key] = _Written((value, place), tree, self.size - before)
        return tree

    def items(self, value: Sequence[Any], depth: int, place: Place | None) -> Tree:
        if depth >= limits.MAX_NESTING:
            raise _TooDeep
        size = 2 * len(value)
        if size > _LARGE:
            self.expect(size)
        depth += 1
        encode = self.encode
        tree: list[Tree] = []
        try:
            reuse = self._reuse
            if reuse and len(value) >= LONG_LIST and type(value) is list and depth <= _DEEPEST_REUSE:
                while (index := len(tree)) < len(value):
                    if known := reuse(value, index):
                        self._count(known.size)
                        tree += known.trees
                    else:
                        tree.append(encode(value[index], depth, place and place.item(value, index)))
                self.size += size
                return tree
            for item in value:
                if type(item) is str:
                    size += len(item)
                    tree.append(item)
                else:
                    tree.append(encode(item, depth, place and place.item(value, len(tree))))
        except _Refused as refusal:
            refusal.steps.append((value, len(tree)))
            raise
        self.size += size
        return tree

    def entries(self, value: dict[Any, Any], depth: int, place: Place | None) -> Tree:
        if depth >= limits.MAX_NESTING:
            raise _TooDeep
        depth += 1
        encode = self.encode
        tree = {}
        size = 4 * len(value)
        try:
            for key, item in value.items():
                if type(key) is str and key[:1] != "$":
                    text = key
                    size += len(key)
                else:
                    text = escape(encode(key, depth, place and place.key()))
                if type(item) is str:
                    size += len(item)
                    tree[text] = item
                else:
                    tree[text] = encode(item, depth, place and place.item(value, key))
        except _Refused as refusal:
            refusal.steps.append((value, key))
            raise
        self.size += size
        return tree

    def array(self, value: Any, depth: int, place: Place | None, tag: str | None) -> Tree:
        refer = self.blobs.refer if self.blobs and value.shape and self.blobs.takes(value.nbytes) else None
        self._count(100 if refer else value.nbytes * 4 // 3 + 40)
        try:
            return arrays.write(value, refer)
        except ValueError as error:
            if tag is None:
                raise _Refused(f"it is a numpy {type(value).__name__}, and {error}") from None
        return self.custom(value, depth, place, tag)

    def custom(self, value: Any, depth: int, place: Place | None, tag: str) -> Tree:
        cls, catalog = type(value), self._encoder.catalog
        own = place.serializers if place else []
        schema = [catalog.unnamed_serializer(cls)] if describes_itself(cls) or pydantic_tag(cls) else []
        others = catalog.places.by_class.get(cls, []) or ([] if schema else [catalog.unnamed_serializer(cls)])
        trial, error = choose_serializer(value, own, schema, others)
        if trial is None:
            raise _Refused(
                f"pydantic cannot write a {cls.__qualname__} and read it back unchanged. "
                "Give the type a serializer and a validator that undo each other"
            ) from error
        return self._serialized(trial, tag, depth)

    def _as_whole(self, value: Any, depth: int, place: Place | None) -> Tree:
        """The tree from a serializer for all of a value that has a part which cannot be stored, or None."""
        cls, catalog = type(value), self._encoder.catalog
        options = [(serializer, cls.__qualname__) for serializer in (place.serializers if place else ())]
        if cls in catalog.tags and getattr(
            getattr(cls, "__pydantic_decorators__", None), "model_serializers", None
        ):
            options.append((catalog.unnamed_serializer(cls), catalog.tags[cls]))
        for serializer, tag in options:
            if (trial := Trial(serializer, value)).equal:
                return self._serialized(trial, tag, depth)
        return None

    def _serialized(self, trial: Trial, tag: str, depth: int) -> Tree:
        at = {"at": trial.serializer.name} if trial.serializer.name else {}
        return {TAG: CUSTOM, "t": tag, **at, "v": self.encode(trial.content, depth)}


def _struct(
    layout: StructLayout,
    tag: str,
    is_model: bool,
    declared: Place | None,
    walk: _Walk,
    value: Any,
    depth: int,
    place: Place | None,
) -> Tree:
    if depth >= limits.MAX_NESTING:
        raise _TooDeep
    place = declared if place is None else place.within(declared)
    tree: dict[str, Tree] = {TAG: tag, ROOT: True} if layout.root else {TAG: tag}
    read = value.__dict__.get if is_model else partial(getattr, value)
    size = 0
    try:
        for name in layout.names:
            item = read(name, ABSENT)
            kind = type(item)
            if kind is str:
                size += len(item)
                tree[name] = item
            elif item is None or kind is bool:
                tree[name] = item
            elif (kind is list or kind is dict) and not item and depth + 1 < limits.MAX_NESTING:
                tree[name] = kind()  # So common that sparing it the two calls shows.
            elif item is not ABSENT:
                tree[name] = walk.encode(item, depth + 1, place and place.item(value, name))
            elif name in layout.required:
                raise _Refused("this required field has no value. Set it")
    except _Refused as refusal:
        refusal.steps.append((value, name))
        raise
    walk.size += size + 6 * len(tree)
    if (layout.open or not is_model) and (extras := layout.extras(value)):
        held = walk.entries(extras, depth, None)
        tree |= held if is_model else {VARS: held}
    return tree


def _builtin(builtin: BuiltinType, walk: _Walk, value: Any, depth: int, place: Place | None) -> Tree:
    if type(value) is bytes or type(value) is bytearray:
        if walk.blobs and walk.blobs.takes(len(value)):
            walk.size += 100
            return {TAG: builtin.tag, "v": walk.blobs.refer(value)}
        walk.expect(len(value) * 4 // 3)
    walk.size += 12
    inner = place and Place(parts=place.parts)
    try:
        return {TAG: builtin.tag, **builtin.write(value, lambda content: walk.encode(content, depth, inner))}
    except ValueError as error:
        raise _Refused(f"it is a {type(value).__name__}, and {error}") from None


def _refuse(walk: _Walk, value: Any, depth: int, place: Place | None) -> Tree:
    cls = type(value)
    name = cls.__qualname__
    if describes_itself(cls):
        raise _Refused(
            f"no annotation of the graph names its type, {name}. Declare it, or call register_type({name})"
        )
    if any(arrays.is_numpy(base) for base in cls.__mro__):
        raise _Refused(
            f"its type, {name}, would come back as a plain array. Convert it with numpy.asarray(...)"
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


def _explain(refusal: _Refused, value: Any, declared: Any, most: int) -> Exception:
    cls = type(value) if is_struct(type(value)) else class_of(unwrap(declared)[0])
    root = name_of(cls) if cls and cls.__module__ != "builtins" and refusal.steps else "value"
    steps = refusal.steps[::-1]
    path = [key for _, key in steps]
    if type(refusal) is _Refused:
        return UnencodableValue(f"Cannot store {spell(path, root)}: {refusal.reason}.")
    seen = set()
    for index, (container, _) in enumerate(steps):
        if id(container) in seen:
            return UnencodableValue(
                f"Cannot store {spell(path[:index], root)}: it contains itself. Break the cycle."
            )
        seen.add(id(container))
    if type(refusal) is _TooLarge:
        return too_large(f"more than {most:,}")
    return LimitExceeded(
        f"Cannot store {spell(path[:5], root)}...: it is nested over {limits.MAX_NESTING} deep. Flatten it."
    )
