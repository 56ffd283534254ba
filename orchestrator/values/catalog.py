"""Which classes a codec knows, and the tag under which each is stored."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    WrapValidator,
)

from .builtin_types import BUILTIN_TYPES
from .hints import (
    alternatives,
    class_of,
    fields_of,
    generic_parts,
    is_named_tuple,
    is_struct,
    is_typed_dict,
    reachable,
)
from .namespaces import REGISTERED

C = TypeVar("C", bound=type)

_ALWAYS_KNOWN = {str, bool, list, dict, type(None), *BUILTIN_TYPES}
_VALIDATORS: dict[str, Any] = {"before": BeforeValidator, "plain": PlainValidator, "wrap": WrapValidator}


def register_type(cls: C) -> C:
    """Let instances of `cls` be stored where no annotation names the class: as `Any`, or in place of a base.

    `cls` is a pydantic model, a dataclass, a NamedTuple, an enum, or a class with a
    `__get_pydantic_core_schema__` method. Any other class raises `TypeError`. The class is returned, so this
    function works as a decorator.

    Every process that handles the instances must make the same call, so make it when the module is imported.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_type takes a class, not {cls!r}.")
    if not (describes_itself(cls) or is_typed_dict(cls) or cls in _ALWAYS_KNOWN):
        raise TypeError(
            f"{cls.__qualname__} cannot be stored. Make it a pydantic model, a dataclass, a NamedTuple or "
            "an enum, or give it a __get_pydantic_core_schema__ method."
        )
    if cls not in REGISTERED:
        REGISTERED.append(cls)
        list(reachable([cls]))  # Postponed annotations resolve now, while a defining function still runs.
    return cls


def describes_itself(cls: type) -> bool:
    """Whether the class says enough about its instances for them to be stored."""
    return (
        is_struct(cls)
        or is_named_tuple(cls)
        or issubclass(cls, Enum)
        or hasattr(cls, "__get_pydantic_core_schema__")
    )


def adapter_of(hint: Any) -> TypeAdapter[Any]:
    """Pydantic's validator and serializer for a hint."""
    try:
        hash(hint)
    except TypeError:
        return _adapter.__wrapped__(hint)
    return _adapter(hint)


@lru_cache(maxsize=1024)
def _adapter(hint: Any) -> TypeAdapter[Any]:
    # In a union nothing has a config of its own, and pydantic refuses one for what does.
    has_config = any(is_struct(cls) or is_typed_dict(cls) for cls in map(class_of, alternatives(hint)))
    return TypeAdapter(hint, config=None if has_config else ConfigDict(arbitrary_types_allowed=True))


class Catalog:
    """The classes reachable from some annotations, and from the classes registered so far."""

    def __init__(self, types: Iterable[Any]) -> None:
        self.registered = len(REGISTERED)
        self.tags: dict[type, str] = {}
        self.classes: dict[str, Any] = {}
        self.hints: dict[type, Any] = {}
        """For each class, the annotation that tells pydantic how to write and read it."""
        # Declared classes are named first, so that a later registration never changes their tags.
        self._add(types)
        self._add(REGISTERED[: self.registered])

    def _add(self, types: Iterable[Any]) -> None:
        namesakes: dict[str, list[type]] = {}
        for cls, hint in _storable(types):
            if cls not in self.hints:
                self.hints[cls] = hint
                namesakes.setdefault(short_tag(cls), []).append(cls)
        taken = set(map(short_tag, self.tags))
        for name, group in namesakes.items():
            collides = name in taken or len(set(map(_module_of, group))) > 1
            for cls in group:
                full = f"{_module_of(cls)}:{name}"
                tag = stem = full if collides else name
                count = 1
                while tag in self.classes:  # A function that is called twice makes two classes with one name.
                    count += 1
                    tag = f"{stem}#{count}"
                self.tags[cls] = tag
                self.classes[tag] = cls
                self.classes.setdefault(full, cls)


def short_tag(cls: Any) -> str:
    """The tag of a class whose name no other class has."""
    name: str = cls.__qualname__
    if "[" in name:
        # Pydantic spells some type arguments with their module, which may be `__main__`.
        for hint, _ in reachable(generic_parts(cls)[1]):
            if inner := class_of(hint):
                name = name.replace(f"{inner.__module__}.{inner.__qualname__}", inner.__qualname__)
    return name


def _module_of(cls: type) -> str:
    if cls.__module__ not in ("__main__", "__mp_main__"):
        return cls.__module__
    main = sys.modules[cls.__module__]
    return main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", "__main__")).stem


def _storable(types: Iterable[Any]) -> Iterator[tuple[type, Any]]:
    for hint, metadata in reachable(types):
        cls = class_of(hint)
        if cls and cls not in _ALWAYS_KNOWN and describes_itself(cls):
            yield cls, cls
            if issubclass(cls, BaseModel) and cls is not BaseModel:
                yield from _serialized_fields(cls)
        elif any(hasattr(item, "__get_pydantic_core_schema__") for item in metadata):
            for foreign in _foreign(hint):
                yield foreign, Annotated[hint, *metadata]


def _foreign(hint: Any) -> list[type]:
    """The classes in a hint, such as an array type, that only a user's serializer can store."""
    classes = map(class_of, alternatives(hint))
    return [cls for cls in classes if cls and cls not in _ALWAYS_KNOWN and not describes_itself(cls)]


def _serialized_fields(model: type[BaseModel]) -> Iterator[tuple[type, Any]]:
    """Foreign classes that a model stores through `@field_serializer` and `@field_validator`."""
    decorators = model.__pydantic_decorators__
    for name, hint in fields_of(model).items():
        if not any({name, "*"} & {*found.info.fields} for found in decorators.field_serializers.values()):
            continue

        def write(value: Any, name: str = name) -> Any:
            holder = model.model_construct(None, **{name: value})
            return holder.model_dump(mode="json", include={name}, by_alias=False)[name]

        readers = [
            _VALIDATORS[found.info.mode](found.func)
            for found in decorators.field_validators.values()
            if found.info.mode in _VALIDATORS and {name, "*"} & {*found.info.fields}
        ]
        for foreign in _foreign(hint):
            yield foreign, Annotated[hint, *readers, PlainSerializer(write)]
