"""A structured output's schema, in the subset of JSON Schema that OpenAI's strict mode takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..errors import ModelError
from ..schemas import object_schema, with_root_inlined
from .endpoint import Json

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def output_schema(wanted: Any) -> tuple[str, Json]:
    """The name and the schema of the object that the option `output_schema` asks for."""
    schema = with_root_inlined(wanted) if isinstance(wanted, Mapping) else object_schema(wanted)
    if schema.get("type") != "object":
        raise ModelError(
            f"A JSON Schema for output_schema must describe an object, and {wanted!r:.80} does not. "
            "Wrap it in one, or pass a type."
        )
    return re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title", "output"))[:64], schema


def output_format(wanted: Any) -> Json:
    """A structured output as OpenAI takes it. It is strict wherever the subset can express it."""
    name, schema = output_schema(wanted)
    try:
        return {"name": name, "schema": _strict(schema), "strict": True}
    except _NotStrict:
        return {"name": name, "schema": schema, "strict": False}


class _NotStrict(Exception):
    pass


def _strict(schema: Any) -> Json:
    """The schema with every object closed and every property required."""
    typed = isinstance(schema, dict) and schema.keys() & {"type", "$ref", "anyOf"}
    if not typed or schema.keys() & {"oneOf", "allOf", "prefixItems", "uniqueItems", "patternProperties"}:
        raise _NotStrict
    if "$ref" in schema:  # A reference may have nothing beside it.
        bare, description = {"$ref": schema["$ref"]}, schema.get("description")
        return {"anyOf": [bare], "description": description} if description else bare
    strict = _with_refused_rules_described({k: v for k, v in schema.items() if k != "default"})
    if strict.get("type") == "object":
        if "properties" not in strict or strict.get("additionalProperties"):
            raise _NotStrict
        strict |= {"additionalProperties": False, "required": list(strict["properties"])}
    for name in strict.keys() & {"properties", "$defs"}:
        strict[name] = {key: _strict(value) for key, value in strict[name].items()}
    if "items" in strict:
        strict["items"] = _strict(strict["items"])
    if "anyOf" in strict:
        strict["anyOf"] = [_strict(option) for option in strict["anyOf"]]
    return strict


def _with_refused_rules_described(schema: Json) -> Json:
    """Move a format or a pattern that strict mode refuses into the description. Parsing still checks it."""
    refused = ["format"] if schema.get("format", _FORMATS[0]) not in _FORMATS else []
    refused += ["pattern"] if _LOOKAROUND.search(schema.get("pattern", "")) else []
    for name in refused:
        schema["description"] = f"{schema.get('description', '')} ({name}: {schema.pop(name)})".lstrip()
    return schema
