"""Checks a Workflow's field mappings and static values, and works out how inputs are put together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..errors import GraphError, OrchestratorError
from ..values.codec import Codec
from .assignability import annotation, cases, field_type, fits, named_fields, show
from .draft import EdgeDraft, Findings, StaticDraft, label
from .plan import Assembly, Edge, FieldMap, FieldPath
from .signatures import Signature


@dataclass(frozen=True)
class TypedEdge:
    """An edge with the signature of each field's extractor."""

    edge: Edge
    extractors: tuple[Signature | None, ...] = ()


def build_edge(draft: EdgeDraft, found: Findings) -> TypedEdge:
    """The edge for a draft, after noting what is wrong with its fields."""
    subject = f"The edge {label(draft.source)} -> {label(draft.target)}"
    if not draft.data and (draft.fields or not draft.control):
        found.add(f"{subject} has data=False, so it can have neither fields nor control=False.")
    fields, extractors = [], []
    if not isinstance(draft.fields, Mapping | None):
        found.add(f"{subject} has fields={draft.fields!r}. Pass a dict from target path to source path.")
    elif draft.data:
        for target, source in (draft.fields or {}).items():
            extractor = None
            if callable(source):
                source = (source,)
            if isinstance(source, tuple) and source and callable(source[-1]):
                where = f"{subject}, the extractor for {target!r}"
                source, extractor = source[:-1], found.read(source[-1], "extractor", draft.names, where)
                if extractor is None:
                    continue
            with found.about(subject):
                fields.append(FieldMap(_path(source), _path(target), extractor.call if extractor else None))
                extractors.append(extractor)
    data = draft.data and (bool(fields) or not draft.fields)
    return TypedEdge(Edge(draft.source, draft.target, draft.control, data, tuple(fields)), tuple(extractors))


def build_statics(drafts: Sequence[StaticDraft], found: Findings) -> dict[str, list[tuple[FieldPath, Any]]]:
    """The path and value of each static value, by the key of its node."""
    statics: dict[str, list[tuple[FieldPath, Any]]] = {}
    for draft in drafts:
        with found.about(f"A static value of {label(draft.target)}"):
            path = _path(draft.path)
            statics.setdefault(draft.target, []).append((path, draft.value))
            found.types += _classes_in(draft.value)
    return statics


def selected(edge: TypedEdge, index: int, given: Any, found: Findings) -> Any:
    """The type that one mapping takes from an output of type `given`."""
    field, extractor = edge.edge.fields[index], edge.extractors[index]
    subject = f"The edge {label(edge.edge.source)} -> {label(edge.edge.target)}"
    with found.about(subject):
        picked = _type_at(given, field.source, found)
        if extractor and fits(picked, extractor.takes) is False:
            raise GraphError(
                f"the extractor for {_show(field.target)} takes {show(extractor.takes)}, but gets "
                f"{show(picked)}. Change one of the annotations."
            )
        return extractor.gives if extractor else picked
    return Any


def with_checked_extractors(edge: TypedEdge, given: Any) -> Edge:
    """The edge, with a run-time check on each extractor that an output of type `given` may not fit."""
    fields = list(edge.edge.fields)
    for index, (field, extractor) in enumerate(zip(fields, edge.extractors, strict=True)):
        if extractor:
            with suppress(GraphError):  # Noted when the mapping was checked.
                verdict = fits(_type_at(given, field.source, Findings()), extractor.takes)
                fields[index] = replace(field, extract=extractor.call_given(verdict))
    return replace(edge.edge, fields=tuple(fields))


def check_fields(edge: TypedEdge, given: Any, wanted: Any, found: Findings) -> dict[FieldPath, Any]:
    """Check an edge's mappings into an input of type `wanted`. Gives the fields that a run must check."""
    unproven = {}
    for index, field in enumerate(edge.edge.fields):
        value = selected(edge, index, given, found)
        with found.about(f"The edge {label(edge.edge.source)} -> {label(edge.edge.target)}"):
            slot = _type_at(wanted, field.target, found)
            if (verdict := fits(value, slot)) is False:
                raise GraphError(
                    f"{_show(field.source)} gives {show(value)}, but {_show(field.target)} takes "
                    f"{show(slot)}. Map another field, or convert it with a function."
                )
            if verdict is None:
                unproven[field.target] = annotation(slot)
    return unproven


def check_overlaps(
    key: str, edges: Sequence[Edge], statics: Sequence[tuple[FieldPath, Any]], found: Findings
) -> None:
    """Note any two edges or static values that fill the same part of the input of `key`."""
    writers = [(path, "a static value") for path, _ in statics]
    for edge in edges:
        writers += [(path, label(edge.source)) for path in [field.target for field in edge.fields] or [()]]
    for (outer, first), (inner, second) in pairwise(sorted(writers)):
        if inner[: len(outer)] == outer:
            found.add(
                f"The input of {label(key)} gets {_show(outer)} from {first} and {_show(inner)} from "
                f"{second}, which overlap. Map each to a field of its own, or pass data=False."
            )


def assemble(
    key: str,
    wanted: Any,
    edges: Sequence[Edge],
    statics: Sequence[tuple[FieldPath, Any]],
    codec: Codec,
    found: Findings,
) -> Assembly | None:
    """How to put an input together, or None after noting why it cannot be."""
    trees = []
    for path, value in statics:
        with found.about(f"The static value for {_show(path)} of {label(key)}"):
            slot = annotation(_type_at(wanted, path, found))
            try:
                codec.check(value, slot)
                trees.append((path, codec.encode(value, slot)))
            except OrchestratorError as error:
                raise GraphError(str(error)) from error
    if found.problems:
        return None
    paths = [field.target for edge in edges for field in edge.fields] + [path for path, _ in statics]
    try:
        return Assembly(codec.skeleton(annotation(wanted), paths), tuple(trees))
    except OrchestratorError as error:
        found.add(f"The input of {label(key)} cannot be put together: {error}")
        return None


def _type_at(hint: Any, path: FieldPath, found: Findings) -> Any:
    for key in path:
        inner = field_type(hint, key)
        if inner is None:
            known = [name for each in cases(hint) for name in named_fields(each) or ()]
            remedy = f" Use one of {known}." if known else " Only dicts, models and dataclasses have fields."
            raise GraphError(f"{show(hint)} has no field {key!r}.{found.guess(key, known) or remedy}")
        hint = inner
    return hint


def _path(given: Any) -> FieldPath:
    if isinstance(given, tuple) and all(isinstance(key, str) for key in given):
        return given
    if isinstance(given, str) and (not given or all(given.split("."))):
        return tuple(given.split(".")) if given else ()
    raise GraphError(f"{given!r} is not a path. Write 'user.name', ('user', 'name'), or '' for the whole.")


def _show(path: FieldPath) -> str:
    return repr(".".join(path)) if path else "the whole value"


def _classes_in(value: Any) -> list[type]:
    """The class of a static value and of its items, since no annotation may name them."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [type(value), *map(type, items)]
