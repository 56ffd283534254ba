"""Validating outside input into a declared type.

The walk makes the conversions that JSON forces (an object to a model, text to a datetime) and refuses those
that would hide a mistake (text to a number). Pydantic then runs the constraints and the user's validators.
"""

from __future__ import annotations

import inspect
import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import pydantic
from pydantic import AliasChoices, BaseModel, PydanticUserError, ValidationError
from pydantic.fields import FieldInfo

from ..errors import IncompatibleGraph
from . import arrays
from .blobs import inlined
from .catalog import short_tag
from .checking import PROMOTIONS, Mismatch, Path, is_instance, item_hints, require
from .decoding import Decoder
from .hints import (
    class_of,
    constrained_classes,
    fields_of,
    generic_parts,
    is_named_tuple,
    is_struct,
    is_typed_dict,
    members,
    required_keys,
    unwrap,
)
from .serializers import Serializer, adapter_of, describes_itself, foreign_classes, shapes_schema
from .structs import layout_of
from .text import brief_str
from .trees import CUSTOM, RESERVED, ROOT, TAG, Tree, has_keys, plain, to_text, unescape

_PARSERS: Any = (
    pydantic.BeforeValidator,
    pydantic.WrapValidator,
    pydantic.PlainValidator,
    pydantic.SkipValidation,
    pydantic.Json,
)
_VALIDATORS = (*_PARSERS, pydantic.AfterValidator)
_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, deque)
_COLLECTION_TAGS = {":tuple", ":set", ":frozenset", ":deque", ":namedtuple"}
_MAPPINGS: tuple[Any, ...] = (dict, OrderedDict, Counter, defaultdict)
_MAPPING_TAGS = {":ordereddict", ":counter", ":defaultdict"}


class _Rules(Enum):
    """Which of an `Annotated` hint's constraints and validators the coercer runs itself."""

    ALL = "all of them"
    NONE = "none, because the enclosing model's validation runs them"
    CONSTRAINTS = "only constraints, because validators ran when the caller made the instance"


class _Validation(NamedTuple):
    """How pydantic validates a class."""

    keys: Mapping[str, str]
    """The field that each name or alias stands for."""
    parsed: frozenset[str]
    """Fields whose validator reads the raw input."""
    validated: frozenset[str]
    """Fields that have any validator."""
    parses: bool
    """Whether a validator reads the raw input of the whole struct."""


@lru_cache(maxsize=4096)
def validation_of(cls: Any) -> _Validation:
    names = fields_of(cls)
    keys = {name: name for name in names}
    for name, field in getattr(cls, "__pydantic_fields__", {}).items():
        alias = field.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        keys |= {choice: name for choice in choices if isinstance(choice, str)}
    decorators = getattr(cls, "__pydantic_decorators__", None)
    if decorators is None:
        return _Validation(keys, frozenset(), frozenset(), False)
    modes = [
        (name, found.info.mode)
        for found in decorators.field_validators.values()
        for name in (names if "*" in found.info.fields else found.info.fields)
    ]
    return _Validation(
        keys,
        frozenset(name for name, mode in modes if mode != "after"),
        frozenset(name for name, _ in modes),
        any(found.info.mode != "after" for found in decorators.model_validators.values()),
    )


def reads_raw_input(marker: Any) -> bool:
    """Whether this `Annotated` metadata gets a value before its type is checked."""
    return isinstance(marker, _PARSERS)


def field_names(cls: Any) -> Mapping[str, str]:
    """The field that each name or alias stands for in input."""
    return validation_of(cls).keys


def ignores_other_keys(cls: Any) -> bool:
    """Whether `cls` is a model that drops each key not in `field_names`, without having been told to."""
    if not (isinstance(cls, type) and issubclass(cls, BaseModel)) or "extra" in cls.model_config:
        return False
    return not (has_alias_paths(cls) or layout_of(cls).root or validation_of(cls).parses)


def has_alias_paths(cls: Any) -> bool:
    """Whether a field of `cls` is read from somewhere deeper in the input."""
    aliases = [field.validation_alias for field in getattr(cls, "__pydantic_fields__", {}).values()]
    names = [each for alias in aliases for each in getattr(alias, "choices", [alias])]
    return not all(isinstance(name, str | None) for name in names)


class Coercer(Decoder):
    """Validates trees into declared types.

    Where the declared type is `Any` it works as a decoder, except that a struct of an unknown class becomes a
    dict.
    """

    def tagged(self, tree: dict[str, Tree]) -> Any:
        if not has_keys(tree):
            known = tree.get("at") in self.catalog.places.by_name
            if "t" in tree and not known and self.catalog.class_of(tree["t"]) is None:
                return self.decode(tree["v"])
            return super().tagged(tree)
        cls = self.catalog.classes.get(tree[TAG])
        return self._instance(tree, cls, ()) if is_struct(cls) else self.decode(untagged(tree))

    def _as_any(self, tree: Tree, path: Path) -> Any:
        try:
            return self.decode(tree)
        except Mismatch as failure:
            raise Mismatch((*path, *failure.path), failure.problem) from None
        except (IncompatibleGraph, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise Mismatch(path, "it holds a tagged value that this graph cannot read") from error

    def convert(self, tree: Tree, declared: Any, path: Path = (), rules: _Rules = _Rules.ALL) -> Any:
        """The value of `tree` as a `declared`. Raises `Mismatch`."""
        if type(tree) is declared and declared is not list and declared is not dict:
            return tree
        hint, metadata = unwrap(declared)
        if not metadata:
            return self._bare(tree, hint, path, rules)
        flat = [
            part for item in metadata for part in (item.metadata if isinstance(item, FieldInfo) else [item])
        ]
        if rules is _Rules.CONSTRAINTS and any(isinstance(item, _VALIDATORS) for item in flat):
            return self._validated_before(tree, hint, path)
        if _has_schema_marker(hint, flat) and not _tag(tree).startswith(":"):
            value = self._as_any(tree, path)
            parse = Serializer(Annotated[hint, *flat]).read
            return value if rules is _Rules.NONE else _validate(lambda: parse(value), path)
        if any(isinstance(item, _PARSERS) for item in flat):
            value = self._as_any(tree, path)
        else:
            value = self._bare(tree, hint, path, rules)
        # Markers such as `Merge` mean nothing to pydantic.
        checks = [item for item in flat if type(item).__module__.startswith(("pydantic", "annotated_types"))]
        if rules is _Rules.NONE or not checks:
            return value
        # The items have been validated already, and validators must not run twice.
        parsed = any(isinstance(item, _PARSERS) for item in checks)
        outer = hint if parsed else type(value) if type(value) in (*_COLLECTIONS, dict) else hint
        if outer is not hint:  # The walk has chosen the union's member already.
            checks = [item for item in checks if not isinstance(item, pydantic.Discriminator)]
        if not checks:
            return value
        if value is None and not parsed and not any(isinstance(item, _VALIDATORS) for item in checks):
            return None
        checked = _validate(lambda: adapter_of(Annotated[outer, *checks]).validate_python(value), path)
        return value if rules is _Rules.CONSTRAINTS else checked

    def _validated_before(self, tree: Tree, hint: Any, path: Path) -> Any:
        """A field of an instance, whose validator may have left a value of any type there."""
        try:
            return self.convert(tree, hint, path, _Rules.NONE)
        except Mismatch:
            return self._as_any(tree, path)

    def _bare(self, tree: Tree, hint: Any, path: Path, rules: _Rules) -> Any:
        if options := members(hint):
            failures = []
            for option in sorted(options, key=lambda option: -self._affinity(tree, option)):
                try:
                    return self.convert(tree, option, path, rules)
                except Mismatch as failure:
                    failures.append(failure)
            raise Mismatch.among(failures, Mismatch.of(path, hint, _kind(tree)))
        if get_origin(hint) is Literal:
            value = self._as_any(tree, path)
            for option in get_args(hint):
                forms = (option, option.value) if isinstance(option, Enum) else (option,)
                if any(type(value) is type(form) and value == form for form in forms):
                    return option
            raise Mismatch.of(path, hint, f"another {_kind(tree)}")
        cls = class_of(hint)
        if cls is None:
            return self._as_any(tree, path)
        tag = _tag(tree)
        if tag == ":ref" or (tag == CUSTOM and self._holds(tree, cls, path)):
            return self._scalar(tree, hint, path)
        if is_struct(cls):
            return self._struct_as(tree, hint, path)
        if tag and has_keys(tree) and tag not in self.catalog.classes:
            tree, tag = untagged(tree), _tag(untagged(tree))
        if is_named_tuple(cls):
            return self._named_tuple(tree, hint, path, rules)
        if (type(tree) is dict and not tag) or tag in _MAPPING_TAGS:
            if is_typed_dict(cls):
                return self._typed_dict(tree["v"] if tag else tree, hint, path, rules)
            if cls in _MAPPINGS or (cls.__module__ == "collections.abc" and issubclass(cls, Mapping)):
                return self._mapping(tree, hint, path, rules)
        elif type(tree) is list or tag in _COLLECTION_TAGS:
            standard = cls.__module__ in ("builtins", "collections", "collections.abc")
            if concrete := standard and next((kind for kind in _COLLECTIONS if issubclass(kind, cls)), None):
                return self._collection(tree, hint, concrete, path, rules)
        return self._scalar(tree, hint, path)

    def _affinity(self, tree: Tree, option: Any) -> float:
        """A score for trying a union's member first. An exact match is best, then the most matching keys."""
        hint, _ = unwrap(option)
        cls, tag = class_of(hint), _tag(tree)
        if cls is None:
            return 0.75
        if tag:
            named = self.catalog.class_of(tree.get("t", "") if tag[0] == ":" else tag)
            if named is cls or tag == f":{cls.__name__.lower()}":
                return float("inf")
        elif type(tree) is cls:
            return float("inf")
        if type(tree) is dict and fields_of(hint):
            return sum(key in tree for key in validation_of(cls).keys) / 2
        return 0

    def _holds(self, tree: Tree, cls: Any, path: Path) -> bool:
        """Whether a serializer of this graph wrote the tree, from an instance of `cls`."""
        known = tree.get("at") in self.catalog.places.by_name or tree["t"] in self.catalog.classes
        return known and is_instance(self._as_any(tree, path), cls)

    def _scalar(self, tree: Tree, hint: Any, path: Path) -> Any:
        cls, value = class_of(hint), self._as_any(tree, path)
        if is_instance(value, cls) and not constrained_classes(cls):
            return _validate(lambda: cls(value), path) if type(value) in PROMOTIONS.get(cls, ()) else value
        if _tag(tree) == arrays.SCALAR and cls in (int, float, bool) and value.dtype.kind in "biuf":
            return self._scalar(value.item(), hint, path)
        if _tag(tree) == CUSTOM and tree["t"] not in self.catalog.classes:  # Such as an HttpUrl for a str.
            return self.convert(tree["v"], hint, path)
        if arrays.is_numpy(cls) and type(value) in (list, str, int, float, bool):
            return _validate(lambda: arrays.from_json(value, hint), path)
        wrong = Mismatch.of(path, hint, _kind(tree))
        if (
            cls in (str, int, float, bool, NoneType, *_COLLECTIONS, *_MAPPINGS)
            or is_typed_dict(cls)
            or value is None
        ):
            raise wrong
        if isinstance(value, bool) and issubclass(cls, Enum) and not any(m.value is value for m in cls):
            raise wrong
        if cls in self.catalog.tags and not issubclass(cls, Enum):
            # This place has no validator. Another place's will do only if there is no choice among several.
            if not describes_itself(cls) and len(self.catalog.places.by_class.get(cls, ())) > 1:
                raise wrong
            return _validate(lambda: self.catalog.unnamed_serializer(cls).read(value), path)
        try:
            adapter = adapter_of(hint)
        except PydanticUserError:
            raise wrong from None
        if type(value) not in (str, int, float) and not issubclass(cls, Enum):
            raise wrong
        return _validate(
            lambda: adapter.validate_json(to_text(plain(inlined(tree, self._blobs))), strict=True), path
        )

    def _collection(self, tree: Tree, hint: Any, concrete: Any, path: Path, rules: _Rules) -> Any:
        items = tree if type(tree) is list else tree["v"]
        hints = item_hints(hint, len(items), path)
        values = [self.convert(item, hints[index], (*path, index), rules) for index, item in enumerate(items)]
        if type(tree) is dict and isinstance(given := self._as_any(tree, path), class_of(hint)):
            if isinstance(given, deque):
                return deque(values, given.maxlen)
            concrete = given._make if is_named_tuple(type(given)) else type(given)
        return _validate(lambda: concrete(values), path)

    def _mapping(self, tree: Tree, hint: Any, path: Path, rules: _Rules) -> Any:
        cls = class_of(hint)
        key_hint, item_hint = (*get_args(hint), Any, Any)[:2]
        if TAG in tree and isinstance(given := self._as_any({**tree, "v": {}}, path), cls):
            result = given
        elif cls is defaultdict:
            result = defaultdict(class_of(unwrap(item_hint)[0]))
        else:
            result = cls() if cls in _MAPPINGS else {}
        for text, item in (tree["v"] if TAG in tree else tree).items():
            where = (*path, plain(unescape(text)))
            key = self._key(unescape(text), key_hint, where, rules)
            value = self.convert(item, item_hint, where, rules)
            try:
                result[key] = value
            except TypeError:
                raise Mismatch(where, "this cannot be the key of a dict") from None
        return result

    def _key(self, key: Tree, hint: Any, path: Path, rules: _Rules) -> Any:
        try:
            return self.convert(key, hint, path, rules)
        except Mismatch as failure:
            # JSON has no other way to write the key 1 than "1".
            try:
                return self.convert(json.loads(key), hint, path, rules)
            except (Mismatch, ValueError, TypeError):
                raise failure from None

    def _typed_dict(self, tree: Tree, hint: Any, path: Path, rules: _Rules) -> Any:
        fields = fields_of(hint)
        given = {self._as_any(unescape(key), path): item for key, item in tree.items()}
        require(required_keys(class_of(hint)), given, path)
        return {
            key: self.convert(item, fields.get(key, Any), (*path, key), rules) for key, item in given.items()
        }

    def _named_tuple(self, tree: Tree, hint: Any, path: Path, rules: _Rules) -> Any:
        cls, fields = class_of(hint), fields_of(hint)
        if _tag(tree) == ":namedtuple" and issubclass(self.catalog.classes.get(tree["t"], tuple), cls):
            cls = self.catalog.classes[tree["t"]]
        given = tree["v"] if _tag(tree) in (":tuple", ":namedtuple") else tree
        if type(given) is list and len(given) <= len(fields):
            given = dict(zip(fields, given, strict=False))
        if type(given) is not dict or not given.keys() <= fields.keys():
            raise Mismatch.of(path, hint, _kind(tree))
        require([name for name in fields if name not in cls._field_defaults], given, path)
        values = {
            name: self.convert(item, fields[name], (*path, name), rules) for name, item in given.items()
        }
        return _validate(lambda: cls(**values), path)

    def _struct_as(self, tree: Tree, hint: Any, path: Path) -> Any:
        cls, tag = class_of(hint), _tag(tree)
        if tag and has_keys(tree):
            # A client cannot know that a name collides here, and sends the short tag.
            actual = cls if tag == short_tag(cls) else self.catalog.classes.get(tag)
            if actual is not None and issubclass(actual, cls):
                return self._instance(tree, hint if actual is cls else actual, path)
            if actual is not None and _generic(actual) is not _generic(cls) and not layout_of(cls).root:
                raise Mismatch.of(path, hint, tag)
            if actual is None or _generic(actual) is _generic(cls):
                tree = untagged(tree)
        return self._validated(tree, hint, path)

    def _instance(self, tree: Tree, hint: Any, path: Path) -> Any:
        """An instance that the caller made. As in pydantic, its validators do not run a second time."""
        layout = layout_of(class_of(hint))
        require([name for name in layout.names if name in layout.required], tree, path)
        fields = {name: self.field(tree[name], hint, name, path) for name in layout.names if name in tree}
        return layout.build(fields, self.extras(layout, tree))

    def field(self, tree: Tree, owner: Any, name: str, path: Path) -> Any:
        """One field of an instance that the caller made."""
        cls, hint = class_of(owner), fields_of(owner)[name]
        if name in validation_of(cls).validated:
            return self._validated_before(tree, hint, (*path, name))
        try:
            return self.convert(tree, hint, (*path, name), _Rules.CONSTRAINTS)
        except Mismatch:
            if tree is None and layout_of(cls).default(name, {}) is None:  # As in `limit: int = None`.
                return None
            raise

    def _validated(self, tree: Tree, hint: Any, path: Path) -> Any:
        """A new struct from plain data, made by its class."""
        cls, fields = class_of(hint), fields_of(hint)
        validation = validation_of(cls)
        by_pydantic = hasattr(cls, "__pydantic_validator__")
        rules = _Rules.NONE if by_pydantic else _Rules.ALL

        def read(item: Tree, name: str | None, where: Path) -> Any:
            if name is None or name in validation.parsed:
                return self._as_any(item, where)
            return self.convert(item, fields[name], where, rules)

        if cls is BaseModel:
            raise Mismatch.of(path, hint, _kind(tree))
        if validation.parses:
            self._refuse_text_for_numbers(tree, hint, path)
            data = self._as_any(tree, path)
        elif layout_of(cls).root:
            data = read(tree, "root", path)
        elif type(tree) is dict and TAG not in tree:
            given = {plain(unescape(key)) if key[:2] == '$"' else key: item for key, item in tree.items()}
            data = {key: read(item, validation.keys.get(key), (*path, key)) for key, item in given.items()}
        else:
            raise Mismatch.of(path, hint, _kind(tree))
        if by_pydantic:
            validate = cls.__pydantic_validator__.validate_python
            return _validate(lambda: validate(data, strict=False, by_alias=True, by_name=True), path)
        layout = layout_of(cls)
        require([name for name in layout.names if name in layout.required], data, path)
        parameters = inspect.signature(cls).parameters
        for key in data:
            if key not in parameters and key not in fields:
                raise Mismatch((*path, key), f"{cls.__name__} has no such field")
        value = _validate(lambda: cls(**{key: item for key, item in data.items() if key in parameters}), path)
        for key in data.keys() - parameters.keys():
            object.__setattr__(value, key, data[key])
        return value

    def _refuse_text_for_numbers(self, tree: Tree, hint: Any, path: Path) -> None:
        """Refuse text for a number in a model that parses its own input, unless its validator converts it."""
        cls, doubtful = class_of(hint), {}
        for key, item in tree.items() if type(tree) is dict else ():
            name = validation_of(cls).keys.get(key)
            if name and type(item) in (str, int, float, bool):
                try:
                    self.convert(item, fields_of(hint)[name], (*path, key), _Rules.NONE)
                except Mismatch as failure:
                    doubtful[key] = failure
        if not doubtful:
            return
        try:
            validate = cls.__pydantic_validator__.validate_python
            validate(self._as_any(tree, path), strict=True, by_alias=True, by_name=True)
        except ValidationError as error:
            for found in error.errors():
                if found["type"] in ("int_type", "float_type", "bool_type") and found["loc"][0] in doubtful:
                    raise doubtful[found["loc"][0]] from None


def _has_schema_marker(hint: Any, metadata: list[Any]) -> bool:
    """Whether a marker with a schema of its own says how to parse a class that pydantic does not know."""
    markers = [item for item in metadata if shapes_schema(item)]
    standard = (*_VALIDATORS, pydantic.PlainSerializer, pydantic.WrapSerializer, pydantic.InstanceOf)
    return any(not isinstance(item, standard) for item in markers) and bool(foreign_classes(hint))


def _validate(call: Callable[[], Any], path: Path) -> Any:
    try:
        return call()
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        # Not chained, because pydantic's text quotes the input.
        raise Mismatch((*path, *first["loc"]), brief_str(first["msg"]).rstrip(".")) from None
    except Exception as error:
        raise Mismatch(path, f"{type(error).__name__}: {brief_str(error)}".rstrip(".")) from error


def _tag(tree: Tree) -> str:
    return str(tree.get(TAG, "")) if type(tree) is dict else ""


def untagged(tree: Tree) -> Tree:
    """A struct as the plain data that would be validated into it."""
    return tree.get("root") if ROOT in tree else {k: v for k, v in tree.items() if k not in RESERVED}


def _generic(cls: Any) -> Any:
    return generic_parts(cls)[0]


def _kind(tree: Tree) -> str:
    if tag := _tag(tree):
        return str(tree.get("t", tag[1:])) if tag[0] == ":" else tag
    return "None" if tree is None else type(tree).__name__
