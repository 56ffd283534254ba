"""The JSON schemas of types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from .serializers import adapter_of

Schema = dict[str, Any]


def schema_of(hint: Any, *, by_alias: bool) -> Schema:
    return adapter_of(hint).json_schema(by_alias=by_alias, schema_generator=_Lenient)


class _Lenient(GenerateJsonSchema):
    """Lets anything pass for a class that has no JSON schema, such as an array, and shows no secret."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def default_schema(self, schema: Any) -> Schema:
        """A secret's default may be declared as plain text."""
        found = super().default_schema(schema)
        if _has_secret(found):
            found.pop("default", None)
        return found


def write_only_keys(schemas: Sequence[Schema]) -> list[str] | None:
    """Like `masking.secret_keys`, for a type of which only the schemas are known."""
    # A secret that is in no field is the value itself, or an item of it.
    if _has_secret(_outside_fields(list(schemas))):
        return None
    fields = [each for part in _dicts(list(schemas)) for each in _properties(part).items()]
    return [name for name, schema in fields if _has_secret(schema)]


def _has_secret(schema: Any) -> bool:
    return any(part.get("writeOnly") is True for part in _dicts(schema))


def _properties(schema: Schema) -> Schema:
    return found if type(found := schema.get("properties")) is dict else {}


def _outside_fields(schema: Any) -> Any:
    """The schema without the rules for its objects' fields."""
    if type(schema) is dict:
        return {key: _outside_fields(item) for key, item in schema.items() if key != "properties"}
    return [_outside_fields(item) for item in schema] if type(schema) is list else schema


def _dicts(tree: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a tree or a schema, at any depth."""
    pending = [tree]
    for part in pending:
        if type(part) is dict:
            yield part
        pending += part.values() if type(part) is dict else part if type(part) is list else ()
