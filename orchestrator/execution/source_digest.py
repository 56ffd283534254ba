"""A digest of an app's source, which tells whether anything has been deployed."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from ..values import syntax
from ..values.trees import digest

_INSTALLED = {"site-packages", "dist-packages"}
_OUR_PACKAGE = __name__.partition(".")[0]


def source_digest(module: str) -> str:
    """Covers a module, and each module of the app that it imports at its top level, however indirectly.

    Comments and layout do not count. Installed libraries are left out, except the module's own package.
    """
    package, digests, pending = module.partition(".")[0], dict[str, str](), [module]
    for name in pending:
        loaded = sys.modules.get(name)
        path = vars(loaded).get("__file__") if loaded else None
        if name in digests or not isinstance(path, str) or not _of_app(name, path, package):
            continue
        with suppress(OSError, SyntaxError, ValueError):  # It may be compiled code, or be in an archive.
            found = os.stat(path)
            digests[name], imports = _parse(path, vars(loaded).get("__package__"), found.st_mtime_ns)
            pending += imports
    return digest(*sorted(digests.values()))


def _of_app(name: str, path: str, package: str) -> bool:
    top = name.partition(".")[0]
    library = top in sys.stdlib_module_names or top == _OUR_PACKAGE or _INSTALLED & {*path.split(os.sep)}
    return top == package or not library


@lru_cache(maxsize=4096)
def _parse(path: str, package: str | None, _modified: int) -> tuple[str, list[str]]:
    with open(path, "rb") as file:
        tree = syntax.parse(file.read())
    return digest(ast.dump(tree)), list(_imports(tree.body, package))


def _imports(nodes: Iterable[ast.AST], package: str | None) -> Iterator[str]:
    """An import inside a function is left out, because only some processes will have made it."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (base := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Try | ast.ExceptHandler | ast.With):
            yield from _imports(ast.iter_child_nodes(node), package)
