"""Loads the graphs that a `langgraph.json` names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from dotenv import load_dotenv
from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator import CompiledGraph, GraphError
from orchestrator.logs import log

from . import sources
from .node import GraphNode, wrapped

_ABOUT_IMAGES = (
    *("$schema", "python_version", "node_version", "api_version", "base_image", "image_distro", "source"),
    *("dockerfile_lines", "pip_config_file", "pip_installer", "keep_pkg_tools"),
)
_GUARDS = {
    "auth": "Callers are known by API keys, or by the `auth` function of create_app.",
    "encryption": "Encrypt Redis's disk and its connections instead.",
}
"""To serve a project without one of these would leave it less protected than its owner believes."""


class _Entry(BaseModel):
    path: str


class _Store(BaseModel):
    model_config = ConfigDict(extra="forbid")
    ttl: dict[str, Any] | None = None
    index: dict[str, Any] | None = None


class _Project(BaseModel):
    model_config = ConfigDict(extra="allow")
    graphs: dict[str, str | _Entry]
    dependencies: list[str] = []
    env: str | dict[str, str] | None = None
    store: _Store | None = None


@cache
def load_project(file: Path) -> dict[str, CompiledGraph[Any, Any]]:
    """Its variables are set first, unless the environment has them already. Nothing is installed."""
    project, folder = _read(file), file.parent
    if isinstance(project.env, str) and not load_dotenv(folder / project.env, encoding="utf-8-sig"):
        log.warning("the env file of langgraph.json is missing or empty", file=project.env)
    for name, value in project.env.items() if isinstance(project.env, dict) else ():
        os.environ.setdefault(name, value)
    roots = _roots(folder, project.dependencies)
    sys.path[:0] = [str(root) for root in roots if str(root) not in sys.path]

    ttl: Any = project.store and project.store.ttl
    index: Any = project.store and project.store.index
    if index and ".py:" in str(index.get("embed")):
        index = index | {"embed": _find(index["embed"], folder, roots)}
    graphs = {}
    for name, entry in project.graphs.items():
        source = _find(entry if isinstance(entry, str) else entry.path, folder, roots)
        try:
            graphs[name] = wrapped(GraphNode(sources.checked(source), True, ttl, index)).compile(name)
        except GraphError as error:
            raise GraphError(f"The graph {name!r} cannot be served: {error}") from error
    return graphs


def _read(file: Path) -> _Project:
    try:
        project = _Project.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        first = error.errors()[0]
        raise GraphError(f"{'.'.join(map(str, first['loc'])) or 'The file'}: {first['msg']}.") from None
    except (OSError, UnicodeError) as error:
        raise GraphError(f"The file cannot be read: {error}") from None
    others = [key for key, value in (project.model_extra or {}).items() if value and key not in _ABOUT_IMAGES]
    if guard := next((key for key in others if key in _GUARDS), None):
        raise GraphError(f"Its key {guard!r} is not supported, so remove it. {_GUARDS[guard]}")
    if others:
        log.warning("keys of langgraph.json have no effect", keys=others)
    return project


def _roots(folder: Path, dependencies: list[str]) -> list[Path]:
    """The folders from which the project's code imports, as if its local packages were installed."""
    local = [(folder / each).resolve() for each in dependencies if each.startswith(".")]
    roots = [path.parent if (path / "__init__.py").is_file() else path for path in local]
    found = [path for root in (*roots, folder) for path in (root / "src", root) if path.is_dir()]
    return list(
        dict.fromkeys(path for path in found if path.name != "src" or not (path / "__init__.py").exists())
    )


def _find(reference: str, folder: Path, roots: list[Path]) -> Any:
    """`reference` is a file or a dotted name, a colon and a variable."""
    where, _, variable = reference.rpartition(":")
    if not where or where.endswith((".js", ".ts", ".mjs", ".mts")):
        raise GraphError(f"{reference!r} must name Python code, as in './agent.py:graph'.")
    is_file = where.endswith(".py") or "/" in where
    module = _import_file((folder / where).resolve(), roots) if is_file else importlib.import_module(where)
    if not hasattr(module, variable):
        raise GraphError(f"{where} has no variable {variable!r}.")
    return getattr(module, variable)


def _import_file(file: Path, roots: list[Path]) -> ModuleType:
    """Import under the name that the project's own code uses, so that the file's classes exist once."""
    if not file.is_file():
        raise GraphError(f"There is no file {str(file)!r}.")
    target = file.parent if file.name == "__init__.py" else file.with_suffix("")
    for root in sorted(roots, key=lambda root: -len(root.parts)):
        if target.is_relative_to(root) and target != root:
            name = ".".join(target.relative_to(root).parts)
            top = importlib.util.find_spec(name.partition(".")[0])
            places = [*(top.submodule_search_locations or [top.origin or ""])] if top else []
            if any(file.is_relative_to(Path(place).resolve()) for place in places if place):
                return importlib.import_module(name)
    raise GraphError(
        f"Python cannot import {file}: its name is taken, or no entry of `dependencies` holds it."
    )
