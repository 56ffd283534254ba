"""Sees through decorators, partials, bound methods and callable objects to the functions behind them."""

from __future__ import annotations

import functools
import inspect
from typing import Any

_MAX_DEPTH = 100
"""A proxy may claim to wrap something at every level."""


def unwrapped(fn: Any) -> list[Any]:
    """`fn` and everything that calling it leads to, outermost first.

    A decorator is seen through if it used `functools.wraps`.
    """
    found: list[Any] = []
    while fn is not None and len(found) < _MAX_DEPTH:
        found.append(fn)
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif isinstance(fn, type):
            break
        elif (wrapped := getattr(fn, "__wrapped__", None)) is not None:
            found += filter(None, [_call_method(fn)])
            fn = wrapped
        else:
            fn = _call_method(fn)
    return found


def layers_of(fn: Any) -> list[Any]:
    """The functions whose code runs when `fn` is called, outermost first. A class or a builtin is its own."""
    return [
        each
        for each in unwrapped(fn)
        if not (isinstance(each, functools.partial) or inspect.ismethod(each) or _call_method(each))
    ]


def name_of(fn: Any) -> str:
    """A function's name for messages, or the class name of a callable object."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__))


def is_generator(fn: Any) -> bool:
    """Whether `fn` itself is a generator function, sync or async."""
    return inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn)


def is_async(fn: Any) -> bool:
    """Whether the first code that runs when `fn` is called is async."""
    return _is_async(fn) or _is_async(layers_of(fn)[0])


def wraps_async(fn: Any) -> bool:
    """Whether `fn` is async, or is a plain decorator around an async function."""
    return any(map(_is_async, unwrapped(fn)))


def _is_async(fn: Any) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn)


def _call_method(fn: Any) -> Any:
    """The `__call__` of a callable object, if it is written in Python."""
    method = inspect.getattr_static(type(fn), "__call__", None)
    return method if inspect.isfunction(method) and not isinstance(fn, type) else None
