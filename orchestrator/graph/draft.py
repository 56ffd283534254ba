"""What a builder has been told, unchecked, and the findings of one compile."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from ..errors import GraphError
from ..values.namespaces import Names, frames
from ..values.serializers import Declared
from .plan import END, START, StateUse
from .policies import Cache, Limit, Retry
from .signatures import Role, Signature, check_handler, read_call


class PolicyOptions(TypedDict, total=False):
    """The options of `add_node` that say how a node's tasks are run."""

    queue: str | None
    retry: Retry | None
    timeout: float | None
    limits: Sequence[Limit]


class NodeOptions(PolicyOptions, total=False):
    """All options of `add_node`."""

    input_key: str | None
    output_key: str | None
    before: Callable[..., Any] | None
    after: Callable[..., Any] | None
    handlers: Sequence[Any]
    cache: Cache | None


@dataclass(frozen=True)
class NodeDraft:
    """One call of `add_node`. `names` are the caller's local names."""

    key: str
    node: Any
    options: Mapping[str, Any]
    names: Names


@dataclass(frozen=True)
class EdgeDraft:
    """One call of `add_edge`."""

    source: str
    target: str
    control: bool = True
    data: bool = True
    fields: Any = None
    names: Names = field(default_factory=dict)


@dataclass(frozen=True)
class BranchDraft:
    """One call of `add_branch`. Without `targets`, the condition may choose any node."""

    source: str
    condition: Any
    targets: Mapping[str, str] | None
    names: Names
    data: bool = True


@dataclass(frozen=True)
class ParallelDraft:
    """One call of `add_parallel`."""

    source: str
    targets: tuple[str, ...]
    then: str
    merge: Any
    names: Names


@dataclass(frozen=True)
class StaticDraft:
    """One call of `set_static`."""

    target: str
    path: Any
    value: Any


@dataclass
class Draft:
    """Everything that a builder has been told."""

    input_type: Any
    output_type: Any
    state_type: Any = None
    on_state: bool = False
    mapped: bool = False
    """A Workflow: inputs are put together from fields, never merged."""
    nodes: list[NodeDraft] = field(default_factory=list)
    edges: list[EdgeDraft] = field(default_factory=list)
    branches: list[BranchDraft] = field(default_factory=list)
    parallels: list[ParallelDraft] = field(default_factory=list)
    statics: list[StaticDraft] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def copy(self) -> Draft:
        """A draft with its own lists, which one compile is free to change."""
        lists: dict[str, Any] = {name: list(each) for name, each in vars(self).items() if type(each) is list}
        return replace(self, **lists)


@dataclass
class Findings:
    """The mistakes, annotations and uses of the state that one compile has come across."""

    problems: list[str] = field(default_factory=list)
    types: list[Any] = field(default_factory=list)
    """Every annotation, for the codec."""
    state_uses: list[StateUse] = field(default_factory=list)
    _declared: set[int] = field(default_factory=set)

    def declare(self, place: str, hint: Any) -> None:
        """Give the codec an annotation, and the name under which the serializers in it are stored."""
        if id(hint) not in self._declared:
            self._declared.add(id(hint))
            self.types += (hint, Declared(place, hint))

    def add(self, problem: str) -> None:
        """Note a mistake."""
        self.problems.append(problem)

    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """Note a `GraphError` from the block as a problem with this subject, and go on."""
        try:
            yield
        except GraphError as error:
            self.problems += [f"{subject}: {problem}" for problem in error.problems or [str(error)]]

    def read(self, fn: Any, role: Role, names: Names, subject: str) -> Signature | None:
        """The signature of a function that is not a node, or None after noting what is wrong with it."""
        with self.about(subject):
            signature = read_call(fn, role, names)
            for part in ("takes", "gives", "second"):
                self.declare(f"{subject} {part}", getattr(signature, part))
            if signature.call.takes_state:
                self.state_uses.append(StateUse(subject, signature.second))
            return signature
        return None

    def guess(self, word: Any, known: Iterable[str]) -> str:
        """A sentence that offers the nearest known word, if there is one."""
        # Matching is slow, and a graph with this many mistakes has a deeper one than spelling.
        close = difflib.get_close_matches(str(word), list(known), n=1) if len(self.problems) < 20 else []
        return f" Did you mean {close[0]!r}?" if close else ""

    def check_name(self, name: Any, subject: str) -> None:
        """Note a graph's or a queue's name that has characters which are not allowed."""
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_.-]+", name)):
            self.add(f"{subject} {name!r} is not allowed. Use only letters, digits and the signs _ . -")

    def check_count(self, number: Any, least: int, subject: str) -> None:
        """Note a `number` that is neither None nor a whole number of at least `least`."""
        if number is not None and (type(number) is not int or number < least):
            self.add(f"{subject} is {number!r}. Pass a whole number of at least {least}.")

    def handlers(self, given: Any, subject: str) -> tuple[Any, ...]:
        """The handlers in `given`, after noting any that would never be called."""
        handlers = self.listed(given, subject)
        for handler in handlers:
            with self.about(subject):
                check_handler(handler)
        return handlers

    def listed(self, given: Any, subject: str) -> tuple[Any, ...]:
        """The items of an option that takes a list, or none after noting that it is no list."""
        if isinstance(given, Iterable) and not isinstance(given, str):
            return tuple(given)
        if given is not None:
            self.add(f"{subject} is a {type(given).__name__}. Pass a list.")
        return ()


def caller_names() -> Names:
    """The local names of the user's function that called a builder, for annotations that are strings."""
    frame = next(frame for frame in frames() if frame.f_globals.get("__package__") != __package__)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


def label(key: Any) -> str:
    """A node as messages name it."""
    return "START" if key == START else "END" if key == END else repr(key)


def is_key(key: Any) -> bool:
    """Whether `key` can be the key of a node or of a route."""
    return isinstance(key, str) and bool(key) and "/" not in key


def as_str(key: Any) -> Any:
    """A key as a plain `str`. A member of a `(str, Enum)` class equals its value but prints as its name."""
    return str.__str__(key) if isinstance(key, str) else key
