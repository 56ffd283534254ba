"""Reads annotations: what a hint means, and which fields a class declares.

The checks at compile time, the checks at run time and the codec all read hints here, so they agree.
"""

from __future__ import annotations

import dataclasses
import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, LiteralString, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import Format, get_annotations

from .namespaces import FieldNamespace, Namespace, subscript

_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}

_CONSTRAINT_CLASSES: Mapping[str, tuple[type, ...]] = {
    **dict.fromkeys(["PastDate", "FutureDate"], (date,)),
    **dict.fromkeys(["AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"], (datetime,)),
    "EmailStr": (str,),
    "IPvAnyAddress": (ipaddress.IPv4Address, ipaddress.IPv6Address),
    "IPvAnyInterface": (ipaddress.IPv4Interface, ipaddress.IPv6Interface),
    "IPvAnyNetwork": (ipaddress.IPv4Network, ipaddress.IPv6Network),
}

_INDIRECT = object()
"""Metadata on a type that an annotation names only indirectly: as a constraint of a type variable, in a
string that is an alias's value or a variable's bound, or in a string that resolves only in part."""


def unwrap(hint: Any, keep_new_type: bool = False) -> tuple[Any, tuple[Any, ...]]:
    """The type under any aliases, type variables and qualifiers, and its `Annotated` metadata.

    What is unknown is `Any`. A `NewType` gives way to its base unless `keep_new_type` is set.
    """
    metadata: tuple[Any, ...] = ()
    while type(hint) is not type:
        origin = get_origin(hint)
        if origin is Annotated:
            hint, metadata = hint.__origin__, (*hint.__metadata__, *metadata)
        elif _qualifier(hint):
            hint = get_args(hint)[0]
        elif _is_alias(hint) or isinstance(hint, TypeVar):
            hint = _meaning(hint)
        elif _is_alias(origin):
            variables = dict(zip(origin.__type_params__, get_args(hint), strict=False))
            hint = substitute(_meaning(origin), variables)
        elif isinstance(hint, dataclasses.InitVar):
            hint = hint.type
        elif hasattr(hint, "__supertype__") and not keep_new_type:
            hint = hint.__supertype__
        elif hint is None:
            hint = NoneType
        elif hint is LiteralString:
            hint = str
        elif isinstance(hint, str | ForwardRef) or (origin is Literal and Any in get_args(hint)):
            hint = Any
        else:
            break
    return (Any if hint is object else hint), metadata


def _qualifier(hint: Any) -> str | None:
    # By name, because `typing` and `typing_extensions` each have their own.
    name = getattr(get_origin(hint), "_name", None)
    return name if name in _QUALIFIERS else None


def _is_alias(hint: Any) -> bool:
    return type(hint).__name__ == "TypeAliasType"


@lru_cache(maxsize=4096)
def _meaning(name: Any) -> Any:
    """The type that an alias or a type variable stands for."""
    if isinstance(name, TypeVar) and name.__constraints__:
        return Annotated[Namespace(name).resolve(union(name.__constraints__)), _INDIRECT]
    written = (name.__bound__ or Any) if isinstance(name, TypeVar) else name.__value__
    hint = Namespace(name).resolve(written)
    return Annotated[hint, _INDIRECT] if isinstance(written, str | ForwardRef) else hint


def members(hint: Any) -> tuple[Any, ...]:
    """The members of an unwrapped union. Any other hint has none."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else ()


def alternatives(hint: Any, keep_new_type: bool = False, keep_none: bool = False) -> list[Any]:
    """The unwrapped types that a value may have. `None` is left out unless `keep_none` is set."""
    hint, _ = unwrap(hint, keep_new_type)
    if options := members(hint):
        return [found for option in options for found in alternatives(option, keep_new_type, keep_none)]
    return [] if hint is NoneType and not keep_none else [hint]


def union(hints: Iterable[Any]) -> Any:
    """The type that holds the values of all these types. With no types it is `Any`."""
    listed = tuple(hints)
    return Any if not listed or Any in listed else subscript(Union, listed)


def substitute(hint: Any, variables: Mapping[Any, Any]) -> Any:
    """`hint` with its type variables replaced."""
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return subscript(hint, tuple(variables.get(parameter, parameter) for parameter in parameters))
    return hint


def class_of(hint: Any) -> Any:
    """The class of an unwrapped hint's values, such as `list` for `list[int]`, or `None` if it has none."""
    cls = get_origin(hint) or hint
    return cls if isinstance(cls, type) and cls is not Any and not members(hint) else None


def constrained_classes(cls: Any) -> tuple[type, ...]:
    """The classes of the values, if `cls` is a constraint of pydantic's such as `PastDate`. Else none."""
    is_pydantics = isinstance(cls, type) and cls.__module__ in ("pydantic.types", "pydantic.networks")
    return _CONSTRAINT_CLASSES.get(cls.__name__, ()) if is_pydantics else ()


def generic_parts(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """A hint's origin and type arguments. A generic model with arguments is a class, but has them too."""
    if isinstance(hint, type) and get_origin(hint) is None and issubclass(hint, BaseModel):
        generic = getattr(hint, "__pydantic_generic_metadata__", None)  # BaseModel itself has none.
        if generic and generic["origin"]:
            return generic["origin"], generic["args"]
    return get_origin(hint) or hint, get_args(hint)


def show_type(hint: Any) -> str:
    """A type as users write it. The text goes into `Plan.shape`, which is stored, so it must not change."""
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


def name_of(hint: Any) -> str:
    """What a hint means, for a message about a value: `show_type` with the outer aliases spelt out."""
    return " | ".join(map(show_type, alternatives(hint, keep_none=True)))


def is_typed_dict(cls: Any) -> bool:
    """Whether `cls` is a TypedDict, from `typing` or from `typing_extensions`."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def is_named_tuple(cls: Any) -> bool:
    """Whether `cls` is a named tuple, typed or not."""
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_struct(cls: Any) -> bool:
    """Whether `cls` is a struct: a pydantic model or a dataclass."""
    return isinstance(cls, type) and (issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls))


def fields_of(hint: Any) -> Mapping[str, Any]:
    """The hint of each field of a struct, TypedDict or NamedTuple, with type arguments filled in."""
    cls = class_of(hint)
    return {} if cls is None else with_arguments(_declared_fields(cls), hint)


def with_arguments(fields: Mapping[str, Any], hint: Any) -> Mapping[str, Any]:
    """The fields of a generic class, with the type arguments of `hint` in place of the class's variables."""
    if not (fields and (arguments := get_args(hint))):
        return fields
    variables = dict(zip(getattr(class_of(hint), "__parameters__", ()), arguments, strict=False))
    return {name: substitute(field, variables) for name, field in fields.items()}


def child_hint(hint: Any, key: Any) -> Any:
    """The hint of what a struct or a mapping of this type holds under `key`."""
    options = alternatives(hint)
    if len(options) != 1:
        return Any
    if fields := fields_of(options[0]):
        return fields.get(key, Any) if isinstance(key, str) else Any
    cls, arguments = class_of(options[0]), get_args(options[0])
    return arguments[1] if cls and issubclass(cls, Mapping) and len(arguments) == 2 else Any


def required_keys(cls: Any) -> list[str]:
    """The keys that a TypedDict must have. Its `__required_keys__` is wrong under postponed annotations."""
    required = []
    for name, hint in _declared_fields(cls).items():
        while get_origin(hint) is Annotated or _qualifier(hint) == "ReadOnly":
            hint = get_args(hint)[0]
        if _qualifier(hint) == "Required" or (not _qualifier(hint) and name in cls.__required_keys__):
            required.append(name)
    return required


def reachable(hints: Iterable[Any], indirect: bool = True) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Every unwrapped hint in or under `hints`, with its metadata, in an order that never varies.

    Without `indirect`, the types that `_INDIRECT` describes are left out.
    """
    queue = list(hints)
    seen: set[object] = set()
    for wrapped in queue:
        # Each expansion of a recursive generic alias is a new object, so its parts identify it.
        origin = get_origin(wrapped)
        identity = (origin, *map(id, get_args(wrapped))) if _is_alias(origin) else id(wrapped)
        if identity in seen:
            continue
        seen.add(identity)
        hint, metadata = unwrap(wrapped)
        if not indirect and any(item is _INDIRECT for item in metadata):
            continue
        yield hint, metadata
        arguments = get_args(hint)
        queue.extend(map(type, arguments) if get_origin(hint) is Literal else arguments)
        if cls := class_of(hint):
            queue.extend(_declared_fields(cls).values())
            if (generic := generic_parts(cls)[0]) is not cls:
                queue.append(generic)


def written_fields(cls: Any) -> dict[str, tuple[type, Any]]:
    """For each field of a struct, TypedDict or NamedTuple: the class that declares it, and its annotation."""
    if issubclass(cls, BaseModel):
        fields = {} if cls is BaseModel else cls.model_fields
        return {name: (cls, field.rebuild_annotation()) for name, field in fields.items()}
    if not (is_struct(cls) or is_named_tuple(cls) or is_typed_dict(cls)):
        return {}
    written = {
        name: (base, annotation)
        for base in reversed(cls.__mro__)
        for name, annotation in get_annotations(base, format=Format.FORWARDREF).items()
    }
    if is_typed_dict(cls):
        return written
    names = [field.name for field in dataclasses.fields(cls)] if is_struct(cls) else cls._fields
    return {name: written.get(name, (cls, Any)) for name in names}


@lru_cache(maxsize=4096)
def _declared_fields(cls: Any) -> Mapping[str, Any]:
    """Cached also because a local class's annotations resolve only while the function round it runs."""
    if issubclass(cls, BaseModel) and cls is not BaseModel:
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False, _types_namespace=FieldNamespace(cls).local_names())
        if cls.__pydantic_complete__:
            return {name: hint for name, (_, hint) in written_fields(cls).items()}
    fields = {}
    for name, (owner, annotation) in written_fields(cls).items():
        namespace = FieldNamespace(owner)
        hint = namespace.resolve(annotation)
        fields[name] = subscript(Annotated, (hint, _INDIRECT)) if namespace.incomplete else hint
    return fields
