"""Trees to values. A tag selects among the classes of a catalog, and never names a module to import."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any, Self

from pydantic import BaseModel

from ..errors import IncompatibleGraph
from . import arrays
from .blobs import PACKED, Blobs, StandIn, inlined, opened, required
from .builtin_types import BUILTIN_TYPES_BY_TAG
from .catalog import Catalog
from .equality import equal
from .hints import is_named_tuple, is_struct
from .structs import StructLayout, layout_of
from .trees import CUSTOM, RESERVED, TAG, VARS, Tree, plain, unescape

_NESTED = (dict, list)
_MAY_REFER = frozenset({":bytes", ":bytearray", arrays.ARRAY, PACKED})

LONG_LIST = 16
ListReader = Callable[[list[Tree], Callable[[Tree], Any]], list[Any]]
"""Decodes a list of at least `LONG_LIST` containers, given a function that decodes one of them."""


class Decoder:
    """Turns trees into values. Raises `IncompatibleGraph` for what the catalog's classes cannot hold."""

    def __init__(self, catalog: Catalog, kept: dict[int, Any] | None) -> None:
        self.catalog = catalog
        self.kept = kept
        self._layouts: dict[str, StructLayout] = {}
        self._long_list: ListReader | None = None
        self._blobs: Blobs | None = None

    def using(self, blobs: Blobs | None, long_lists: ListReader | None = None) -> Self:
        """A decoder like this one, which fetches from `blobs` and leaves long lists to `long_lists`."""
        if blobs is None and long_lists is None:
            return self
        other = type(self)(self.catalog, self.kept)
        other._layouts, other._long_list, other._blobs = self._layouts, long_lists, blobs
        return other

    def decode(self, tree: Tree) -> Any:
        """A new value for any tree."""
        kind = type(tree)
        if kind is list:
            decode = self.decode
            if self._long_list and len(tree) >= LONG_LIST and type(tree[0]) in _NESTED:
                return self._long_list(tree, decode)
            return [decode(item) if type(item) in _NESTED else item for item in tree]
        if kind is not dict:
            return tree
        return self.tagged(tree) if TAG in tree else self.entries(tree)

    def entries(self, tree: dict[str, Tree]) -> dict[Any, Any]:
        """The dict for a tree that has no tag."""
        decode = self.decode
        return {
            (key if key[:1] != "$" else decode(unescape(key))): decode(item)
            if type(item) in _NESTED
            else item
            for key, item in tree.items()
        }

    def tagged(self, tree: dict[str, Tree]) -> Any:
        """The value for a struct's tree or an atom."""
        tag = tree[TAG]
        if tag[:1] != ":":
            return self._struct(tag, tree)
        if tag in _MAY_REFER and type(tree["v"]) is dict:
            return self._from_blob(tag, tree)
        if builtin := BUILTIN_TYPES_BY_TAG.get(tag):
            return builtin.read(tree, self.decode)
        if tag == ":ref":
            if self.kept is None or tree["v"] not in self.kept:
                raise IncompatibleGraph(
                    "A stored value refers to an object that only the run which made it could see. "
                    "Compile without cloner= to store such runs."
                )
            return self.kept[tree["v"]]
        if tag in (arrays.ARRAY, arrays.SCALAR):
            return arrays.read(tree)
        if tag == CUSTOM and (serializer := self.catalog.places.by_name.get(tree.get("at", ""))):
            content = self.decode(tree["v"])
            try:
                return serializer.read(content)
            except Exception as error:
                raise _changed(tree["t"]) from error
        cls = self.catalog.class_of(tree.get("t", ""))
        if cls is None:
            raise _unknown(str(tree.get("t", tag)))
        content = self.decode(tree["v"])
        try:
            if tag == ":enum" and issubclass(cls, Enum):
                return cls(content)
            if tag == ":namedtuple" and is_named_tuple(cls):
                held = cls._field_defaults | dict(zip(tree["fields"], content, strict=True))
                return tuple.__new__(cls, [held[name] for name in cls._fields])
            if tag == CUSTOM and "at" in tree:
                return self._from_lost_place(cls, tree["v"])
            if tag == CUSTOM:
                return self.catalog.unnamed_serializer(cls).read(content)
        except (ValueError, KeyError) as error:
            raise _changed(cls.__qualname__) from error
        raise _changed(cls.__qualname__)

    def _from_blob(self, tag: str, tree: dict[str, Tree]) -> Any:
        if tag == PACKED:
            return self.decode(opened(tree, self._blobs))
        cls = {":bytes": bytes, ":bytearray": bytearray}.get(tag) or arrays.import_numpy().ndarray
        data = required(self._blobs).fetch(tree["v"]["v"], cls)
        if type(data) is StandIn or cls is bytearray:
            return data
        return bytes(data) if cls is bytes else arrays.read(tree, data)

    def _from_lost_place(self, cls: Any, content: Tree) -> Any:
        """A value whose place was renamed or removed, if the serializers that would write it so agree."""
        values = []
        for serializer in self.catalog.places.by_class.get(cls) or [self.catalog.unnamed_serializer(cls)]:
            with suppress(Exception):
                value = serializer.read(self.decode(content))
                if type(value) is cls and serializer.write(value) == self.decode(content):
                    values.append(value)
        if not values or not all(equal(values[0], value) for value in values):
            raise _changed(cls.__qualname__)
        return values[0]

    def _struct(self, tag: str, tree: dict[str, Tree]) -> Any:
        layout = self._layouts.get(tag)
        if layout is None:
            cls = self.catalog.classes.get(tag)
            if not is_struct(cls):
                raise _unknown(tag) if cls is None else _changed(cls.__qualname__)
            layout = self._layouts[tag] = layout_of(cls)
        decode = self.decode
        fields = {}
        for name in layout.names:
            if name in tree:
                item = tree[name]
                fields[name] = decode(item) if type(item) in _NESTED else item
            elif name in layout.required:
                raise IncompatibleGraph(
                    f"A stored {tag} has no {name!r}, which the class now requires. Give the field a default."
                )
        return layout.build(fields, self.extras(layout, tree) if len(tree) > len(fields) + 1 else {})

    def extras(self, layout: StructLayout, tree: dict[str, Tree]) -> dict[str, Any]:
        """What a struct's tree holds besides its fields, if its class has a place for that."""
        if layout.open:
            return self.entries(
                {k: v for k, v in tree.items() if k not in RESERVED and k not in layout.names}
            )
        return self.entries(tree[VARS]) if VARS in tree and not issubclass(layout.cls, BaseModel) else {}


class LenientDecoder(Decoder):
    """Gives plain JSON for what the catalog's classes cannot hold."""

    def tagged(self, tree: dict[str, Tree]) -> Any:
        try:
            return super().tagged(tree)
        except (IncompatibleGraph, TypeError):  # A set cannot hold the dicts that stand in for structs.
            return plain(inlined(tree, self._blobs))

    def entries(self, tree: dict[str, Tree]) -> dict[Any, Any]:
        try:
            return super().entries(tree)
        except TypeError:  # Nor can such a dict be a key.
            return dict(plain(inlined(tree, self._blobs)))


def _unknown(tag: str) -> IncompatibleGraph:
    return IncompatibleGraph(
        f"A stored value has the type {tag!r}, which this graph does not know. "
        "Name the class in an annotation, or pass it to register_type."
    )


def _changed(name: str) -> IncompatibleGraph:
    return IncompatibleGraph(f"A stored {name} does not fit the class as it is now. Restore what it had.")
