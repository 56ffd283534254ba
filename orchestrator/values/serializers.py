"""Serializers: how pydantic writes and reads a value that has no stored form of its own.

A class can have a different serializer at each place that declares it: a field, an item, a node's output.
Each of those serializers is named after its place, and a stored value holds the name of the one that wrote
it. So the value is read correctly wherever it travels, and whatever other places a deploy adds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from types import NoneType
from typing import Annotated, Any, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WrapSerializer,
    WrapValidator,
)

from ..lazy import cached_property
from .builtin_types import BUILTIN_TYPES
from .equality import equal
from .hints import (
    alternatives,
    class_of,
    fields_of,
    is_named_tuple,
    is_struct,
    is_typed_dict,
    members,
    reachable,
    show_type,
    unwrap,
)
from .structs import layout_of
from .trees import to_text

ALWAYS_KNOWN = {str, bool, list, dict, NoneType, *BUILTIN_TYPES}
_VALIDATORS: dict[str, Any] = {"before": BeforeValidator, "plain": PlainValidator, "wrap": WrapValidator}


def describes_itself(cls: type) -> bool:
    """Whether the class says enough about its instances for them to be stored."""
    return _has_own_form(cls) or hasattr(cls, "__get_pydantic_core_schema__")


def _has_own_form(cls: type) -> bool:
    return is_struct(cls) or is_named_tuple(cls) or issubclass(cls, Enum)


def foreign_classes(hint: Any) -> list[type]:
    """The classes among a hint's alternatives that only a user's serializer can store."""
    classes = map(class_of, alternatives(hint))
    return [cls for cls in classes if cls and cls not in ALWAYS_KNOWN and not describes_itself(cls)]


def shapes_schema(marker: Any) -> bool:
    """Whether this `Annotated` metadata has a say in how pydantic writes or reads a value."""
    return hasattr(marker, "__get_pydantic_core_schema__")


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


def decorated_fields(cls: Any) -> dict[str, Any]:
    """For each field that has a `@field_serializer`: its hint, with that and its validators as metadata."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    if decorators is None or not decorators.field_serializers:
        return {}
    hints = {}
    for name, hint in fields_of(cls).items():
        if any({name, "*"} & {*found.info.fields} for found in decorators.field_serializers.values()):
            readers = [
                _VALIDATORS[found.info.mode](found.func)
                for found in decorators.field_validators.values()
                if found.info.mode in _VALIDATORS and {name, "*"} & {*found.info.fields}
            ]
            hints[name] = Annotated[hint, *readers, PlainSerializer(partial(_write_field, cls, name))]
    return hints


def _write_field(cls: Any, name: str, value: Any, /) -> Any:
    construct = getattr(cls, "model_construct", None)
    holder = construct(None, **{name: value}) if construct else layout_of(cls).assemble({name: value}, {})
    return cls.__pydantic_serializer__.to_python(holder, mode="json", include={name}, by_alias=False)[name]


@dataclass(frozen=True, eq=False)
class Serializer:
    """Writes and reads values as `hint` says. A class's own schema belongs to no place, and has no name."""

    hint: Any
    name: str | None = None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return adapter_of(self.hint)

    def write(self, value: Any) -> Any:
        """The value as plain JSON."""
        return self._adapter.dump_python(value, mode="json", round_trip=True, warnings="error")

    def read(self, content: Any) -> Any:
        """The value for what `write` gave."""
        try:
            return self._adapter.validate_python(content, strict=False)
        except ValidationError as error:
            # Many schemas take only instances from Python, and parse only JSON text.
            if not any(found["type"] == "is_instance_of" for found in error.errors()):
                raise
            return self._adapter.validate_json(to_text(content), strict=False)


class Trial:
    """One value written by one serializer, and how it compares once it is read back."""

    def __init__(self, serializer: Serializer, value: Any) -> None:
        self.serializer = serializer
        self.error: Exception | None = None
        self.same_class = False
        self.equal: bool | None = False
        try:
            self.content = serializer.write(value)
            back = serializer.read(_copied(self.content))  # A validator may change what it is given.
        except Exception as error:
            self.error = error
        else:
            self.same_class = type(back) is type(value)
            self.equal = self.same_class and equal(back, value)


def _copied(content: Any) -> Any:
    if type(content) is dict:
        return {key: _copied(item) for key, item in content.items()}
    return [_copied(item) for item in content] if type(content) is list else content


def choose_serializer(
    value: Any, own: list[Serializer], schema: list[Serializer], others: list[Serializer]
) -> tuple[Trial | None, Exception | None]:
    """The trial of the serializer to store a value with. If none will do, None and the first one's error.

    Those of the value's `own` place come first, then its class's `schema`, then those of `others` places.
    """
    trials: list[Trial] = []
    for group in (own, schema, others):
        tried = []
        for serializer in group:
            tried.append(Trial(serializer, value))
            if tried[-1].equal:
                return tried[-1], None
        # Where equality cannot be told, only a serializer that has no rival is believed.
        possible = [trial for trial in tried if trial.equal is None]
        if len(possible) == 1 and (group is not others or (len(tried) == 1 and not trials)):
            return possible[0], None
        trials += tried
    return None, trials[0].error


@dataclass(frozen=True, eq=False)
class Declared:
    """An entry among a codec's types that names the place of another entry, such as a node's output."""

    name: str
    hint: Any


class _Part(Enum):
    ITEM = "[]"
    KEY = "{}"


@dataclass
class Place:
    """The serializers that an annotation gives to a value (several in a union), and to the value's parts."""

    serializers: list[Serializer] = field(default_factory=list)
    parts: dict[Any, Place] = field(default_factory=dict)

    def within(self, declared: Place | None) -> Place:
        """This place, for an instance of a class whose fields have the places in `declared`."""
        return self if declared is None else Place(parts=self.parts | declared.parts)

    def item(self, container: Any, key: Any) -> Place | None:
        """The place of what `container` holds under a key, a field's name or an index."""
        if is_named_tuple(type(container)):
            key = container._fields[key] if container._fields[key] in self.parts else key
        return self.parts.get(key) or self.parts.get(_Part.ITEM)

    def key(self) -> Place | None:
        """The place of a mapping's keys."""
        return self.parts.get(_Part.KEY)


class Places:
    """Every place with a serializer, in the `types` of a codec and in the structs among `tags`."""

    def __init__(self, types: Sequence[Any], tags: Mapping[type, str]) -> None:
        self.by_name: dict[str, Serializer] = {}
        self.by_class: dict[type, list[Serializer]] = {}
        """The distinct serializers that any place gives to each class."""
        self.of_class: dict[type, Place] = {}
        """The places of the fields of a struct or a NamedTuple."""
        self._of_hint: dict[int, Place] = {}
        for cls, tag in tags.items():
            place = Place()
            for name, hint in {**fields_of(cls), **decorated_fields(cls)}.items():
                self._add_part(place, name, f"{tag}.{name}", hint, [])
            if place.parts:
                self.of_class[cls] = place
        for entry in sorted(types, key=lambda entry: not isinstance(entry, Declared)):
            name, hint = (entry.name, entry.hint) if isinstance(entry, Declared) else ("", entry)
            if id(hint) not in self._of_hint and _has_serializers(hint):
                self._of_hint[id(hint)] = place = Place()
                self._fill(place, name or show_type(hint), hint, [])

    def of_hint(self, hint: Any) -> Place | None:
        """The place of a whole value that is declared as `hint`, one of the codec's types."""
        return self._of_hint.get(id(hint))

    def _add_part(self, whole: Place, key: Any, name: str, hint: Any, path: list[tuple[Any, Place]]) -> None:
        if enclosing := next((place for outer, place in path if outer == hint), None):
            whole.parts.setdefault(key, enclosing)  # The type contains itself.
        elif _has_serializers(hint):
            self._fill(whole.parts.setdefault(key, Place()), name, hint, path)

    def _fill(self, place: Place, name: str, declared: Any, path: list[tuple[Any, Place]]) -> None:
        path = [*path, (declared, place)]
        hint, metadata = unwrap(declared)
        if is_serializer(hint, metadata):
            place.serializers.append(self._register(name, hint, metadata))
        for member in members(hint):
            self._fill(place, name, member, path)
        for key, suffix, inner in _parts(hint):
            self._add_part(place, key, name + suffix, inner, path)

    def _register(self, stem: str, hint: Any, metadata: tuple[Any, ...]) -> Serializer:
        name, count = stem, 1
        while name in self.by_name:
            count += 1
            name = f"{stem}#{count}"
        serializer = self.by_name[name] = Serializer(Annotated[hint, *metadata], name)
        for cls in filter(None, map(class_of, alternatives(hint))):
            known = self.by_class.setdefault(cls, [])
            if all(other.hint != serializer.hint for other in known):
                known.append(serializer)
        return serializer


def _has_serializers(declared: Any) -> bool:
    """Whether `Annotated` gives a serializer to any place in or under this hint."""
    return any(is_serializer(hint, metadata) for hint, metadata in reachable([declared]))


def is_serializer(hint: Any, metadata: tuple[Any, ...]) -> bool:
    """Whether the metadata says how to write something that the codec may be unable to store by itself."""
    markers = list(filter(shapes_schema, metadata))
    if not markers or foreign_classes(hint):
        return bool(markers)
    writes = any(
        isinstance(marker, PlainSerializer | WrapSerializer)
        or type(marker).__module__.partition(".")[0] != "pydantic"
        or hasattr(marker, "get_pydantic_core_schema")
        for marker in markers
    )
    return writes and any(_may_need_serializer(inner) for inner, _ in reachable([hint]))


def _may_need_serializer(hint: Any) -> bool:
    cls = class_of(hint)
    return hint is Any or bool(cls and not (cls in ALWAYS_KNOWN or _has_own_form(cls) or is_typed_dict(cls)))


def _parts(hint: Any) -> Iterator[tuple[Any, str, Any]]:
    """The key, the suffix for its name, and the hint of each part of a container of this type."""
    cls, arguments = class_of(hint), get_args(hint)
    if cls is None or (_has_own_form(cls) and not arguments):  # `Places.of_class` has these.
        return
    if fields := fields_of(hint):
        yield from ((name, f".{name}", inner) for name, inner in fields.items())
    elif cls is tuple and ... not in arguments:
        yield from ((index, f"[{index}]", inner) for index, inner in enumerate(arguments))
    else:
        kinds = (_Part.KEY, _Part.ITEM) if issubclass(cls, Mapping) else (_Part.ITEM,)
        yield from ((kind, kind.value, inner) for kind, inner in zip(kinds, arguments, strict=False))
