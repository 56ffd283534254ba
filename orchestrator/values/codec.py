"""The codec: values to trees and back, for the classes that one graph knows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .. import limits
from ..errors import InvalidInput, LimitExceeded
from . import checking, defaults
from .catalog import Catalog, register_type
from .coercion import Coercer
from .decoding import Decoder, LenientDecoder
from .encoding import Encoder
from .hints import name_of
from .namespaces import REGISTERED
from .trees import Tree, dumps, loads, plain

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

    def __init__(self, types: Iterable[Any] = (), opaque: bool = False) -> None:
        self.types = tuple(types)
        self.opaque = opaque
        self._kept: dict[int, Any] | None = {} if opaque else None
        self._built = _Converters(Catalog(self.types), self._kept)

    def _converters(self) -> _Converters:
        if self._built.catalog.registered != len(REGISTERED):
            self._built = _Converters(Catalog(self.types), self._kept)
        return self._built

    def fresh(self) -> Codec:
        """A codec for the same types that keeps no objects yet."""
        if not self.opaque:
            return self
        other = Codec.__new__(Codec)
        other.types, other.opaque, other._kept = self.types, True, {}
        other._built = _Converters(self._converters().catalog, other._kept)
        return other

    def encode(self, value: Any, declared: Any = Any) -> Tree:
        """The tree of a value, sharing nothing mutable with it. `declared` only names things in errors.

        Raises `UnencodableValue` with the path of what would not come back as itself, or `LimitExceeded`.
        """
        return self._converters().encoder.run(value, declared)

    def decode(self, tree: Tree, lenient: bool = False) -> Any:
        """A new deep copy of the value. No validator runs, and absent fields get their defaults.

        A type that this codec does not know raises `IncompatibleGraph`, or is plain JSON if `lenient`.
        """
        if type(tree) is not dict and type(tree) is not list:
            return tree
        converters = self._converters()
        return (converters.lenient_decoder if lenient else converters.decoder).decode(tree)

    def encode_input(self, value: Any, only_set: bool = False) -> Tree:
        """Like `encode`, for a client: a class that the codec does not know is tagged with its name.

        `coerce` later matches such names to the declared types. `only_set` keeps just those fields of a
        top-level struct that the caller set. A dataclass does not remember which were set, so its fields
        count as set where they differ from their defaults.
        """
        encoder = self._converters().input_encoder
        return encoder.run_given(value) if only_set else encoder.run(value)

    def coerce(self, tree: Tree, declared: Any) -> Tree:
        """Validate plain JSON, or a tree from `encode_input`, into `declared`. Raises `InvalidInput`."""
        try:
            value = self._converters().coercer.convert(tree, declared)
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
        return self.encode(value, declared)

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
        return self._converters().catalog.classes.get(tag)
