"""`Workflow`, a DAG whose nodes get their inputs field by field."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from .builder import KeyedBuilder, Targets
from .draft import EdgeDraft, StaticDraft
from .hints import caller_names
from .runnable import In, Out

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Path = str | tuple[str, ...]
Source = str | Callable[[Any], Any] | tuple[str | Callable[[Any], Any], ...]


class Workflow(KeyedBuilder[In, Out]):
    """A DAG from `input` to `output`. Each node runs at most once, when its predecessors are done.

    A path is `"user.name"` or `("user", "name")`, and `""` is the whole value. It steps through dicts,
    pydantic models and dataclasses. A field that nothing fills has its default, or else its type's zero.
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
        """Run `target` after `source`, on its whole output or on `fields` of it.

        `fields` leads from a path in the input to a path in the output, to a function of the output, or to
        a tuple of keys that ends in a function. With `data=False` the edge only orders the nodes. With
        `control=False` it only brings data, and has no say in whether `target` runs.
        """
        fields = dict(fields) if isinstance(fields, Mapping) else fields
        self._draft.edges.append(EdgeDraft(source, target, control, data, fields, caller_names()))
        return self

    def add_branch(self, source: str, condition: Callable[..., Any], targets: Targets) -> Self:
        """Run the targets that `condition` chooses from the output of `source`, and skip the others.

        A branch carries no data: a target gets its input from edges with `control=False`.
        """
        return self._add_branch(source, condition, targets or ())

    def set_static(self, target: str, path: Path, value: Any) -> Self:
        """Put a constant at `path` in the input of a node, or of END."""
        self._draft.statics.append(StaticDraft(target, path, value))
        return self
