"""The OpenAPI document: what FastAPI makes of the routes, with the errors and each graph's own types."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from http import HTTPStatus
from typing import Any

from orchestrator import GraphInfo

from . import problems

Json = dict[str, Any]

_COMPONENTS = "#/components/schemas/"
_ERRORS = (400, 401, 403, 404, 409, 410, 413, 422, 429, 503)
_SUBMIT, _RESULT = "/v1/graphs/{graph}/runs", "/v1/graphs/{graph}/runs/{id}/result"


def completed(generated: Json) -> Json:
    """FastAPI's document, with the keys and the errors that this API really has."""
    document = deepcopy(generated)
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    problem = problems.Problem.model_json_schema(ref_template=_COMPONENTS + "{model}")
    schemas |= problem.pop("$defs") | {"Problem": problem}
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": _COMPONENTS + "Problem"}}}
    errors = {str(code): {"description": HTTPStatus(code).phrase, "content": content} for code in _ERRORS}
    for operation in operations(document):
        operation["responses"] |= errors
        for parameter in operation.get("parameters", ()):  # A URL or a header has no way to say null.
            if others := parameter["schema"].pop("anyOf", None):
                parameter["schema"] |= others[0]
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"key": []}]}


def operations(document: Json) -> Iterator[Json]:
    return (operation for path in document["paths"].values() for operation in path.values())


def with_graphs(general: Json, graphs: Sequence[GraphInfo]) -> Json:
    """The document, in which each graph also has paths of its own, to submit a run and to get its result."""
    document, taken = deepcopy(general), set[str]()
    paths, schemas = document["paths"], document["components"]["schemas"]
    for graph in graphs:
        word = re.sub(r"[^a-z0-9]+", "_", graph.name.lower())
        while word in taken:  # Generators make one identifier of `a-b` and `a_b`.
            word += "_2"
        taken.add(word)
        given = _hoisted(graph.input_schema, f"{word}.input", schemas)
        if graph.partial_turns:
            given = _or_partial(given, f"{word}.turn", schemas)
        _specialise(schemas, "Submission", f"{word}.Submission", input=given)
        _specialise(
            schemas,
            "Result",
            f"{word}.Result",
            result=_hoisted(graph.output_schema, f"{word}.output", schemas),
        )
        for path, method, verb, model in (
            (_SUBMIT, "post", "submit", "Submission"),
            (_RESULT, "get", "result_of", "Result"),
        ):
            names = {_COMPONENTS + model: f"{_COMPONENTS}{word}.{model}"}
            operation = _renamed(general["paths"][path][method], names)
            operation["parameters"] = [each for each in operation["parameters"] if each["name"] != "graph"]
            operation |= {"operationId": f"{verb}_{word}", "tags": ["graphs"]}
            paths[path.replace("{graph}", graph.name)] = {method: operation}
    return document


def _specialise(schemas: Json, general: str, name: str, **properties: Json) -> None:
    schemas[name] = schemas[general] | {
        "title": name,
        "properties": schemas[general]["properties"] | properties,
    }


def _hoisted(schema: Json, name: str, schemas: Json) -> Json:
    """Move a schema's classes into the document's, under names that no other graph has. Gives the rest."""
    own = dict(schema)
    classes = own.pop("$defs", {})
    titles = {each: f"{name}.{re.sub('[^A-Za-z0-9_.-]', '_', each)}" for each in classes}
    names = {f"#/$defs/{each}": _COMPONENTS + title for each, title in titles.items()}
    schemas |= {title: _renamed(classes[each], names) | {"title": title} for each, title in titles.items()}
    if "properties" not in own:
        return dict(_renamed(own, names))
    schemas[name] = _renamed(own, names) | {"title": name}
    return {"$ref": _COMPONENTS + name}


def _or_partial(given: Json, name: str, schemas: Json) -> Json:
    whole = schemas.get(given.get("$ref", "").removeprefix(_COMPONENTS), {})
    if not whole.get("required"):
        return given
    about = {"title": name, "description": "A later turn of a thread gives only the fields that it changes."}
    schemas[name] = {key: rule for key, rule in whole.items() if key != "required"} | about
    return {"anyOf": [given, {"$ref": _COMPONENTS + name}]}


def _renamed(part: Any, names: dict[str, str]) -> Any:
    """A copy in which each reference, also in a discriminator's mapping, has its new target."""
    if isinstance(part, dict):
        return {key: _renamed(item, names) for key, item in part.items()}
    if isinstance(part, list):
        return [_renamed(item, names) for item in part]
    return names.get(part, part) if isinstance(part, str) else part
