"""JSON Schemas for models: of a function's parameters, and of a type."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema

from orchestrator import Context
from orchestrator.callables import layers_of, unwrapped

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Yields|Raises)(?::|\n-{3,})$|:(?:param|returns?|raises)\b)",
    re.M,
)
_PARAMETERS = re.compile(r"^(?:(?:Args|Arguments|Parameters):\n((?:(?: .*)?\n)+))", re.M)
_GOOGLE = re.compile(r"^( +)(\w+)(?: *\(.*?\))?:(.*\n(?:\1 .*\n)*)", re.M)
_NUMPY_PARAMETERS = re.compile(r"^Parameters\n-{3,}\n(.*?)(?=^\w+\n-{3,}$|\Z)", re.M | re.S)
_NUMPY = re.compile(r"^(\w+)(?: *:.*)?\n((?: .*\n)+)", re.M)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*\n(?: .*\n)*)", re.M)


class _Untitled(GenerateJsonSchema):
    """Leaves out the titles of fields, which repeat their names and cost tokens on every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(type: Any) -> dict[str, Any]:
    return TypeAdapter(type).json_schema(schema_generator=_Untitled)


def object_schema(wanted: Any) -> dict[str, Any]:
    """The schema of an object that holds a value of the type `wanted`, since providers take only objects."""
    return with_root_inlined(schema_of(wrapper_for(wanted) if is_wrapped(wanted) else wanted))


def wrapper_for(wanted: Any) -> Any:
    """The model in which a list, a union or a scalar travels: `{"value": ...}`."""
    return create_model("Output", __config__=ConfigDict(extra="forbid"), value=(wanted, ...))


def is_wrapped(wanted: Any) -> bool:
    """Whether `object_schema` puts a value of this type in its wrapper."""
    return with_root_inlined(schema_of(wanted)).get("type") != "object"


def with_root_inlined(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A recursive model's schema is a reference to one of its definitions. This puts that in its place."""
    schema = dict(schema)
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    return schema


def read_docstring(fn: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The description, and what a Google, NumPy or Sphinx docstring says of each parameter."""
    text = (inspect.getdoc(fn) or "") + "\n"
    entries = _SPHINX.findall(text)
    entries += [entry[1:] for section in _PARAMETERS.findall(text) for entry in _GOOGLE.findall(section)]
    entries += [entry for section in _NUMPY_PARAMETERS.findall(text) for entry in _NUMPY.findall(section)]
    return _SECTION.split(text)[0].strip(), {name: " ".join(said.split()) for name, said in entries}


def parameters_model(
    fn: Callable[..., Any], described: Mapping[str, str], local_names: Mapping[str, Any]
) -> type[BaseModel]:
    """A model of all parameters but `ctx`. Each field's alias is the name of its parameter.

    The fields themselves are numbered, because pydantic keeps names such as `schema` and `_id` for itself.
    """
    global_names = getattr(layers_of(fn)[-1], "__globals__", {})
    bound = {name for each in unwrapped(fn) if isinstance(each, partial) for name in each.keywords}
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(fn).parameters.items():
        if name == "ctx" or name in bound:
            continue
        if parameter.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {name!r} cannot be passed by name")
        if name == "self" and parameter.annotation is Parameter.empty:
            raise TypeError("it is a method with no instance. Leave out @tool, and pass instance.method")
        holder = SimpleNamespace(__annotations__={name: parameter.annotation})
        hint = get_type_hints(holder, global_names, dict(local_names), include_extras=True)[name]
        if hint is Context:
            raise TypeError(f"its parameter {name!r} must be named ctx to get the Context")
        about = [Field(description=described[name])] if name in described else []
        hint = Annotated[Any if hint is Parameter.empty else hint, *about, Field(alias=name)]
        fields[f"p{len(fields)}"] = (hint, ... if parameter.default is Parameter.empty else parameter.default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
