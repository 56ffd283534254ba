"""`Each`: a child for every item. Its scope holds only counts, so an item costs the same at any width."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .. import limits
from ..error_text import message_of
from ..errors import InvalidBranch, InvalidInput, LimitExceeded, NodeFailed, OrchestratorError
from ..graph.each import Failure
from ..graph.plan import EachBody, show_path
from ..limits import MAX_FAN_OUT
from ..protocol.actions import AdvanceEach, StartItem
from ..protocol.expressions import Inline, Stored, ValueExpr, value_ids
from ..protocol.format import from_json, to_json
from ..protocol.ids import TOP_SCOPE, ChildId, ValueId, item_id, name_in_parent, parent_of
from ..protocol.records import Value
from ..protocol.scopes import FailureRecord, Result, Scope, failure_name
from ..values.blobs import is_packed, opened
from ..values.codec import Tree, dumps
from ..values.trees import to_bytes
from . import progress, saved_results, scopes, sizes, state
from .offloading import offloadable
from .references import arguments_of, by_reference, joined
from .transition import Transition
from .workspace import Workspace

ITEMS_PER_TRANSITION = 500
"""A commit is one Redis script, during which Redis serves nobody else."""

_LARGE_LIST_BYTES, _ITEMS_PER_PAGE = 2**18, 100


def read_items(transition: Transition, scope: Scope) -> None:
    assert scope.items
    items, size, pages = _split(transition, scope.path, value=scope.items)
    reused = saved_results.match(transition, split := replace(scope, items=items, size=size, pages=pages))
    scope.items, scope.size, scope.pages, scope.matches = items, size, pages, split.matches
    progress.counts(transition, scope)
    data = {"items": scope.size, "reused": reused} if reused else {"items": scope.size}
    transition.log("scope_started", data, show_path(scope.path), scope.step)
    transition.push(AdvanceEach(scope.id))


@offloadable
def _split(space: Workspace, path: list[str], *, value: ValueExpr) -> tuple[ValueExpr, int, str | None]:
    """Gives the `items`, `size` and `pages` of the scope."""
    name, items = show_path(path), opened(by_reference(space, value, path), space.reads.blobs)
    stored_as_list = isinstance(value, Stored)
    if isinstance(items, dict) and items.get("$") == ":tuple":
        items, stored_as_list = items["v"], False
    if not isinstance(items, list):
        kind = type(space.plan.codec.decode(space.whole(value, path))).__name__
        raise InvalidInput(f"Each {name!r} needs a list, and got {kind}.", node=name)
    if len(items) > MAX_FAN_OUT:
        raise LimitExceeded(
            f"Each {name!r} got {len(items):,} items, and takes at most {MAX_FAN_OUT:,}. Batch them.",
            node=name,
        )
    if not stored_as_list:
        value = space.put(items)
    if not isinstance(value, Stored):
        return value, len(items), None
    if is_packed(space.reads.packed(value.id)):
        saved_results.store_digests(space, pages := _store_pages(space, items), items)
        return value, len(items), pages
    at_once = min(_body(space, path).max_concurrency or len(items), ITEMS_PER_TRANSITION)
    large = len(items) > at_once and len(to_bytes(items)) > _LARGE_LIST_BYTES
    return value, len(items), _store_pages(space, items) if large else None


def _store_pages(space: Workspace, items: list[Tree]) -> str:
    """Spare the transitions that start later items from reading the whole list."""
    pages = space.new_id()
    for page, first in enumerate(range(0, len(items), _ITEMS_PER_PAGE)):
        inputs = [to_json(ValueExpr, space.put(item)) for item in items[first : first + _ITEMS_PER_PAGE]]
        space.store_value(ValueId(f"{pages}p{page}"), Value(dumps(inputs)))
    return pages


def _input_of(transition: Transition, scope: Scope, index: int) -> ValueExpr:
    assert scope.items
    if scope.pages is None:
        return transition.put(by_reference(transition, scope.items, scope.path)[index])
    page, place = divmod(index, _ITEMS_PER_PAGE)
    input: ValueExpr = from_json(ValueExpr, transition.reads.tree(ValueId(f"{scope.pages}p{page}"))[place])
    return input


def advance(transition: Transition, scope: Scope) -> None:
    _check_sizes(scope)
    if scope.finished == scope.size:
        _join(transition, scope)
        return
    limit = min(scope.size, scope.finished + (_body(transition, scope.path).max_concurrency or scope.size))
    while scope.started < limit:
        if transition.items_started >= ITEMS_PER_TRANSITION:
            transition.left_for_next[scope.id] = AdvanceEach(scope.id)
            return
        transition.push(StartItem(item_id(scope.id, scope.started)))
        transition.items_started += 1
        scope.started += 1


def start_item(transition: Transition, item: ChildId) -> None:
    scope = transition.scope(parent_of(item))
    if scope is not None and (saved := saved_results.result_of(transition, scope, item)):
        scopes.deliver(transition, item, saved)
    elif scope is not None and scope.items:
        input = _input_of(transition, scope, int(name_in_parent(item)))
        path = [*scope.path, _route(transition, scope, input)]
        child = scopes.Child(item, path, input, scope.state, scope.step)
        scopes.start_child(transition, scope, child)


def receive(transition: Transition, scope: Scope, index: str, result: Result) -> None:
    if transition.preview:  # An item's stream ends at its `Each`, so a preview has no more to find.
        return
    output = result.output
    if output is not None and not isinstance(output, Inline | Stored):
        # The size of joined chunks, or of a part of a value, is known only once it has been worked out.
        output = joined(transition, scope.path, value=output)
    progress.counts(transition, scope).succeeded += 1
    _finish_item(
        transition, scope, item_id(scope.id, index), Result(output, result.state_before, result.state_after)
    )


def _finish_item(transition: Transition, scope: Scope, item: ChildId, result: Result) -> None:
    transition.set_record(f"item:{item}", result)
    transition.unmeasured.setdefault(scope.id, []).append(result)
    scope.finished += 1
    transition.push(AdvanceEach(scope.id))


def measure_results(transition: Transition) -> None:
    """Count the sizes of the results that arrived in this transition, and fail an `Each` that has too much.

    This is left until the end, so that the results share a round trip.
    """
    while transition.unmeasured:
        scope_id, results = transition.unmeasured.popitem()
        if scope := transition.scope(scope_id):
            _measure(transition, scope, results)
            try:
                _check_sizes(scope)
            except LimitExceeded:
                transition.push(AdvanceEach(scope.id))  # Raises it as an action, which fails the run.


def _measure(transition: Transition, scope: Scope, results: list[Result]) -> None:
    outputs = [result.output.id for result in results if isinstance(result.output, Stored)]
    edits = [result.state_after for result in results if result.state_after]
    found = transition.reads.sizes([*outputs, *edits])
    small = [result.output.tree for result in results if isinstance(result.output, Inline)]
    scope.output_bytes += sum(found[: len(outputs)]) + sum(len(to_bytes(tree)) for tree in small)
    scope.edit_bytes += sum(found[len(outputs) :])


def _check_sizes(scope: Scope) -> None:
    sizes.check_total(scope.output_bytes, limits.MAX_VALUE_BYTES, "The results of Each", scope.path)
    sizes.check_total(scope.edit_bytes, limits.MAX_STATE_BYTES, "The state changes of Each", scope.path)


def collect_failure(transition: Transition, failed: ChildId, error: OrchestratorError) -> bool:
    """Make the error the result of the nearest enclosing item whose `Each` collects errors, if any."""
    item = failed
    while item:
        scope = transition.scope(parent_of(item))
        if scope and scope.kind == "each":
            each = _body(transition, scope.path)
            if each.collect_errors and (each.max_failures is None or scope.failures < each.max_failures):
                _fail_item(transition, scope, item, error)
                return True
        item = parent_of(item)
    return False


def _fail_item(transition: Transition, scope: Scope, item: ChildId, error: OrchestratorError) -> None:
    assert scope.items
    index = int(name_in_parent(item))
    value = _input_of(transition, scope, index) if scope.pages else scope.items
    record = FailureRecord(item, scope.path, value, in_list=not scope.pages, node=error.node)
    if isinstance(error, NodeFailed) and error.type:
        record.type, record.message, record.traceback = error.type, vars(error)["message"], error.traceback
    else:
        record.type, record.message = type(error).__name__, message_of(error)
    failure = transition.plan.codec.encode(Failure(index, record.type, record.message))
    counts, top = progress.counts(transition, scope), transition.scope(TOP_SCOPE)
    assert top
    if counts.fork_step is None:
        counts.fork_step = top.step if top.kind == "dag" else top.step - 1
    counts.failed += 1
    scope.failures += 1
    transition.set_record(failure_name(counts.failed), record)
    scopes.abandon(transition, item)
    _finish_item(transition, scope, item, Result(transition.put(failure)))


def result_names(scope: Scope) -> list[str]:
    """The names of the records that hold, or will hold, the results of the items that have started."""
    return [f"item:{item_id(scope.id, index)}" for index in range(scope.started)]


def _body(space: Workspace, path: list[str]) -> EachBody:
    body = space.node(path).body
    assert isinstance(body, EachBody)
    return body


def _route(transition: Transition, scope: Scope, input: ValueExpr) -> str:
    """The key of the node that gets this item."""
    each = _body(transition, scope.path)
    route = each.route
    if route is None:
        return next(iter(each.routes))
    item = transition.whole(input, scope.path)

    def run() -> Any:
        arguments = arguments_of(transition, route, Inline(item), scope, scope.state)
        return transition.reads.resolve(route.fn(*arguments))

    key, name = transition.inspect("The route", scope.path, run), show_path(scope.path)
    if not isinstance(key, str) or key not in each.routes:
        raise InvalidBranch(
            f"The route of {name!r} chose {key!r:.80}, "
            f"but its nodes are {', '.join(map(repr, each.routes))}.",
            node=name,
        )
    return next(known for known in each.routes if known == key)  # `key` may be a subclass, such as an enum.


def _join(transition: Transition, scope: Scope) -> None:
    _measure(transition, scope, transition.unmeasured.pop(scope.id, []))
    _check_sizes(scope)
    names = result_names(scope)
    transition.fetch(names)
    results = [transition.record(Result, name) or Result() for name in names]
    outputs = [result.output or Inline(None) for result in results]
    transition.reads.load([value_id for output in outputs for value_id in value_ids(output)])
    output = sizes.put_joined(
        transition, [by_reference(transition, each, scope.path) for each in outputs], scope.path
    )
    edits = [
        state.Edit(f"{scope.path[-1] or 'item'}[{index}]", result.state_before, result.state_after)
        for index, result in enumerate(results)
        if result.state_before and result.state_after
    ]
    version = state.merged(transition, scope, scope.state, edits)
    saved_results.end(transition, scope)
    transition.set_record(f"scope:{scope.id}", None)
    data = {"items": scope.size, "failed": scope.failures} if scope.failures else {"items": scope.size}
    transition.log("scope_finished", data, show_path(scope.path), scope.step)
    changed = None if version == scope.entry_state else version
    scopes.deliver(transition, scope.id, Result(output, scope.entry_state, changed))
