"""The codec: values to trees and back, for the classes that one graph knows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any

from .. import limits
from ..errors import InvalidInput, LimitExceeded
from . import checking, defaults
from .blobs import Blobs, inlined
from .catalog import Catalog, register_type
from .coercion import Coercer
from .decoding import Decoder, LenientDecoder, ListReader
from .encoding import Encoded, Encoder, Reuse
from .hints import is_struct, name_of
from .namespaces import REGISTERED
from .structs import layout_of
from .trees import CUSTOM, TAG, Tree, dumps, has_keys, loads, plain, plain_json

__all__ = ["Codec", "Tree", "dumps", "loads", "plain", "register_type"]


class _Converters:
    """All that depends on a catalog. One assignment replaces it all, so threads never see a mixture."""

    def __init__(self, catalog: Catalog, kept: dict[int, Any] | None) -> None:
        self.catalog = catalog
        self.encoder = Encoder(catalog, kept)
        self.input_encoder = Encoder(catalog, kept, by_name=kept is None)
        self.decoder = Decoder(catalog, kept)
        self.lenient_decoder = LenientDecoder(catalog, kept)
        self.coercer = Coercer(catalog, kept)


class Codec:
    """Converts values to trees and back.

    A codec knows every class reachable from the annotations in `types`, and those given to `register_type`.

    With `opaque`, an object that cannot be encoded is kept by reference, in a table that lives as long as the
    codec. Each run therefore takes its own codec from `fresh()`.
    """

    blobs: Blobs | None = None
    """Where large bytes and arrays go, and come from. See `using`."""

    shows_json = False
    """Whether lenient decoding gives `plain_json`, even for the classes that the codec knows."""

    def __init__(self, types: Iterable[Any] = (), opaque: bool = False) -> None:
        self.types = tuple(types)
        self.opaque = opaque
        self._kept: dict[int, Any] | None = {} if opaque else None
        self._built = _Converters(Catalog(self.types), self._kept)

    def _converters(self) -> _Converters:
        if self._built.catalog.registered != len(REGISTERED):
            self._built = _Converters(Catalog(self.types), self._kept)
        return self._built

    @property
    def catalog(self) -> Catalog:
        """The classes that the codec knows now. `register_type` makes it another object."""
        return self._converters().catalog

    def fresh(self) -> Codec:
        """A codec for the same types that keeps no objects yet."""
        if not self.opaque:
            return self
        other = Codec.__new__(Codec)
        other.types, other.opaque, other._kept = self.types, True, {}
        other._built = _Converters(self._converters().catalog, other._kept)
        return other

    def using(self, blobs: Blobs | None) -> Codec:
        """This codec, with another access to blobs."""
        if blobs is self.blobs:
            return self
        other = Codec.__new__(Codec)
        self._converters()  # So that the two share what is built for newly registered classes.
        other.__dict__ = {**self.__dict__, "blobs": blobs}
        return other

    def showing_json(self) -> Codec:
        other = copy(self)
        other.shows_json = True
        return other

    def encode(self, value: Any, declared: Any = Any, reuse: Reuse | None = None, spent: int = 0) -> Tree:
        """The tree of a value, sharing nothing mutable with it.

        If `declared` is one of the codec's `types`, the serializers in that annotation are tried first.
        Raises `UnencodableValue` with the path of what would not come back as itself, or `LimitExceeded`.
        `spent` bytes count towards the limit besides the value's own.
        """
        return self._converters().encoder.run(
            value, declared, limits.MAX_STATE_BYTES, reuse, spent, self.blobs
        )

    def encoded_as(self, items: list[Any], trees: list[Tree]) -> Encoded | None:
        """`trees` with their size, if that is what these items are encoded as in any list. Else None."""
        return self._converters().encoder.encoded_as(items, trees, self.blobs)

    def decode(self, tree: Tree, lenient: bool = False) -> Any:
        """A new deep copy of the value. No validator runs, and absent fields get their defaults.

        A type that this codec does not know raises `IncompatibleGraph`, or is plain JSON if `lenient`.
        """
        if type(tree) is not dict and type(tree) is not list:
            return tree
        if lenient and self.shows_json:
            return plain_json(inlined(tree, self.blobs))
        converters = self._converters()
        return (converters.lenient_decoder if lenient else converters.decoder).using(self.blobs).decode(tree)

    def decode_with(self, tree: Tree, long_lists: ListReader) -> Any:
        """Like `decode`, with another way to read long lists."""
        return self._converters().decoder.using(self.blobs, long_lists).decode(tree)

    def encode_input(self, value: Any, only_set: bool = False, declared: Any = Any) -> Tree:
        """Like `encode`, for a client: a class that the codec does not know is tagged with its name.

        `coerce` later matches such names to the declared types. `only_set` keeps just those fields of a
        top-level struct that the caller set. A dataclass does not remember which were set, so its fields
        count as set where they differ from their defaults.
        """
        tree = self._converters().input_encoder.run(
            value, declared, limits.MAX_VALUE_BYTES, None, 0, self.blobs
        )
        cls: Any = type(value)
        if only_set and is_struct(cls) and has_keys(tree):
            unset = set(layout_of(cls).names) - set(layout_of(cls).given(value))
            tree = {key: item for key, item in tree.items() if key not in unset}
        return tree

    def coerce(self, tree: Tree, declared: Any) -> Tree:
        """Validate plain JSON, or a tree from `encode_input`, into `declared`. Raises `InvalidInput`."""
        return self.encode(self.validated(tree, declared), declared)

    def validated(self, tree: Tree, declared: Any) -> Any:
        """Like `coerce`, but gives the value and not its tree."""
        try:
            return self._converters().coercer.using(self.blobs).convert(tree, declared)
        except checking.Mismatch as mismatch:
            raise mismatch.explain(declared) from mismatch.__cause__
        except RecursionError:
            raise LimitExceeded(
                f"The input is nested more than {limits.MAX_NESTING} deep. Flatten it."
            ) from None
        except (LookupError, TypeError, AttributeError) as error:
            raise InvalidInput(
                f'Not a valid {name_of(declared)}: a "$" key holds a malformed tag.'
            ) from error

    def check(self, value: Any, declared: Any, chunk: bool = False) -> None:
        """Raise `InvalidInput` unless the value already is a `declared`, or if `chunk`, a chunk of one."""
        try:
            checking.check(value, declared, chunk=chunk)
        except checking.Mismatch as mismatch:
            raise mismatch.explain(declared) from None

    def skeleton(self, declared: Any, paths: Iterable[Sequence[str]] = ()) -> Tree:
        """The type's empty value, with a container on the way to each path. Defaulted fields are absent."""
        return defaults.skeleton(declared, list(paths), self._converters().catalog, self.encode)

    def class_of(self, tag: str) -> Any:
        """The class that has this tag, or `None`."""
        return self._converters().catalog.class_of(tag)

    def normalized(self, tree: Tree, declared: Any) -> Tree:
        """The tree as encoding its value as a `declared` would write it. It is `tree` itself if that is sure.

        Two trees of one value can differ only where a class has serializers at several places, or where
        stored format 1 named no place.
        """
        pending = [tree] if self._converters().catalog.places.by_name else []
        for part in pending:
            if type(part) is dict and part.get(TAG) == CUSTOM:
                return self.encode(self.decode(tree), declared)
            pending += part.values() if type(part) is dict else part if type(part) is list else ()
        return tree
