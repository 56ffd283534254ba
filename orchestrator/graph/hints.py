"""Reads annotations leniently: whatever cannot be resolved is `Any`."""

from __future__ import annotations

import ast
import builtins
import collections.abc
import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType, NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import Format, get_annotations, is_typeddict

from ..streams.stream import Stream

Names = Mapping[str, Any]

# These are often imported under TYPE_CHECKING only, and they decide whether a node streams.
_USUAL: Names = {**vars(collections.abc), "Stream": Stream}


def caller_names() -> Names:
    """The local names of the function that called into this package."""
    frame = next(frame for frame in _frames() if frame.f_globals.get("__package__") != __package__)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


class Scope:
    """The names that the annotations of one function or class can mean."""

    def __init__(self, owner: Any = None, names: Names | None = None) -> None:
        self._owner = owner
        self._names = names or {}
        module = sys.modules.get(getattr(owner, "__module__", None) or "")
        self._globals = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})

    def __getitem__(self, name: str) -> Any:
        for names in self._layers():
            if name in names:
                return names[name]
        raise KeyError(name)

    def resolve(self, hint: Any, seen: frozenset[str] = frozenset()) -> Any:
        """`hint` with every string in it replaced by the type that it names."""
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
        return hint if all(a is b for a, b in zip(args, resolved, strict=True)) else _apply(origin, resolved)

    def _evaluate(self, text: str) -> Any:
        try:
            return eval(_compiled(text), {}, self)  # type: ignore[arg-type]
        except SyntaxError:
            return Any
        except Exception:
            # Keep the parts that do resolve: `Iterator[Unknown]` is still a stream.
            match ast.parse(text.strip(), mode="eval").body:
                case ast.Subscript(value=outer, slice=inner):
                    parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                    origin, *args = (self._evaluate(ast.unparse(part)) for part in (outer, *parts))
                    return _apply(origin, tuple(args))
            return Any

    def _layers(self) -> Iterator[Names]:
        owner = self._owner
        yield {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
        if isinstance(owner, type):
            yield {owner.__name__: owner}
        if inspect.isfunction(owner):
            for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):
                    yield {name: cell.cell_contents}
        home = getattr(owner, "__qualname__", "")
        if "<locals>" in home:
            for frame in _frames():
                if frame.f_globals is self._globals and home.startswith(f"{frame.f_code.co_qualname}.<"):
                    yield frame.f_locals
            yield {name: value for name, value in self._names.items() if is_type(value)}
        yield from (self._globals, vars(builtins), self._names, _USUAL)


def is_type(hint: Any) -> bool:
    """Whether this is a class or one of typing's forms."""
    special = type(hint).__module__ in ("typing", "typing_extensions")
    return isinstance(hint, type) or special or get_origin(hint) is not None


def union(members: Iterable[Any]) -> Any:
    """The type that holds all of these. Of none, it is `Any`."""
    listed = tuple(members)
    return Any if not listed or Any in listed else _apply(Union, listed)


def fields_of(hint: Any) -> dict[str, Any] | None:
    """The fields of a pydantic model, a dataclass or a TypedDict, and None for any other type."""
    cls = get_origin(hint) or hint
    if not isinstance(cls, type):
        return None
    if issubclass(cls, BaseModel):
        fields = {name: info.annotation for name, info in cls.model_fields.items()}
        return fields if cls.__pydantic_complete__ else {n: Scope(cls).resolve(h) for n, h in fields.items()}
    if not (dataclasses.is_dataclass(cls) or is_typeddict(cls)):
        return None
    hints = {
        name: Scope(base).resolve(annotation)
        for base in reversed(cls.__mro__)
        for name, annotation in get_annotations(base, format=Format.FORWARDREF).items()
    }
    names = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else hints
    bound = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
    return {name: substitute(hints[name], bound) for name in names}


def substitute(hint: Any, bound: Mapping[Any, Any]) -> Any:
    """`hint` with its type variables replaced."""
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return _apply(hint, tuple(bound.get(each, each) for each in variables)) if variables and bound else hint


def show_type(hint: Any) -> str:
    """A type as users write it. The text is the same in every process."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return show_type(args[0])
    if origin in (Union, UnionType):
        return " | ".join(sorted(map(show_type, args), key=lambda text: (text == "None", text)))
    if origin is Literal:
        return f"Literal[{', '.join(sorted(map(repr, args)))}]"
    if origin is not None and args:
        return f"{show_type(origin)}[{', '.join(map(show_type, args))}]"
    if hint is None or hint is NoneType:
        return "None"
    return "..." if hint is ... else str(getattr(hint, "__name__", type(hint).__name__))


def _apply(origin: Any, args: tuple[Any, ...]) -> Any:
    generic: Any = Union if origin is UnionType else origin
    try:
        return generic[args[0] if len(args) == 1 else args]
    except Exception:
        return Any


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text.strip(), "<annotation>", "eval")


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
