"""The Lua scripts, each joined to the parts of lua/lib that its header names under `Uses`."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from ...protocol.format import FORMAT
from ...protocol.records import THREAD_VALUE
from .keys import KINDS

_CONSTANTS = (
    f"local FORMAT, THREAD_VALUE, RUN_KINDS = {FORMAT}, '{THREAD_VALUE}', '{' '.join(KINDS['run',])}'"
)


class Script(NamedTuple):
    sha: str
    source: str


@cache
def script(name: str) -> Script:
    parts: dict[str, str] = {}

    def add(path: str) -> None:
        if path not in parts:
            text = files(__package__).joinpath(f"lua/{path}.lua").read_text("utf-8")
            for library in " ".join(re.findall(r"(?m)^-- Uses: (.*)", text)).split():
                add(f"lib/{library}")
            parts[path] = text

    add("lib/base")
    add(name)
    source = "\n".join([_CONSTANTS, *parts.values()])
    return Script(hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source)
