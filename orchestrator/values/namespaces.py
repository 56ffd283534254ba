"""Turns annotations that are strings into the types that they name. What cannot be found is `Any`."""

from __future__ import annotations

import ast
import builtins
import collections.abc
import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType, NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin

from ..streams.stream import Stream
from . import syntax

Names = Mapping[str, Any]

REGISTERED: list[type] = []
"""The classes given to `register_type`, in order. The list only grows."""

# These are often imported under TYPE_CHECKING only, and they decide whether a node streams.
_USUAL: Names = {**vars(collections.abc), "Stream": Stream}


class Namespace:
    """The names that the annotations of one function, class or type alias can use.

    `names` are the local names of the function that handed `owner` to a builder.
    """

    def __init__(self, owner: Any = None, names: Names | None = None) -> None:
        self._owner = owner
        self._names = names or {}
        module = sys.modules.get(getattr(owner, "__module__", None) or "")
        self._globals = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
        self.incomplete = False
        """Whether an annotation could not be evaluated as written, and was pieced together instead."""

    def __getitem__(self, name: str) -> Any:
        for names in self._layers():
            if name in names:
                return names[name]
        return self._missing(name)

    def resolve(self, hint: Any, seen: frozenset[str] = frozenset()) -> Any:
        """`hint` with every string in it replaced by the type that the string names."""
        if hint is inspect.Parameter.empty:
            return Any
        if hint is None:
            return NoneType
        if isinstance(hint, type):
            return hint
        if isinstance(hint, ForwardRef):
            hint = hint.__forward_arg__
        if isinstance(hint, str):
            return Any if hint in seen else self.resolve(self._evaluate(hint), seen | {hint})
        origin, args = get_origin(hint), get_args(hint)
        if origin in (None, Literal, collections.abc.Callable):
            return hint if is_type(hint) else Any
        if origin is Annotated:
            resolved = (self.resolve(args[0], seen), *args[1:])
        else:
            resolved = tuple(arg if arg is ... else self.resolve(arg, seen) for arg in args)
        unchanged = all(old is new for old, new in zip(args, resolved, strict=True))
        return hint if unchanged else subscript(origin, resolved)

    def _evaluate(self, text: str) -> Any:
        try:
            return eval(_compiled(text), {}, self)  # type: ignore[arg-type]
        except SyntaxError:
            return Any
        except Exception:
            # Keep the parts that do resolve: `Iterator[Unknown]` is still a stream.
            self.incomplete = True
            match syntax.parse(text.strip(), mode="eval").body:
                case ast.Subscript(value=outer, slice=inner):
                    parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                    origin, *args = (self._evaluate(ast.unparse(part)) for part in (outer, *parts))
                    return subscript(origin, tuple(args))
            return Any

    def _layers(self) -> Iterator[Names]:
        """The places to look for a name, nearest first."""
        owner = self._owner
        yield {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
        if isinstance(owner, type):
            yield {owner.__name__: owner}
        if inspect.isfunction(owner):
            for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):
                    yield {name: cell.cell_contents}
        home = getattr(owner, "__qualname__", "")
        if "<locals>" in home:  # The functions round the owner, for as long as they run.
            for frame in frames():
                if frame.f_globals is self._globals and home.startswith(f"{frame.f_code.co_qualname}.<"):
                    yield frame.f_locals
            yield {name: value for name, value in self._names.items() if is_type(value)}
        yield from (self._globals, vars(builtins), self._names)

    def _missing(self, name: str) -> Any:
        self.incomplete = True
        return _USUAL[name]


class FieldNamespace(Namespace):
    """The names for the fields of a class, which also include its nested classes and registered ones."""

    def resolve(self, hint: Any, seen: frozenset[str] = frozenset()) -> Any:
        # A TypedDict copies the fields of its bases, and each field remembers the module of its base.
        if isinstance(hint, ForwardRef) and (module := sys.modules.get(hint.__forward_module__ or "")):
            self._globals = vars(module)
        return super().resolve(hint, seen)

    def local_names(self) -> dict[str, Any]:
        """The names that the class can see besides those of its module and the built-in ones."""
        layers = [names for names in self._layers() if names is not self._globals]
        return dict(collections.ChainMap(*(dict(names) for names in layers if names is not vars(builtins))))

    def _layers(self) -> Iterator[Names]:
        yield {name: inner for name, inner in vars(self._owner).items() if isinstance(inner, type)}
        yield from super()._layers()

    def _missing(self, name: str) -> Any:
        if registered := next((cls for cls in REGISTERED if cls.__name__ == name), None):
            return registered
        return super()._missing(name) if name in _USUAL else Any


def is_type(hint: Any) -> bool:
    """Whether `hint` is a class or one of typing's forms."""
    special = type(hint).__module__ in ("typing", "typing_extensions")
    return isinstance(hint, type) or special or get_origin(hint) is not None


def subscript(origin: Any, args: tuple[Any, ...]) -> Any:
    """`origin[args]`, or `Any` if that is not a type."""
    generic: Any = Union if origin is UnionType else origin
    try:
        return generic[args[0] if len(args) == 1 else args]
    except Exception:
        return Any


def frames() -> Iterator[FrameType]:
    """The call stack from the caller outwards."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text.strip(), "<annotation>", "eval")
