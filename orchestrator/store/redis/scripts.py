"""The Lua scripts, each joined to the parts of lua/lib that its header names under `Uses`."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple, get_args

from ...protocol.format import FORMAT, OLDEST_FORMAT
from ...protocol.records import TAKEOVER_SEQ, THREAD_VALUE, MessageKind
from .keys import KINDS
from .pages import PAGE, PAGE_BYTES

_CONSTANTS = {
    "FORMAT": FORMAT,
    "OLDEST_FORMAT": OLDEST_FORMAT,
    "THREAD_VALUE": THREAD_VALUE,
    "TAKEOVER_SEQ": TAKEOVER_SEQ,
    "PAGE": PAGE,
    "PAGE_BYTES": PAGE_BYTES,
    "RUN_KINDS": " ".join(KINDS["run",]),
    "MESSAGE_KINDS": " ".join(get_args(MessageKind)),
}


class LuaScript(NamedTuple):
    sha: str
    source: str


@cache
def script(name: str) -> LuaScript:
    parts: dict[str, str] = {}

    def add(path: str) -> None:
        if path not in parts:
            text = files(__package__).joinpath(f"lua/{path}.lua").read_text("utf-8")
            for library in " ".join(re.findall(r"(?m)^-- Uses: (.*)", text)).split():
                add(f"lib/{library}")
            parts[path] = text

    add("lib/base")
    add(name)
    constants = [f"local {constant} = {value!r}" for constant, value in _CONSTANTS.items()]
    return lua_script("\n".join([*constants, *parts.values()]))


@cache
def standalone_script(name: str) -> LuaScript:
    """A script that needs nothing from lua/lib, and takes none of the common arguments."""
    return lua_script(files(__package__).joinpath(f"lua/{name}.lua").read_text("utf-8"))


def lua_script(source: str) -> LuaScript:
    return LuaScript(hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source)
