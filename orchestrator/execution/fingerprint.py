"""A fingerprint of the code that is making a call, which tells whether a deploy has changed that call.

It covers each of the user's functions on the stack, the place in each at which the call is made, the helper
functions that they name, and the texts that they are configured with. It leaves out line numbers, file names
and addresses, so it is the same in every process of one Python version.

It must also leave out what differs between attempts, or a question that has a timestamp would be asked for
ever. So it takes no local variables, and of lists and dicts, which may be logs, only the question's wording.

Such a walk can miss a change. So the question, without its timestamps and ids, and the app's source each get
a digest too. A call whose question now reads differently takes an old answer only if nothing was deployed.
"""

from __future__ import annotations

import dis
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache, partial
from itertools import islice
from string import Template
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..errors import OrchestratorError
from ..values.codec import Codec, Tree, dumps
from ..values.trees import digest
from .source_digest import source_digest

_NODE_CALLER = f"{__package__}.invocation"
_OUR_PACKAGE = _NODE_CALLER.partition(".")[0]

_PLAIN_CODEC = Codec()

_MAX_DEPTH = 6
"""How many references are followed from a function on the stack."""
_MAX_ITEMS = 200
"""How many items of each collection are looked at."""
_MAX_TEXT = 2000
"""How many characters of each text are looked at."""

_WORD = re.compile(r"\w+(?:[-:.+]\w+)*")
_STAMP = re.compile(
    r"""\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+ | \d\d:\d\d:[\d.]+  # A time.
    | \b\d+\.\d{5,} | \b\d{10,}(?:\.\d+)?                  # A clock's reading, or a random number.
    | \b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12} | \b(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{8,}\b  # An id.
    """,
    re.VERBOSE,
)
_BLANK = re.compile(r"\{[^{}]*\}|\$\{?\w+\}?|%(?:\(\w+\))?[\d.]*[a-z]")
"""A place in a template where a value goes."""


class Fingerprint(NamedTuple):
    code: str = ""
    """Covers the outermost function on the stack, with what it names."""
    place: str = ""
    """Covers every function on the stack, and the place in each at which the call is made."""
    source: str = ""
    """Covers the module of the outermost function, and the app's modules that it imports."""
    wording: str = ""
    """Covers the question, without its timestamps and ids."""


def outline(text: str) -> str:
    """The text without its words that have a digit, which may be timestamps, ids or the names of hosts."""
    return _WORD.sub(lambda word: "0" if any(map(str.isdigit, word[0])) else word[0], text)


def fingerprint(
    question: Tree, context: object, changing: Sequence[object], sources: dict[str, str]
) -> Fingerprint:
    """The fingerprint of the current stack, up to where the node was called.

    `changing` are the objects that the node is free to change, such as its input. They are left out.
    `sources` keeps the digests of modules for later calls.
    """
    wording = "\n".join(_texts(question, -_MAX_DEPTH))
    unstamped = _STAMP.sub("", dumps(question))
    ignored = {id(each) for each in changing if not isinstance(each, str | int | float)}
    frames, concurrent = _users_frames()
    parts: list[Tree] = []
    reached: list[str] = []
    for frame in frames:
        code, local = frame.f_code, frame.f_locals
        closure = [local.get(name) for name in code.co_freevars if name not in _assigned(code)]
        # A function that closes over the context was made by this attempt, so its closure holds locals.
        held = [] if any(each is context for each in closure) else closure
        if frame is frames[-1]:
            # These include what a partial or a default supplies, and the `self` of a callable object.
            arguments = [local.get(name) for name in _unassigned_parameters(code)]
            held = [*held, *arguments]
            # Coroutines and threads that share their code differ only in their arguments.
            telling = [each for each in arguments if concurrent or type(each) in (int, float, bool)]
            parts.append([_tree_of(each) for each in telling if id(each) not in ignored])
        walk = _Walk(_package_of(frame.f_globals), wording, unstamped, ignored)
        reached = list(walk.function(code, frame.f_globals, held, 0))
        parts.append([_place(code, frame.f_lasti), *reached])
    source = ""
    if frames:
        module = str(frames[-1].f_globals.get("__name__"))
        source = sources.get(module) or sources.setdefault(module, source_digest(module))
    return Fingerprint(digest(*reached), digest(*parts), source, digest(unstamped))


def _users_frames() -> tuple[list[FrameType], bool]:
    """The frames of users' code, innermost first, and whether they are on a thread or task of their own."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != _NODE_CALLER:
        package = _package_of(frame.f_globals)
        if frame.f_globals.get("__name__") == "asyncio.events":  # Below it is whoever runs the event loop.
            return frames, True
        if package != _OUR_PACKAGE and package not in sys.stdlib_module_names:
            frames.append(frame)
        frame = frame.f_back
    return frames, frame is None


def _tree_of(value: Any) -> Tree:
    """None if the value cannot be stored."""
    with suppress(OrchestratorError):
        return _PLAIN_CODEC.encode_input(value)
    return None


class _Walk:
    """Lists the code and the texts that can be reached from one function, inside that function's package."""

    def __init__(self, package: str, wording: str, unstamped: str, ignored: set[int]) -> None:
        self._package, self._wording, self._ignored = package, wording, ignored
        self._words = set(_WORD.findall(unstamped))
        self._seen: set[CodeType] = set()

    def function(self, code: CodeType, scope: dict[str, Any], held: list[Any], depth: int) -> Iterator[str]:
        names = _names(code)
        if code not in self._seen:
            self._seen.add(code)
            yield _code_digest(code)
            assigned = _assigned(code)
            held = [*held, *(scope[name] for name in names if name in scope and name not in assigned)]
        for value in held:
            yield from self._value(value, names, depth + 1)

    def _value(self, value: Any, names: tuple[str, ...], depth: int) -> Iterator[str]:
        """`names` are those that the function uses, and so the attributes that it can read."""
        kind = type(value)
        inner: list[Any] = []
        if depth > _MAX_DEPTH or id(value) in self._ignored:
            return
        if kind is str:
            yield outline(value[:_MAX_TEXT])
            yield from (word for word in _WORD.findall(value[:_MAX_TEXT]) if word in self._words)
        elif kind in (int, float):
            # An object's number may be a counter. One that the function names itself is taken for a constant.
            yield from self._words & {repr(value)} if depth == 1 and abs(value) < 1e18 else ()
        elif kind is Template:
            inner = [value.template]
        elif isinstance(value, type) and issubclass(value, Enum):
            inner = [member.value for member in islice(value, _MAX_ITEMS)]
        elif kind in (list, dict, set, frozenset):
            yield from sorted({text for text in _texts(value, depth) if self._is_wording(text)})
        elif kind is tuple:
            inner = list(value[:_MAX_ITEMS])
        elif kind is partial:
            inner = [value.func, *value.args, *value.keywords.values()]
        elif kind in (MethodType, staticmethod, classmethod):
            inner = [value.__func__]
        elif kind is FunctionType:
            if _package_of(value.__globals__) == self._package:
                defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
                yield from self.function(value.__code__, value.__globals__, defaults, depth)
            inner = [value.__dict__.get("__wrapped__")]
        else:
            spaces = self._namespaces(value)
            inner = [space[name] for name in names for space in spaces if name in space]
        for each in inner:
            yield from self._value(each, names, depth + 1)

    def _is_wording(self, text: str) -> bool:
        """Whether the question has this text or template. One with digits may be a noted timestamp."""
        parts = _BLANK.split(text[:_MAX_TEXT])
        return all(part in self._wording and not any(map(str.isdigit, part)) for part in parts)

    def _namespaces(self, value: Any) -> list[Any]:
        """Where a module, a class or an object of this package keeps its attributes."""
        if isinstance(value, ModuleType):
            return [vars(value)] if _package_of(vars(value)) == self._package else []
        classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
        own: list[Any] = [
            vars(cls) for cls in classes if str(cls.__module__).partition(".")[0] == self._package
        ]
        if isinstance(value, type) and issubclass(value, BaseModel) and own:
            own.append({name: field.default for name, field in value.model_fields.items()})
        return [getattr(value, "__dict__", {}), *own] if own else []


def _texts(value: Any, depth: int) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif isinstance(value, BaseModel | Enum | Template) or is_dataclass(type(value)):
        yield from _texts(getattr(value, "__dict__", None), depth - 1)
    elif type(value) in (list, tuple, dict, set, frozenset) and depth <= _MAX_DEPTH:
        for item in list(islice(value.values() if type(value) is dict else value, _MAX_ITEMS)):
            yield from _texts(item, depth + 2)


def _package_of(scope: dict[str, Any]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


@lru_cache(maxsize=1024)
def _code_digest(code: CodeType) -> str:
    names = (code.co_names, code.co_varnames, code.co_freevars)
    return digest(code.co_code.hex(), repr(names), *map(_constant, code.co_consts))


def _constant(value: Any) -> Tree:
    if isinstance(value, CodeType):
        return _code_digest(value)
    if isinstance(value, frozenset):  # Its order differs between processes.
        return sorted(map(repr, value))
    return hex(value) if type(value) is int else repr(value)


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code uses, with those of the functions that it defines."""
    nested = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return tuple(dict.fromkeys([*code.co_names, *nested]))


@lru_cache(maxsize=1024)
def _place(code: CodeType, offset: int) -> int:
    """The first instruction of the expression at `offset`. The offset itself moves as Python optimizes."""
    positions = list(code.co_positions())
    return positions.index(positions[offset // 2])


@lru_cache(maxsize=1024)
def _assigned(code: CodeType) -> set[str]:
    """The variables, local or not, to which the code assigns."""
    return {
        name
        for each in dis.get_instructions(code)
        if "STORE_FAST" in each.opname or each.opname in ("STORE_DEREF", "STORE_GLOBAL")
        for name in (each.argval if isinstance(each.argval, tuple) else [each.argval])
    }


@lru_cache(maxsize=1024)
def _unassigned_parameters(code: CodeType) -> list[str]:
    """The parameters that keep the value with which the function was called."""
    named, *starred = inspect.getargs(code)
    return [name for name in (*named, *starred) if name and name not in _assigned(code)]
