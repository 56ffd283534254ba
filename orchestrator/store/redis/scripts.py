"""The Lua scripts, each joined to what it needs of the parts of lua/lib that its header names under `Uses`.

Redis keeps nothing from one call of a script to the next, so each call builds every function that it passes.
That took a quarter of Redis's time. So a definition from lua/lib is put just before the first paragraph of
the script that needs it, and a script that returns early never builds the rest.
"""

from __future__ import annotations

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple, get_args

from ...protocol.format import FORMAT, OLDEST_FORMAT
from ...protocol.records import MAX_TOTALS, QUIET_LEASES, TAKEOVER_SEQ, THREAD_VALUE, MessageKind
from ...protocol.usage import MODEL_COUNTER
from ..fair_line import OVERDUE_TURN
from .keys import KINDS
from .pages import PAGE, PAGE_BYTES

_CONSTANTS = {
    "FORMAT": FORMAT,
    "OLDEST_FORMAT": OLDEST_FORMAT,
    "THREAD_VALUE": THREAD_VALUE,
    "TAKEOVER_SEQ": TAKEOVER_SEQ,
    "QUIET_LEASES": QUIET_LEASES,
    "MAX_TOTALS": MAX_TOTALS,
    "MODEL_COUNTER": MODEL_COUNTER,
    "OVERDUE_TURN": OVERDUE_TURN,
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
    constants = [f"local {constant} = {value!r}\n" for constant, value in _CONSTANTS.items()]
    libraries = "".join(_code(f"lib/{library}") for library in _libraries(name))
    unplaced = constants + re.findall(r"(?ms)^local .*?(?=^local |\Z)", libraries)
    body = _code(name)
    assert not _declared(body) & _declared("".join(unplaced)), f"{name}.lua hides a name from lua/lib"

    def definitions_for(code: str) -> str:
        wanted, placed = _used(code), []
        for definition in unplaced[::-1]:  # A definition can use only those before it.
            if wanted & _declared(definition):
                wanted |= _used(definition)
                unplaced.remove(definition)
                placed.append(definition)
        return "".join(placed[::-1])

    start = definitions_for("save_runs")
    code = "".join(
        f"{definitions_for(paragraph)}{paragraph}\n" for paragraph in re.split(r"\n\n(?=\S)", body)
    )
    return lua_script(f"{start}local reply = (function()\n{code}end)()\nsave_runs()\nreturn reply")


def _libraries(path: str) -> list[str]:
    """All that a file needs, each after those that it needs itself."""
    found = ["base"]
    for library in " ".join(re.findall(r"(?m)^-- Uses: (.*)", _text(path))).split():
        found += [*_libraries(f"lib/{library}"), library]
    return list(dict.fromkeys(found))


@cache
def _text(path: str) -> str:
    return files(__package__).joinpath(f"lua/{path}.lua").read_text("utf-8")


def _code(path: str) -> str:
    return re.sub(r"(?m)^ *--.*\n| -- .*", "", _text(path))


@cache
def _declared(code: str) -> frozenset[str]:
    """The names that the code declares at its top level."""
    lists = re.findall(r"(?m)^local (?:function )?(\w+(?:, \w+)*)", code)
    return frozenset(name for names in lists for name in names.split(", "))


def _used(code: str) -> set[str]:
    """Every word that may be a variable."""
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"'[^'\n]*'|\.\.", " ", code)))


@cache
def standalone_script(name: str) -> LuaScript:
    """A script that needs nothing from lua/lib, and takes none of the common arguments."""
    return lua_script(_text(name))


def lua_script(source: str) -> LuaScript:
    return LuaScript(hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source)
