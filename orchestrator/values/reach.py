"""Which blobs a function could reach through an argument, as far as its bytecode shows.

A stand-in cannot fool `type()`, `is` or code in C. So it may only take a place that the function never gets
to. `state.passes` and `item["kind"]` reach just that part, and `state.weights is None` reaches nothing. Any
other use of the argument, or of a part of it, reaches all that is inside.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from .blobs import names_in
from .codec import Codec
from .trees import TAG, Tree, to_bytes

_READ_ANY_VARIABLE = {"locals", "vars", "eval", "exec", "f_locals"}


class _Step(NamedTuple):
    is_attribute: bool
    name: Any


class _Use(NamedTuple):
    path: tuple[_Step, ...] = ()
    compares_with_none: bool = False


def reachable(fn: Any, arguments: Sequence[Tree], codec: Codec) -> set[str]:
    """The names of the blobs that `fn` may get to, when it is called with these trees' values."""
    first = int(type(fn) is MethodType)
    fn = fn.__func__ if first else fn
    return {
        name
        for position, tree in enumerate(arguments, first)
        for use in (_uses(fn.__code__, position) if type(fn) is FunctionType else [_Use()])
        for name in names_in(to_bytes(_part(tree, use, codec)).decode())
    }


def _part(tree: Tree, use: _Use, codec: Codec) -> Tree:
    for step in use.path:
        if not _is_stored(tree, step, codec):
            return tree
        tree = tree[step.name]
    return None if use.compares_with_none else tree


def _is_stored(tree: Tree, step: _Step, codec: Codec) -> bool:
    """Whether the step leads to an item of the tree, with no method or property on the way."""
    if type(tree) is list:
        return type(step.name) is int and -len(tree) <= step.name < len(tree)
    if type(tree) is not dict or step.name not in tree or step.name.startswith(TAG):
        return False
    if not step.is_attribute:
        return TAG not in tree
    cls = codec.class_of(tree[TAG]) if TAG in tree else None
    if cls is None or cls.__getattribute__ is not object.__getattribute__:
        return False
    member = getattr(cls, step.name, None)
    return isinstance(member, MemberDescriptorType) or not hasattr(member, "__get__")


@lru_cache(maxsize=1024)
def _uses(code: CodeType, position: int) -> set[_Use]:
    if position >= code.co_argcount or not _READ_ANY_VARIABLE.isdisjoint(code.co_names):
        return {_Use()}
    if (name := code.co_varnames[position]) in code.co_cellvars:  # An inner function has it too.
        return {_Use()}
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    return set(_uses_of(name, instructions))


def _uses_of(name: str, instructions: list[dis.Instruction]) -> Iterator[_Use]:
    for at, each in enumerate(instructions):
        if each.opcode in dis.haslocal:
            # From Python 3.13 one instruction may name two variables. The last ends on top of the stack.
            *others, last = each.argval if isinstance(each.argval, tuple) else [each.argval]
            if name in others:
                yield _Use()
            elif name == last:
                yield _use(instructions[at + 1 :]) if each.opname.startswith("LOAD_FAST") else _Use()


def _use(rest: list[dis.Instruction]) -> _Use:
    """What these instructions do with the value on top of the stack."""
    path: list[_Step] = []
    while True:
        now, then = rest[0], rest[min(1, len(rest) - 1)]
        constant = now.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        if now.opname == "LOAD_ATTR":
            path.append(_Step(True, now.argval))
            rest = rest[1:]
        elif constant and type(now.argval) in (str, int) and _subscripts(then):
            path.append(_Step(False, now.argval))
            rest = rest[2:]
        else:
            is_none = constant and now.argval is None and then.opname == "IS_OP"
            return _Use(tuple(path), is_none or now.opname.endswith(("_IF_NONE", "_IF_NOT_NONE")))


def _subscripts(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == (
        "BINARY_OP",
        "[]",
    )
