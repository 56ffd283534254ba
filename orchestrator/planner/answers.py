"""What a coordinator can do with an answer, given only what the worker has said of its type."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from ..errors import InvalidInput
from ..protocol.messages import InterruptRecord
from ..values.codec import Tree, plain
from ..values.json_schemas import Schema, write_only_keys
from ..values.masking import masked
from ..values.trees import TAG, has_keys, plain_key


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
        error = errors[0]
        field, problem = ".".join(map(str, error.absolute_path)), error.message
        # The messages of the other rules quote the value.
        if _secret_keys(interrupt) != [] and error.validator not in ("required", "additionalProperties"):
            problem = f"it breaks the rule {error.validator}: {error.validator_value!r:.200}"
        where = f" at {field!r}" if field else ""
        raise InvalidInput(f"{subject} is invalid{where}: {problem}", node=interrupt.node)


def for_log(interrupt: InterruptRecord, answer: Tree) -> Tree:
    """The answer as its event shows it."""
    return masked(answer, _secret_keys(interrupt))


def _secret_keys(interrupt: InterruptRecord) -> list[str] | None:
    """Only the schema tells of a secret if format 1 asked, or if the type is no more than a schema."""
    by_type, by_schema = interrupt.secrets, write_only_keys(_schemas(interrupt))
    return None if by_type is None or by_schema is None else [*by_type, *by_schema]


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
