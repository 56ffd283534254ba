"""Keeps what one piece of users' code leaves on a thread from the next piece that runs there."""

from __future__ import annotations

import contextvars
import decimal
from collections.abc import Callable
from typing import TypeVar

from . import django_orm

T = TypeVar("T")


def copy_context(context: contextvars.Context | None = None) -> contextvars.Context:
    """A copy of `context`, or of the current context, that shares no decimal settings with it."""
    copy = contextvars.copy_context() if context is None else context.copy()
    copy.run(_copy_decimal_settings)
    return copy


def isolated(call: Callable[[], T], context: contextvars.Context | None = None) -> T:
    """Return `call()`, run in a copy of `context` or of the current context.

    Django's database connections on this thread are closed afterwards, so the thread must not be a caller's.
    """
    try:
        return copy_context(context).run(call)
    finally:
        django_orm.close_connections()


def _copy_decimal_settings() -> None:
    # `getcontext().prec = 3` changes an object in place, which a plain copy of a context would share.
    decimal.setcontext(decimal.getcontext().copy())
