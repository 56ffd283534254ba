"""Checks values against the JSON Schemas of an MCP server."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any


def mistakes(schema: dict[str, Any], value: Any) -> str:
    """What is wrong with `value`, or nothing. A schema that cannot be used here is left to the server."""
    from jsonschema.validators import extend, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from regress import RegressError

    kind = extend(validator_for(schema), {"pattern": _pattern})  # type: ignore[no-untyped-call]
    try:
        # With a registry of its own, the validator never fetches a URL that the schema refers to.
        errors = list(kind(schema, registry=Registry()).iter_errors(value))
    except (re.error, RegressError, Unresolvable):
        return ""
    return "; ".join(f"{error.json_path}: {error.message:.200}" for error in errors[:10])


def without_patterns(form: dict[str, Any]) -> dict[str, Any]:
    """The schema of a flat form, for a validator that would read its patterns as Python's."""
    fields = form.get("properties", {})
    plain = {name: {k: v for k, v in field.items() if k != "pattern"} for name, field in fields.items()}
    return {**form, "properties": plain}


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[Exception]:
    """The keyword `pattern`, whose syntax is JavaScript's and not Python's."""
    from jsonschema import ValidationError
    from regress import Regex

    if isinstance(value, str) and not Regex(pattern, "u").find(value.encode(errors="replace").decode()):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
