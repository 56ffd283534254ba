"""`Workflow`, a DAG whose nodes get their inputs field by field."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from .builder import KeyedBuilder, Targets
from .draft import EdgeDraft, StaticDraft, caller_names
from .runnable import In, Out

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Path = str | tuple[str, ...]
Source = str | Callable[[Any], Any] | tuple[str | Callable[[Any], Any], ...]


class Workflow(KeyedBuilder[In, Out]):
    """Builds a graph without loops, whose nodes get their inputs field by field.

    `input` and `output` are the types that the workflow takes and gives. `state` is a class that each run
    calls with no arguments, to make the state that its nodes share. Each node runs at most once, when its
    predecessors are done.

    A path to a field is `"user.name"` or `("user", "name")`, and `""` is the whole value. It steps through
    dicts, pydantic models and dataclasses. A field that nothing fills has its default, or else the empty
    value of its type, such as `0` or `[]`.
    """

    _triggers = ("all",)

    def __init__(self, input: TypeForm[In], output: TypeForm[Out], *, state: type[Any] | None = None) -> None:
        super().__init__(input, output, state)
        self._draft.mapped = True

    def add_edge(
        self,
        source: str,
        target: str,
        fields: Mapping[Any, Source] | None = None,
        *,
        control: bool = True,
        data: bool = True,
    ) -> Self:
        """Run `target` after `source`, on the whole output or on `fields` of it. Returns the builder.

        Each key of `fields` is a path in the target's input. Its value says what goes there: a path in the
        source's output, a function of that output, or a tuple of keys that ends in a function.

        With `data=False` the edge only orders the nodes. With `control=False` it only brings data, and has no
        say in whether `target` runs.
        """
        fields = dict(fields) if isinstance(fields, Mapping) else fields
        self._draft.edges.append(EdgeDraft(source, target, control, data, fields, caller_names()))
        return self

    def add_branch(self, source: str, condition: Callable[..., Any], targets: Targets) -> Self:
        """Run the targets that `condition` chooses, and skip the others. Returns the builder.

        The arguments are as for `Graph.add_branch`. Here a branch carries no data: a target gets its input
        from edges with `control=False`.
        """
        return self._add_branch(source, condition, targets or ())

    def set_static(self, target: str, path: Path, value: Any) -> Self:
        """Put the constant `value` at `path` in the input of `target` (or `END`). Returns the builder."""
        self._draft.statics.append(StaticDraft(target, path, value))
        return self
