"""Reading annotations: what a hint means, and which fields a class declares."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

NoneType = type(None)
_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}

REGISTERED: list[type] = []
"""The classes given to `register_type`, in order. It only grows."""


def unwrap(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type under any aliases and qualifiers, and its `Annotated` metadata. What is unknown is `Any`."""
    metadata: tuple[Any, ...] = ()
    while type(hint) is not type:
        origin = get_origin(hint)
        if origin is Annotated:
            hint, metadata = hint.__origin__, (*hint.__metadata__, *metadata)
        elif _qualifier(hint):
            hint = get_args(hint)[0]
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        elif type(origin).__name__ == "TypeAliasType":
            hint = _substitute(
                origin.__value__, dict(zip(origin.__type_params__, get_args(hint), strict=False))
            )
        elif isinstance(hint, TypeVar):
            hint = hint.__bound__ or Any
        elif isinstance(hint, dataclasses.InitVar):
            hint = hint.type
        elif hasattr(hint, "__supertype__"):
            hint = hint.__supertype__
        elif hint is None:
            hint = NoneType
        elif isinstance(hint, str | ForwardRef):
            hint = Any
        else:
            break
    return (Any if hint is object else hint), metadata


def _qualifier(hint: Any) -> str | None:
    # By name, because `typing` and `typing_extensions` each have their own.
    name = getattr(get_origin(hint), "_name", None)
    return name if name in _QUALIFIERS else None


def members(hint: Any) -> tuple[Any, ...]:
    """The alternatives of an unwrapped union, or nothing if it is not one."""
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else ()


def alternatives(hint: Any) -> list[Any]:
    """The unwrapped types that a value may have, leaving out `None`."""
    hint, _ = unwrap(hint)
    if options := members(hint):
        return [found for option in options for found in alternatives(option)]
    return [] if hint is NoneType else [hint]


def class_of(hint: Any) -> Any:
    """The class of an unwrapped hint's values, such as `list` for `list[int]`. `None` if there is not one."""
    cls = get_origin(hint) or hint
    return cls if isinstance(cls, type) and cls is not Any and not members(hint) else None


def name_of(hint: Any) -> str:
    """A hint as a message shows it."""
    hint, _ = unwrap(hint)
    if options := members(hint):
        return " | ".join(map(name_of, options))
    if hint is NoneType:
        return "None"
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def is_named_tuple(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_struct(cls: Any) -> bool:
    """Whether `cls` is a pydantic model or a dataclass."""
    return isinstance(cls, type) and (issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls))


def fields_of(hint: Any) -> Mapping[str, Any]:
    """The hint of each field of a record, TypedDict or NamedTuple, with type arguments filled in."""
    cls = class_of(hint)
    if cls is None:
        return {}
    fields = _declared_fields(cls)
    if fields and (arguments := get_args(hint)):
        bound = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        return {name: _substitute(field, bound) for name, field in fields.items()}
    return fields


def child_hint(hint: Any, key: Any) -> Any:
    """The hint of what a record or a mapping of this type holds under `key`."""
    options = alternatives(hint)
    if len(options) != 1:
        return Any
    if fields := fields_of(options[0]):
        return fields.get(key, Any) if isinstance(key, str) else Any
    cls, arguments = class_of(options[0]), get_args(options[0])
    return arguments[1] if cls and issubclass(cls, Mapping) and len(arguments) == 2 else Any


def required_keys(cls: Any) -> list[str]:
    """The keys that a TypedDict must have. Its own record of them is wrong under postponed annotations."""
    required = []
    for name, hint in _declared_fields(cls).items():
        while get_origin(hint) is Annotated or _qualifier(hint) == "ReadOnly":
            hint = get_args(hint)[0]
        if _qualifier(hint) == "Required" or (not _qualifier(hint) and name in cls.__required_keys__):
            required.append(name)
    return required


def reachable(hints: Iterable[Any]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Every unwrapped hint in or under these, with its metadata, in an order that never varies."""
    queue = list(hints)
    seen: set[int] = set()
    for wrapped in queue:
        if id(wrapped) in seen:
            continue
        seen.add(id(wrapped))
        hint, metadata = unwrap(wrapped)
        yield hint, metadata
        arguments = get_args(hint)
        queue.extend(map(type, arguments) if get_origin(hint) is Literal else arguments)
        if cls := class_of(hint):
            queue.extend(_declared_fields(cls).values())
            if issubclass(cls, BaseModel) and (origin := cls.__pydantic_generic_metadata__["origin"]):
                queue.append(origin)


def _substitute(hint: Any, bound: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    if get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(bound.get(parameter, parameter) for parameter in parameters)]
    return hint


@lru_cache(maxsize=4096)
def _declared_fields(cls: Any) -> Mapping[str, Any]:
    if issubclass(cls, BaseModel):
        if cls is BaseModel:
            return {}
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False, _types_namespace=_local_names(cls))
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif is_named_tuple(cls):
        names = cls._fields
    elif is_typed_dict(cls):
        names = list(cls.__annotations__)
    else:
        return {}
    return {name: _resolve(cls, name) for name in names}


def _resolve(cls: Any, field: str) -> Any:
    """One field's hint. A name that cannot be found, such as one imported for type checkers, means `Any`."""
    owner = next((base for base in cls.__mro__ if field in inspect.get_annotations(base)), None)
    if owner is None:
        return Any
    holder = type("Holder", (), {"__annotations__": {field: inspect.get_annotations(owner)[field]}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    names = _local_names(owner)
    while True:
        try:
            return get_type_hints(holder, module, names, include_extras=True)[field]
        except NameError as error:
            if not error.name or error.name in names:
                return Any
            names[error.name] = next((known for known in REGISTERED if known.__name__ == error.name), Any)
        except (AttributeError, TypeError, SyntaxError):
            return Any


def _local_names(cls: Any) -> dict[str, Any]:
    """What a class's annotations can see besides its module: the functions round it, while they still run."""
    names: dict[str, Any] = {}
    frame = inspect.currentframe() if "<locals>" in cls.__qualname__ else None
    while frame:
        encloses = cls.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if encloses and frame.f_globals.get("__name__") == cls.__module__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    names |= {name: inner for name, inner in vars(cls).items() if isinstance(inner, type)}
    names |= {parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())}
    return names | {cls.__name__: cls}
