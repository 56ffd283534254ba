"""Joining the chunks of a stream into one value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from ..errors import ConcatError
from . import arrays
from .hints import is_struct, name_of
from .rules import Combiners
from .structs import layout_of
from .text import brief_str
from .trees import spell

_JOINERS = Combiners("register_concat")
_LAST_WINS = (bool, int, float, Decimal, date, time, timedelta)


def register_concat(type: Any, fn: Callable[[list[Any]], Any]) -> None:
    """Say how the chunks of a stream are joined for a node that takes a whole value.

    `type` is the chunks' class, which covers its subclasses, or `list[Class]`. `fn` gets a list of two or
    more chunks, in order, and returns the whole value. Every process must make the same call, so make it when
    the module is imported.
    """
    _JOINERS.register(type, fn)


def concat(chunks: Sequence[Any]) -> Any:
    """The value that the chunks add up to. They are left unchanged. Raises `ConcatError`."""
    if not chunks:
        raise ConcatError("The stream ended without a chunk, so it has no value. Yield at least one.")
    return _concat(list(chunks), ())


def _concat(chunks: list[Any], path: tuple[Any, ...]) -> Any:
    if len(chunks) == 1:
        return chunks[0]
    present = [chunk for chunk in chunks if chunk is not None]
    if not present:
        return None
    kinds = list(dict.fromkeys(map(type, chunks)))
    where = f" at {spell(path)}" if path else ""
    if join := _JOINERS.for_values(chunks):
        try:
            return join(chunks)
        except ConcatError:
            raise
        except Exception as error:
            raise ConcatError(
                f"The concat function for {name_of(kinds[0])} raised {type(error).__name__}{where}: "
                f"{brief_str(error)}"
            ) from error
    if len(present) == 1 and not path:
        return present[0]
    if all(kind in (int, float) or arrays.is_number(kind) for kind in kinds):
        return chunks[-1]
    if len(kinds) > 1:
        raise ConcatError(
            f"Chunks of different types cannot be joined{where}: {' and '.join(map(name_of, kinds))}. "
            "Yield one type throughout."
        )
    kind = kinds[0]
    if kind is str or kind is bytes:
        return kind().join(chunks)
    if issubclass(kind, _LAST_WINS) or arrays.is_time(kind):
        return chunks[-1]
    if kind is dict:
        by_key: dict[Any, list[Any]] = {}
        for chunk in chunks:
            for key, item in chunk.items():
                by_key.setdefault(key, []).append(item)
        return {key: _concat(items, (*path, key)) for key, items in by_key.items()}
    filled = [chunk for chunk in chunks if not _is_blank(chunk)]
    if len(filled) > 1:
        raise ConcatError(
            f"{len(filled)} chunks of type {name_of(kind)} cannot be joined{where}. "
            f"Call register_concat({name_of(kind)}, fn), or have the next node take the stream."
        )
    return (filled or chunks)[0]


def _is_blank(chunk: Any) -> bool:
    """Whether the chunk is a struct in which no field holds anything."""
    cls: Any = type(chunk)
    if not is_struct(cls):
        return False
    layout = layout_of(cls)
    fields = (getattr(chunk, name, None) for name in layout.names)
    return not layout.extras(chunk) and all(
        field is None
        or (isinstance(field, str | bytes | int | float | list | dict) and not field)
        or _is_blank(field)
        for field in fields
    )
