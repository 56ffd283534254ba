"""LangGraph's serializer, held to an allowlist, so that stored data never imports or calls what it names.

Besides LangGraph's own safe types, only data classes that this process has already loaded are rebuilt.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from orchestrator import IncompatibleGraph

_USUAL_KIND = "msgpack"

_blocked: ContextVar[list[SerdeEvent] | None] = ContextVar("blocked", default=None)
_writer = JsonPlusSerializer(allowed_msgpack_modules=None)


def dumps(value: Any) -> bytes:
    kind, data = _writer.dumps_typed(value)
    return b"%b:%b" % (b"" if kind == _USUAL_KIND else kind.encode(), data)


def loads(stored: bytes, *, lenient: bool = False) -> Any:
    """An instance of a class that is not allowed raises `IncompatibleGraph`, unless `lenient`."""
    value, blocked = _read(stored)
    if blocked and not lenient:
        _reader.cache_clear()  # The class may have been loaded since the list was made.
        value, blocked = _read(stored)
        if blocked:
            name = f"{blocked[0]['module']}.{blocked[0]['name']}"
            raise IncompatibleGraph(
                f"A checkpoint holds a {name!r:.200}, which is not a data class that this worker has loaded. "
                "Import its module at the top of your app."
            )
    return value


def _read(stored: bytes) -> tuple[Any, list[SerdeEvent]]:
    kind, _, data = stored.partition(b":")
    blocked: list[SerdeEvent] = []
    token = _blocked.set(blocked)
    try:
        return _reader().loads_typed((kind.decode() or _USUAL_KIND, data)), blocked
    finally:
        _blocked.reset(token)


def _note(event: SerdeEvent) -> None:
    """LangGraph puts plain data in place of a blocked instance, and tells only its listeners."""
    if event["kind"].endswith("blocked") and (blocked := _blocked.get()) is not None:
        blocked.append(event)


register_serde_event_listener(_note)


@cache
def _reader() -> JsonPlusSerializer:
    allowed = {(cls.__module__, cls.__name__) for cls in _classes() if _holds_data(cls)}
    return JsonPlusSerializer(allowed_msgpack_modules=allowed)


def _classes() -> Iterator[type]:
    seen: set[int] = set()
    pending: list[type] = [object]
    for cls in pending:
        yield cls
        subclasses: list[type] = type.__subclasses__(cls)
        pending += (fresh := [each for each in subclasses if id(each) not in seen])
        seen.update(map(id, fresh))


def _holds_data(cls: type) -> bool:
    """Whether it is a pydantic model, a secret, a dataclass, a NamedTuple or an enum, and no runnable."""
    bases = cls.__mro__
    packages = {(str(base.__module__).partition(".")[0], base.__name__) for base in bases}
    if Runnable in bases or str(cls.__module__) not in sys.modules:
        return False
    is_named_tuple = tuple in bases and any("_fields" in vars(base) for base in bases)
    of_pydantic = not packages.isdisjoint(
        ("pydantic", name) for name in ("BaseModel", "Secret", "SecretStr", "SecretBytes")
    )
    return of_pydantic or is_named_tuple or Enum in bases or is_dataclass(cls)
