"""Helps objects through `os.fork`, whose child has their memory and their locks but none of their threads."""

from __future__ import annotations

import os
import threading
import weakref
from functools import partial


class ForkAware:
    """A base class whose instances are told of every fork, once they have called `_watch_forks`."""

    def _watch_forks(self) -> None:
        _watching[id(self)] = weakref.ref(self, partial(_watching.pop, id(self)))

    def _before_fork(self) -> None:
        """Called on the thread that is about to fork."""

    def _after_fork_in_parent(self) -> None:
        """Undo `_before_fork`."""

    def _after_fork_in_child(self) -> None:
        """Called while the child has only one thread. Any lock may be held by a thread that is gone."""


# A dict can be copied while other threads add to it, which a `WeakSet` cannot.
_watching: dict[int, weakref.ref[ForkAware]] = {}
_prepared: dict[int, list[ForkAware]] = {}
"""By forking thread, the objects whose `_before_fork` was called."""


def _alive() -> list[ForkAware]:
    return [each for reference in _watching.copy().values() if (each := reference()) is not None]


def _before() -> None:
    prepared = _prepared[threading.get_ident()] = []
    for each in _alive():
        each._before_fork()
        prepared.append(each)


def _in_parent() -> None:
    for each in _prepared.pop(threading.get_ident(), ()):
        each._after_fork_in_parent()


def _in_child() -> None:
    _prepared.clear()
    for each in _alive():
        each._after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
