"""Checks outside JSON against a type, in a process that lacks the type's code.

The *rules* of a type are a JSON schema that follows `coercion`, and refuses only what that would refuse.
Whatever a user's code decides, such as a validator or a pattern, passes here.
"""

from __future__ import annotations

import datetime
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum, Flag
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

import annotated_types
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from ..errors import InvalidInput
from .coercion import has_alias_paths, ignores_other_keys, reads_raw_input, validation_of
from .hints import class_of, fields_of, is_struct, is_typed_dict, members, required_keys, unwrap
from .serializers import shapes_schema
from .structs import layout_of
from .trees import spell

Rules = dict[str, Any]

_PARSED = datetime.datetime, datetime.date, datetime.time, datetime.timedelta, Decimal, UUID, SecretStr
_JSON_TYPES: dict[Any, Any] = {
    NoneType: "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    **dict.fromkeys([list, tuple, set, frozenset, deque, Sequence], "array"),
    **dict.fromkeys([dict, Mapping], "object"),
    **{cls: ["string", "number"] for cls in _PARSED},
}
_BOUNDS = {
    annotated_types.Gt: ("gt", "exclusiveMinimum"),
    annotated_types.Ge: ("ge", "minimum"),
    annotated_types.Lt: ("lt", "exclusiveMaximum"),
    annotated_types.Le: ("le", "maximum"),
}
_LENGTHS = {
    annotated_types.MinLen: ("min_length", {str: "minLength", list: "minItems"}),
    annotated_types.MaxLen: ("max_length", {str: "maxLength", list: "maxItems"}),
}


def rules_of(hint: Any, *, partial: bool = False) -> Rules:
    """With `partial`, the rules for a turn of a thread, which gives only some fields of its state."""
    writer = _Writer()
    rules = writer.rules(hint)
    if partial and "$ref" in rules:
        rules = {key: rule for key, rule in writer.classes[0].items() if key != "allOf"}
        if ignores_other_keys(cls := class_of(unwrap(hint)[0])):
            rules["propertyNames"] = {"enum": [*rules["properties"], *cls.model_computed_fields]}
    elif partial:
        rules = {}
    return rules | {"$defs": {str(number): each for number, each in enumerate(writer.classes)}}


class _Writer:
    def __init__(self) -> None:
        self.classes: list[Rules] = []
        self._hints: list[Any] = []

    def rules(self, declared: Any, changes_text: bool = False) -> Rules:
        hint, metadata = unwrap(declared)
        flat = [
            each for item in metadata for each in (item.metadata if isinstance(item, FieldInfo) else [item])
        ]
        if any(reads_raw_input(item) or shapes_schema(item) for item in flat):
            return {}
        changes_text |= any(hasattr(item, "strip_whitespace") for item in flat)
        rules = self._bare(hint, changes_text)
        for item in flat:
            if type(item) in _BOUNDS and hint in (int, float):
                attribute, keyword = _BOUNDS[type(item)]
                if type(bound := getattr(item, attribute)) in (int, float) and abs(bound) < 2**53:
                    rules[keyword] = bound
            elif type(item) in _LENGTHS and not changes_text:
                attribute, keywords = _LENGTHS[type(item)]
                if length_keyword := keywords.get(class_of(hint)):
                    rules[length_keyword] = getattr(item, attribute)
        return rules

    def _bare(self, hint: Any, changes_text: bool) -> Rules:
        if options := members(hint):
            return {"anyOf": [self.rules(option, changes_text) for option in options]}
        if get_origin(hint) is Literal:
            return _one_of(get_args(hint))
        cls, arguments = class_of(hint), get_args(hint)
        if isinstance(cls, type) and issubclass(cls, Enum):
            own_lookup = issubclass(cls, Flag) or any("_missing_" in vars(b) for b in cls.__mro__[:-2])
            return {} if own_lookup or shapes_schema(cls) else _one_of(list(cls))
        if is_struct(cls) or is_typed_dict(cls):
            return self._reference(hint)
        rules: Rules = {"type": _JSON_TYPES[cls]} if cls in _JSON_TYPES else {}
        if rules.get("type") == "array" and arguments and (cls is not tuple or arguments[-1] is ...):
            rules["items"] = self.rules(arguments[0], changes_text)
        elif rules.get("type") == "object" and len(arguments) == 2:
            rules["additionalProperties"] = self.rules(arguments[1], changes_text)
        return rules

    def _reference(self, hint: Any) -> Rules:
        if hint not in self._hints:
            self._hints.append(hint)
            self.classes.append(rules := {})
            rules.update(self._object(hint))
        return {"$ref": f"#/$defs/{self._hints.index(hint)}"}

    def _object(self, hint: Any) -> Rules:
        cls, fields = class_of(hint), fields_of(hint)
        if is_typed_dict(cls):
            # A model around it may change its texts.
            own = {name: self.rules(field, True) for name, field in fields.items()}
            return {"type": "object", "properties": own, "allOf": [{"required": required_keys(cls)}]}
        validation, layout = validation_of(cls), layout_of(cls)
        if validation.parses or layout.root:
            return {} if validation.parses or validation.parsed else self.rules(fields["root"], True)
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None)
        changes_text = config is None or bool(config.get("str_strip_whitespace"))
        properties = {
            key: {} if name in validation.parsed else self.rules(fields[name], changes_text)
            for key, name in validation.keys.items()
        }
        rules: Rules = {"type": "object", "properties": properties}
        if not _takes_fields_as_declared(cls):
            return {"type": "object", "properties": dict.fromkeys(properties, True)}
        if config and config.get("extra") == "forbid":
            rules["propertyNames"] = {"enum": [*properties, *_init_vars(cls)]}
        keys = {name: [key for key in properties if validation.keys[key] == name] for name in fields}
        required = [name for name in fields if name in layout.required and _is_argument(cls, name)]
        rules["allOf"] = [{"anyOf": [{"required": [key]} for key in keys[name][::-1]]} for name in required]
        return rules


def _one_of(options: Sequence[Any]) -> Rules:
    values = [option.value if isinstance(option, Enum) else option for option in options]
    return {"enum": values} if all(type(value) in (str, int, bool, NoneType) for value in values) else {}


def _takes_fields_as_declared(cls: Any) -> bool:
    """False if the class has code or aliases that can find a field somewhere else in the input."""
    if has_alias_paths(cls):
        return False
    hooks = [base for base in cls.__mro__ if "__get_pydantic_core_schema__" in vars(base)]
    return hooks in ([], [BaseModel]) and not getattr(cls, "__pydantic_custom_init__", False)


def _init_vars(cls: Any) -> list[str]:
    return [name for name in getattr(cls, "__dataclass_fields__", ()) if name not in fields_of(cls)]


def _is_argument(cls: Any, name: str) -> bool:
    return bool(getattr(getattr(cls, "__dataclass_fields__", {}).get(name), "init", True))


class _TooCostly(Exception):
    """Unions of recursive classes can take exponential time, so the check gives up and the input passes."""


def check(data: Any, rules: Rules) -> None:
    """Raise `InvalidInput`, whose `path` leads to the mistake. It quotes no value, which may be secret."""
    import jsonschema  # Slow to import, and most processes never need it.

    base: Any = jsonschema.Draft202012Validator
    visits: dict[int, int] = {}

    def reference(validator: Any, target: str, part: Any, _schema: Rules) -> Iterator[Any]:
        if type(part) in (dict, list):
            visits[id(part)] = visits.get(id(part), 0) + 1
            if visits[id(part)] > 4 * len(rules["$defs"]):
                raise _TooCostly
        yield from validator.descend(part, rules["$defs"][target.rpartition("/")[2]])

    extend: Any = jsonschema.validators.extend
    try:
        error = next(extend(base, {"$ref": reference})(rules).iter_errors(data), None)
    except (_TooCostly, RecursionError):
        return
    if error is not None:
        path, problem = _explained(error)
        where = f" at {spell(path)}" if path else ""
        raise InvalidInput(f"The input is invalid{where}: {problem}.", path=path)


def _explained(error: Any) -> tuple[list[str | int], str]:
    path, rule = list(error.absolute_path), error.validator_value
    if error.validator == "anyOf":
        # The member of a union that came closest is the one that had the right kind, and got furthest.
        closer = [each for each in error.context if each.validator != "type" or each.relative_path]
        if closer:
            return max(map(_explained, closer), key=lambda found: len(found[0]))
        kinds = [each.validator_value for each in error.context]
        return path, f"expected {' or '.join(dict.fromkeys(map(_kind, kinds)))}"
    if error.validator == "required":
        return [*path, next(key for key in rule if key not in error.instance)], "this field is required"
    if "propertyNames" in error.schema_path:
        return [*path, error.instance], "there is no such field"
    if error.validator == "type":
        return path, f"expected {_kind(rule)}"
    if error.validator == "enum":
        return path, f"expected one of {', '.join(map(repr, rule[:20]))}"
    return path, f"it breaks the rule {error.validator} = {rule}"


def _kind(rule: str | list[str]) -> str:
    return rule if isinstance(rule, str) else rule[0]
