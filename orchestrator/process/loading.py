"""Finds the graphs in a user's module."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..adapters import PROJECT
from ..error_text import message_of
from ..errors import GraphError, OrchestratorError
from ..graph.compiled import CompiledGraph
from ..graph.missing_part import MissingPart, allowing_missing_parts, missing_parts_in
from ..graph.plan import DEFAULT_QUEUE, Plan
from ..logs import log
from ..protocol.schedules import Schedule
from . import webhooks
from .foreign_graphs import foreign_graphs
from .settings import Settings


class App(NamedTuple):
    """A user's module, as a coordinator or a worker serves it."""

    plans: dict[str, Plan]
    """The graphs that can run."""
    waiting: dict[str, Plan]
    """The graphs that have a missing part."""
    missing_parts: list[MissingPart]
    schedules: list[Schedule]


def load_app(settings: Settings, *, runs_nodes: bool = True) -> App:
    """A graph with a part that cannot be built yet is set aside and logged.

    Only a process that `runs_nodes` needs the secret of webhooks.
    """
    app, prefixes = settings.app, settings.allowed_webhooks
    keys = webhooks.signing_keys(settings.webhook_secret) if prefixes and runs_nodes else []
    with allowing_missing_parts() as missing_parts:
        try:
            plans = load_plans(app)
        except OrchestratorError as error:
            if not missing_parts:
                raise
            raise OrchestratorError(f"{error} Perhaps this is why: {missing_parts[0].reason}") from error
    waiting = {name: plan for name, plan in plans.items() if missing_parts and missing_parts_in(plan)}
    for part in missing_parts:
        graphs = [name for name, plan in waiting.items() if part in missing_parts_in(plan)]
        log.warning("graphs wait for a missing part", graphs=graphs, reason=part.reason)
    ready = {name: plan for name, plan in plans.items() if name not in waiting}
    schedules = [value for _, value in _top_level(app or "") if type(value) is Schedule]
    return App(ready | webhooks.delivery_plans(prefixes, keys), waiting, missing_parts, schedules)


def _top_level(app: str) -> Iterator[tuple[str, Any]]:
    """The module's variables, and the graphs that its schedules name."""
    for variable, value in list(vars(_import(app)).items()):
        yield variable, value
        if type(value) is Schedule:
            yield from ((f"{variable}.graph", value.graph), (f"{variable}.then", value.then))


def load_graphs(app: str | None) -> dict[str, CompiledGraph[Any, Any]]:
    """Every named graph and agent at the top level of `app`: a file, or a dotted name found from here."""
    if not app:
        raise OrchestratorError("Name the module that has your graphs, with -A or ORCHESTRATOR_APP.")
    graphs: dict[str, CompiledGraph[Any, Any]] = {}
    holders: dict[str, tuple[str, object]] = {}
    for variable, value in _top_level(app):
        # Asking the type leaves lazy proxies, such as a web framework's `request`, untouched.
        graph = value.as_node() if hasattr(type(value), "as_node") else value
        if not issubclass(type(graph), CompiledGraph) or graph.name is None:
            continue
        first, holder = holders.setdefault(graph.name, (variable, value))
        if graphs.setdefault(graph.name, graph).plan is not graph.plan and holder is not value:
            raise OrchestratorError(
                f"{first} and {variable} in {app} are both named {graph.name!r}. Rename one of them."
            )
    graphs |= foreign_graphs(app, dict(_top_level(app)), graphs)
    if not graphs:
        raise OrchestratorError(
            f"{app} has no named graph at its top level. Add one: words = graph.compile(name='words')."
        )
    return graphs


def load_plans(app: str | None) -> dict[str, Plan]:
    return {name: graph.plan for name, graph in load_graphs(app).items()}


def queues_of(plans: Iterable[Plan]) -> list[str]:
    """The default queue and every other that the plans name."""
    return sorted({DEFAULT_QUEUE} | {node.queue for plan in plans for _, node in plan.walk() if node.queue})


def _import(app: str) -> ModuleType:
    try:
        if app.endswith(".json"):
            return _import_project(Path(app))
        return _import_file(Path(app)) if app.endswith(".py") or "/" in app else _import_name(app)
    except _NotLoaded as problem:
        raise OrchestratorError(str(problem)) from None
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise OrchestratorError(
            f"Importing {app} raised {type(error).__name__}: {message_of(error)}{where}"
        ) from error


class _NotLoaded(Exception):
    """The module could not be found, so none of its code ran."""


def _import_project(file: Path) -> ModuleType:
    """A stand-in for a module, whose variables are the graphs of a `langgraph.json`."""
    module = ModuleType(file.name)
    try:
        graphs = PROJECT.load().load_project(file.resolve())
    except GraphError as error:
        raise _NotLoaded(f"{file} cannot be served. {error}") from error
    vars(module).update({f"graphs.{name}": graph for name, graph in graphs.items()})
    return module


def _import_name(name: str) -> ModuleType:
    _search_first(Path.cwd())
    missing = _NotLoaded(f"There is no module {name!r} in {Path.cwd()}. Give a dotted name or a .py file.")
    if ":" in name or not all(name.split(".")):
        raise missing
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise


def _import_file(given: Path) -> ModuleType:
    """Import under the name that the project's own code uses, so that the file's classes exist once."""
    path = given.absolute() / "__init__.py" if given.is_dir() else given.absolute()
    if not path.is_file() or path.suffix != ".py":
        raise _NotLoaded(f"There is no Python file {str(given)!r}. Give a dotted name or a .py file.")
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    _search_first(Path.cwd())
    _search_first(root)
    name = ".".join(parts)
    spec = None if "." in path.stem else importlib.util.find_spec(name)
    if spec is None or spec.origin is None or Path(spec.origin).resolve() != path.resolve():
        raise _NotLoaded(
            f"Python cannot import {given} as {name!r}: the name is taken or has a dot. Rename it."
        )
    return importlib.import_module(name)


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
