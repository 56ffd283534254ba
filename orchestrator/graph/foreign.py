"""LangChain runnables as nodes. They are recognised by class name, so LangChain is not imported.

Their methods are named as our call forms are, but their chunks do not always add up to their result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..adapters import ClassName, class_names
from .plan import Form

_RUNNABLE = ("langchain_core", "Runnable")
_GRAPH = ("langgraph", "PregelProtocol")
_CUMULATIVE_PARSER = ("langchain_core", "BaseCumulativeTransformOutputParser")
_GATHERING = ("Runnable.transform", "RunnableLambda.transform")


def unsafe_forms(node: Any) -> tuple[Form, ...]:
    """The methods of `node` that would give a wrong value as call forms."""
    parts = list(_runnables(node, set())) if _is_a(node, _RUNNABLE) else []
    # A graph streams updates, and a parser such as JsonOutputParser repeats all it has so far in each chunk.
    if any(_is_a(part, _GRAPH) or _is_a(part, _CUMULATIVE_PARSER) for part in parts):
        return ("stream", "transform")
    # These gather their input with `+`, and keep only the last of chunks that have no `+`, such as dicts.
    if any(type(part).transform.__qualname__ in _GATHERING for part in parts):
        return ("transform",)
    return ()


def _is_a(value: Any, name: ClassName) -> bool:
    return name in class_names(value)


def _runnables(value: Any, seen: set[int]) -> Iterator[Any]:
    """The runnables in `value` at any depth: the steps of a sequence, what a retry wraps, and so on."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if _is_a(value, _RUNNABLE):
        yield value
        value = getattr(value, "__dict__", {})
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _runnables(item, seen)
