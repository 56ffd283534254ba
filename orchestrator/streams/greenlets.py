"""Starts threads, also under gevent, where they are greenlets. gevent is never imported here."""

from __future__ import annotations

import asyncio
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

_hubs: weakref.WeakSet[Any] = weakref.WeakSet()
"""The gevent hubs that are already traced. Each real thread has its own."""


def start_thread(target: Callable[[], object], name: str) -> None:
    """Call `target` on a new daemon thread."""
    _separate_event_loops()
    threading.Thread(target=target, name=name, daemon=True).start()


def _separate_event_loops() -> None:
    """If gevent has patched threads, make each greenlet see only the event loop that it runs itself.

    asyncio records the running loop for the whole real thread. Once any greenlet ran a loop, all the others
    would seem to be async code: `asyncio.run` and Django's ORM would refuse to work in them.
    """
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("threading"):
        return
    hub = sys.modules["gevent"].get_hub()
    if hub in _hubs:
        return
    _hubs.add(hub)
    loops: weakref.WeakKeyDictionary[Any, asyncio.AbstractEventLoop] = weakref.WeakKeyDictionary()

    # gevent always switches by way of its hub. Other switches, such as SQLAlchemy's, stay within one task.
    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if target is hub and (loop := asyncio._get_running_loop()):
            loops[origin] = loop
            asyncio._set_running_loop(None)
        elif origin is hub and target in loops:
            asyncio._set_running_loop(loops.pop(target))
        if previous:
            previous(event, greenlets)

    previous = sys.modules["greenlet"].settrace(on_switch)
