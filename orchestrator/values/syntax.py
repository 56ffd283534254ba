"""Parses Python source while other threads may be doing the same."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any

_TRIES = 20


def parse(source: str | bytes, mode: str = "exec") -> Any:
    """Like `ast.parse`, which in Python 3.11 raises `SystemError` if another thread parses meanwhile.

    A lock would not do, since libraries and the formatting of tracebacks parse too.
    """
    for _ in range(_TRIES - 1):
        with suppress(SystemError):
            return ast.parse(source, mode=mode)
    return ast.parse(source, mode=mode)
