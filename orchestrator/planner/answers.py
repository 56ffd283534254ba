"""What a coordinator can do with an answer, given only the JSON schemas of its type."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from ..errors import InvalidInput
from ..protocol.messages import InterruptRecord
from ..values.codec import Tree, plain
from ..values.trees import TAG, has_keys, plain_key

Schema = dict[str, Any]

_MASK = "**********"


def check_answer(interrupt: InterruptRecord, answer: Tree, subject: str) -> None:
    """Raise `InvalidInput` if the answer has the wrong shape. The node itself validates the rest."""
    if interrupt.schema is None:
        return
    import jsonschema  # Slow to import, and most runs never need it.

    data = _with_classes(answer)
    errors = [
        jsonschema.exceptions.best_match(_validator()(_trusting(schema)).iter_errors(data))
        for schema in _schemas(interrupt)
    ]
    if all(errors):
        field = ".".join(map(str, errors[0].absolute_path))
        where = f" at {field!r}" if field else ""
        raise InvalidInput(f"{subject} is invalid{where}: {errors[0].message}", node=interrupt.node)


def for_log(interrupt: InterruptRecord, answer: Tree) -> Tree:
    """The answer without its secrets, including those that came as plain text for a secret's type."""
    schemas = _schemas(interrupt)
    fields = [each for part in _dicts(schemas) for each in _properties(part).items()]
    # A secret that is in no field is the answer itself, or an item of it.
    if _has_secret(_outside_fields(schemas)):
        return _MASK
    return _masked(answer, {name for name, schema in fields if _has_secret(schema)})


def _schemas(interrupt: InterruptRecord) -> list[Schema]:
    return [schema for schema in (interrupt.schema, interrupt.schema_by_name) if schema is not None]


class _Instance(dict[str, Any]):
    """The plain form of a model or a dataclass, which still knows its class."""

    tag: str


def _with_classes(tree: Tree) -> Any:
    """Like `plain`, with an `_Instance` for each outermost struct."""
    if type(tree) is list:
        return [_with_classes(item) for item in tree]
    if type(tree) is dict and tree.get(TAG) == ":tuple":
        return _with_classes(tree["v"])
    if type(tree) is dict and tree.get(TAG) == ":float":
        return float(tree["v"])
    if has_keys(tree) and TAG not in tree:
        return {plain_key(key): _with_classes(item) for key, item in tree.items()}
    data = plain(tree)
    if has_keys(tree) and type(data) is dict:
        data = _Instance(data)
        data.tag = tree[TAG]
    return data


@cache
def _validator() -> Any:
    """A class of validators that also knows the keyword `instanceOf`."""
    import jsonschema

    def instance_of(validator: object, name: str, data: Any, schema: Schema) -> Iterator[Exception]:
        if not (isinstance(data, _Instance) and name in (data.tag, data.tag.rpartition(".")[2])):
            yield jsonschema.ValidationError(f"not a {name}")

    extend: Any = jsonschema.validators.extend
    return extend(jsonschema.Draft202012Validator, {"instanceOf": instance_of})


def _trusting(schema: Schema) -> Schema:
    """The schema, changed so that an instance of a class passes that class's rules.

    A schema describes input. An instance is stored by its fields' names and after its validators have run,
    so it may not fit its own class's schema.
    """
    rules = {key: item for key, item in schema.items() if key != "$defs"}
    if "title" in rules and "properties" in rules:
        rules = {"if": {"instanceOf": rules["title"]}, "else": rules}
    return {**rules, "$defs": {name: _trusting(each) for name, each in schema.get("$defs", {}).items()}}


def _has_secret(schema: Any) -> bool:
    return any(part.get("writeOnly") is True for part in _dicts(schema))


def _properties(schema: Schema) -> Schema:
    return found if type(found := schema.get("properties")) is dict else {}


def _outside_fields(schema: Any) -> Any:
    """The schema without the rules for its objects' fields."""
    if type(schema) is dict:
        return {key: _outside_fields(item) for key, item in schema.items() if key != "properties"}
    return [_outside_fields(item) for item in schema] if type(schema) is list else schema


def _masked(data: Any, names: set[str]) -> Tree:
    if type(data) is not dict:
        return [_masked(item, names) for item in data] if type(data) is list else data
    if data.get(TAG, "").startswith(":secret"):
        return _MASK
    fields = names if has_keys(data) else ()
    return {key: _MASK if key in fields else _masked(item, names) for key, item in data.items()}


def _dicts(tree: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a tree or a schema, at any depth."""
    pending = [tree]
    for part in pending:
        if type(part) is dict:
            yield part
        pending += part.values() if type(part) is dict else part if type(part) is list else ()
