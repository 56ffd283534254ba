"""Taking models and dataclasses apart, and putting them together without running their validators."""

from __future__ import annotations

import dataclasses
import functools
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from .equality import equal
from .hints import fields_of

ABSENT: Any = object()
_set = object.__setattr__


class StructLayout:
    """The fields of one struct class, and how to read and build its instances."""

    open = False
    """Whether the class keeps keys that are not fields."""
    root = False
    """Whether the class is a `RootModel`."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.names = tuple(fields_of(cls))
        self.required = frozenset(name for name in self.names if self.is_required(name))

    def is_required(self, name: str) -> bool:
        """Whether the field has no default."""
        raise NotImplementedError

    def default(self, name: str, others: dict[str, Any]) -> Any:
        """A fresh default for the field, or `ABSENT`."""
        raise NotImplementedError

    def extras(self, value: Any) -> dict[str, Any] | None:
        """What the instance holds besides its fields."""
        raise NotImplementedError

    def given(self, value: Any) -> list[str]:
        """The fields that whoever made this instance set."""
        raise NotImplementedError

    def assemble(self, fields: dict[str, Any], extras: dict[str, Any]) -> Any:
        """An instance that holds exactly these fields and extras."""
        raise NotImplementedError

    def build(self, fields: dict[str, Any], extras: dict[str, Any]) -> Any:
        """An instance with these fields, which include all required ones, and defaults for the rest."""
        if len(fields) < len(self.names):
            for name in self.names:
                if name not in fields and (default := self.default(name, fields)) is not ABSENT:
                    fields[name] = default
            fields = {name: fields[name] for name in self.names if name in fields}
        return self.assemble(fields, extras)


class _Model(StructLayout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.open = cls.model_config.get("extra") == "allow"
        self.root = cls.__pydantic_root_model__

    def is_required(self, name: str) -> bool:
        return bool(self.cls.model_fields[name].is_required())

    def default(self, name: str, others: dict[str, Any]) -> Any:
        return _default_of(self.cls.model_fields[name], others)

    def extras(self, value: Any) -> dict[str, Any] | None:
        return value.__pydantic_extra__ if self.open else None

    def given(self, value: Any) -> list[str]:
        # Pydantic does not notice `chat.messages.append(...)`.
        held = vars(value)
        return [
            name
            for name in self.names
            if name in value.model_fields_set
            or (type(held.get(name)) in (list, dict, set) and not equal(held[name], self.default(name, held)))
        ]

    def assemble(self, fields: dict[str, Any], extras: dict[str, Any]) -> Any:
        cls = self.cls
        value = cls.__new__(cls)
        _set(value, "__dict__", fields)
        _set(value, "__pydantic_fields_set__", {*fields, *extras})
        if not self.root:
            _set(value, "__pydantic_extra__", extras if self.open else None)
            _set(value, "__pydantic_private__", None)
        if cls.__pydantic_post_init__:
            # This sets up private attributes. Whatever it assigns to fields, the stored values stand.
            stored = fields.copy()
            value.model_post_init(None)
            vars(value).update(stored)
        return value


class _Dataclass(StructLayout):
    def is_required(self, name: str) -> bool:
        field = self.cls.__dataclass_fields__[name]
        if isinstance(field.default, FieldInfo):
            return field.default.is_required()
        return bool(field.init) and field.default is field.default_factory is dataclasses.MISSING

    def default(self, name: str, others: dict[str, Any]) -> Any:
        field = self.cls.__dataclass_fields__[name]
        if isinstance(field.default, FieldInfo):
            return _default_of(field.default, others)
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        return ABSENT if field.default is dataclasses.MISSING else field.default

    def extras(self, value: Any) -> dict[str, Any] | None:
        # `__post_init__` does not run again, so what it left on the instance has to travel.
        held = getattr(value, "__dict__", None)
        if not held or tuple(held) == self.names:
            return None
        return {
            name: item
            for name, item in held.items()
            if name not in self.names
            and not name.startswith("__")
            and not isinstance(getattr(self.cls, name, None), functools.cached_property)
        }

    def given(self, value: Any) -> list[str]:
        held = {name: getattr(value, name) for name in self.names if hasattr(value, name)}
        return [name for name, item in held.items() if not equal(item, self.default(name, held))]

    def assemble(self, fields: dict[str, Any], extras: dict[str, Any]) -> Any:
        value = self.cls.__new__(self.cls)
        for name, item in fields.items():
            _set(value, name, item)
        if extras and hasattr(value, "__dict__"):
            vars(value).update({name: item for name, item in extras.items() if name not in fields})
        return value


def _default_of(field: FieldInfo, others: dict[str, Any]) -> Any:
    return (
        ABSENT if field.is_required() else field.get_default(call_default_factory=True, validated_data=others)
    )


@lru_cache(maxsize=4096)
def layout_of(cls: Any) -> StructLayout:
    """The layout of a pydantic model or a dataclass."""
    return _Model(cls) if issubclass(cls, BaseModel) else _Dataclass(cls)
