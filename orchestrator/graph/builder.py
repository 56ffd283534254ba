"""What all builders share: a draft, and `compile`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Generic, Literal, Self, TypedDict, Unpack

from ..errors import GraphError
from ..values.namespaces import Namespace, is_type
from .compiled import CompiledGraph
from .compiler import compile_plan
from .draft import BranchDraft, Draft, NodeDraft, NodeOptions, as_str, caller_names, label
from .policies import Budget
from .runnable import In, Out

Trigger = Literal["any", "all"]
Targets = Iterable[str] | Mapping[str, str]

_compiling: ContextVar[tuple[object, ...]] = ContextVar("compiling", default=())


class CompileOptions(TypedDict, total=False):
    """The keyword arguments of `compile`."""

    trigger: Trigger | None
    eager: bool
    max_steps: int | None
    budget: Budget | None
    interrupt_before: Iterable[str]
    interrupt_after: Iterable[str]
    handlers: Sequence[Any]


class Builder(Generic[In, Out]):
    """Takes nodes and links in any order. Mistakes are kept until `compile`, which reports them all."""

    _triggers: ClassVar[tuple[Trigger, ...]] = ("any",)
    """The triggers that this builder allows. The first is the default."""

    def __init__(self, input: Any, output: Any, state: Any) -> None:
        namespace = Namespace(names=caller_names())
        self._draft = Draft(namespace.resolve(input), namespace.resolve(output), state)
        for role, hint in {"input": input, "output": output}.items():
            if not (hint is None or isinstance(hint, str) or is_type(hint)):
                self._draft.problems.append(f"The graph's {role} is {hint!r}. Pass a type, such as str.")

    def compile(self, name: str | None = None, **options: Unpack[CompileOptions]) -> CompiledGraph[In, Out]:
        """Check the graph, and return a `CompiledGraph` that can run. The builder stays unchanged.

        Raises `GraphError`, whose `problems` lists every mistake. A cluster serves the graph under `name`.

        With `trigger="any"`, a node runs in each step in which it has input, so the graph may loop. A run
        fails after `max_steps` steps, by default ten more than the graph has nodes. With `trigger="all"`, a
        node runs once, when all its predecessors are done: at once if `eager`, and otherwise when the whole
        step is over. A `Graph` takes either and defaults to `"any"`. A `Workflow` is always `"all"`, and the
        other builders `"any"`.

        `interrupt_before` and `interrupt_after` list the keys of nodes at which a run pauses until it is
        resumed. `handlers` observe the graph and its nodes in every run. `budget` limits what the graph's
        model calls and tools may spend.
        """
        return self._compile(name, None, **options)

    def as_node(self) -> CompiledGraph[In, Out]:
        """Compile with the default options. This is what lets a builder be a node of another graph."""
        return self.compile()

    def _compile(
        self,
        name: str | None,
        cloner: Callable[[Any], Any] | None,
        /,
        *,
        trigger: Trigger | None = None,
        eager: bool = True,
        max_steps: int | None = None,
        interrupt_before: Iterable[str] = (),
        interrupt_after: Iterable[str] = (),
        handlers: Sequence[Any] = (),
        budget: Budget | None = None,
    ) -> CompiledGraph[In, Out]:
        if self in _compiling.get():
            raise GraphError("a graph cannot contain itself. Loop with an edge or a branch.")
        draft = self._finished_draft()
        if trigger not in (None, *self._triggers):
            allowed = " or ".join(map(repr, self._triggers))
            draft.problems.append(f"A {type(self).__name__} cannot have trigger={trigger!r}. Use {allowed}.")
            trigger = None
        token = _compiling.set((*_compiling.get(), self))
        try:
            plan = compile_plan(
                draft,
                name=name,
                dag=(trigger or self._triggers[0]) == "all",
                eager=eager,
                max_steps=max_steps,
                budget=budget,
                interrupt_before=interrupt_before,
                interrupt_after=interrupt_after,
                handlers=handlers,
                cloner=cloner,
            )
        finally:
            _compiling.reset(token)
        return CompiledGraph(plan)

    def _finished_draft(self) -> Draft:
        return self._draft.copy()


class KeyedBuilder(Builder[In, Out]):
    """A builder whose links name nodes by their keys."""

    def add_node(self, key: str, node: Any, **options: Unpack[NodeOptions]) -> Self:
        """Add a node under `key`, which is unique in the graph and has no `/`. Returns the builder.

        `node` is a function, a graph, an `Each` or a `Passthrough`. It may also be an object with
        `as_node()`, or with any of the methods `invoke`, `stream`, `collect` and `transform`.

        `queue` names the queue whose workers run the node. `retry` is a `Retry`, `timeout` is the seconds
        that one attempt may take, and `limits` is a list of `Limit`s. `handlers` observe this node.
        `cache` is a `Cache`, which skips the call when the node has had the same input before.

        `input_key` gives the node one key of its input, and `output_key` wraps its output in a dict with that
        key. `before` and `after` are state functions: each is called as `fn(value, state)` and returns the
        value to pass on. A value goes through `before`, `input_key`, the node, `output_key` and `after`, in
        that order.
        """
        self._draft.nodes.append(NodeDraft(key, node, options, caller_names()))
        return self

    def _add_branch(self, source: str, condition: Any, targets: Targets | None) -> Self:
        if targets is not None and not isinstance(targets, Mapping):
            keys = self._keys(targets, f"The branch from {label(source)}")
            targets = {str(as_str(key)): key for key in keys}
        choices = None if targets is None else dict(targets)
        data = not self._draft.mapped
        self._draft.branches.append(BranchDraft(source, condition, choices, caller_names(), data))
        return self

    def _keys(self, given: Any, subject: str) -> tuple[str, ...]:
        if isinstance(given, set | frozenset):
            # The order of a set differs between processes, which must all compile the same plan.
            return tuple(sorted(given, key=str))
        if isinstance(given, Iterable) and not isinstance(given, str):
            return tuple(given)
        self._draft.problems.append(f"{subject} has the targets {given!r}. Pass a list of keys.")
        return (given,)
