"""Lets a fork run only the items that failed.

Once a run has collected a failure, an `Each` that ends leaves its items' records behind, with its scope as
"ended:ID". A fork copies the results into one table for each `Each`, and looks its own items up there.

Ids hold indexes, which shift when an earlier stage gives more results. So tables and results have *keys*. An
`Each`'s key is made of the key of the item around it and of its place inside that item. An item's key is made
of its `Each`'s key, its value, and the number of equal items before it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from hashlib import blake2b

from ..errors import RunConflict
from ..protocol import expressions
from ..protocol.format import from_json, to_json
from ..protocol.ids import TOP_SCOPE, ChildId, ValueId, item_id, name_in_parent, parent_of
from ..protocol.pruning import refuse_if_pruned
from ..protocol.records import Value
from ..protocol.scopes import FailureRecord, Result, SavedResult, Scope
from ..values.blobs import is_packed, pack, without_suffixes
from ..values.codec import Tree, dumps
from ..values.trees import digest, to_bytes
from . import progress
from .offloading import offloadable
from .references import by_reference
from .transition import Transition
from .workspace import Workspace

_ITEMS_PER_PAGE = 100


def end(transition: Transition, scope: Scope) -> None:
    """Keep or delete the results of an `Each` that is joined or abandoned."""
    counts = transition.summary.items
    # A fork keeps them from its start, or its own fork would repeat what it joins before its first failure.
    if scope.counted and ((counts and counts.failed) or transition.run_spec.saved):
        transition.set_record(f"ended:{scope.id}", scope)
        return
    for index in range(scope.started):
        transition.set_record(f"item:{item_id(scope.id, index)}", None)


# In the run that is forked


def fork_step(transition: Transition) -> int:
    name, counts = repr(transition.lease.run.id), transition.summary.items
    if not counts or counts.fork_step is None:
        raise RunConflict(
            f"Run {name} has no failed item. Only an Each with on_error='collect' collects failures. "
            "To go on with a run that has failed as a whole, call retry()."
        )
    if not transition.status.finished:
        raise RunConflict(f"Run {name} is {transition.status}. Wait for its end, or cancel it, to fork it.")
    return counts.fork_step


def copy(transition: Transition, uid: str, values: dict[str, Value]) -> ValueId:
    """Add the saved results to the `values` of the fork `uid`. Gives its `RunSpec.saved`."""
    reads, run = transition.reads, transition.run_spec

    def put(name: ValueId, tree: Tree) -> ValueId:
        values[name] = Value(pack(tree, reads.blobs))
        return name

    def copied(value_id: ValueId) -> ValueId:
        return put(ValueId(digest(uid, "result", value_id)), reads.packed(value_id))

    # What this run was given is passed on as well, since it may have ended before it came to use that.
    inherited: list[str] = reads.tree(run.saved) if run.saved else []
    reads.load([_table_id(run.uid, key) for key in inherited])
    tables = {key: _table(transition, key) for key in inherited}
    own = list(_succeeded(transition))
    versions = [version for *_, result in own if result.state_after for version in _versions(result)]
    refuse_if_pruned(transition.lease.run.id, versions, reads.sizes)
    earlier = [saved for table in tables.values() for saved in table.values()]
    outputs = [*(result.output for *_, result in own), *(saved.output for saved in earlier)]
    reads.load([name for output in outputs if output for name in expressions.value_ids(output)])
    reads.load([*versions, *(saved.edit for saved in earlier if saved.edit)])

    for each_key, key, _ in own:
        tables.setdefault(each_key, {}).pop(key, None)
    for table in tables.values():
        for saved in table.values():
            saved.edit = saved.edit and copied(saved.edit)
    state_digest = cache(partial(_state_digest, transition, []))
    for each_key, key, result in own:
        saved = tables[each_key][key] = SavedResult(result.output)
        if result.state_before and result.state_after:
            patch = reads.patch(result.state_before, result.state_after)
            saved.edit = put(ValueId(digest(uid, "edit", key)), patch)
            saved.state_digest = state_digest(version=result.state_before)
    for each_key, table in tables.items():
        for saved in table.values():
            saved.output = saved.output and expressions.renamed(saved.output, copied)
        stored = {key: to_json(SavedResult, saved) for key, saved in table.items()}
        values[_table_id(uid, each_key)] = Value(dumps(stored))  # Not in a blob, since the planner reads it.
    values[name := ValueId(digest(uid, "tables"))] = Value(dumps(list(tables)))
    return name


def _versions(result: Result) -> list[ValueId]:
    return [version for version in (result.state_before, result.state_after) if version]


def _succeeded(transition: Transition) -> Iterator[tuple[str, str, Result]]:
    """For each item with no failure in it: the key of its `Each`, its own key and its result."""
    names = transition.fetch(None)
    spoiled: set[ChildId] = set()
    for name in names:
        if name.startswith("failure:") and (failure := transition.record(FailureRecord, name)):
            child = failure.item
            while child:
                spoiled.add(child)
                child = parent_of(child)
    found = [transition.record(Scope, name) for name in names if name.startswith(("scope:", "ended:"))]
    scopes = [scope for scope in found if scope and scope.kind == "each" and scope.started]
    transition.reads.load([name for s in scopes if s.items for name in expressions.value_ids(s.items)])
    stored, unapplied = set(names), progress.unapplied(transition)
    may_run: dict[ChildId, str] = {}
    """The keys of the items that the fork may run again. No `Each` inside another item is needed."""
    for scope in sorted(scopes, key=lambda scope: (len(scope.id), scope.id)):
        if scope.domain != TOP_SCOPE and scope.domain not in may_run:
            continue
        each_key = _each_key(scope, may_run.__getitem__)
        for index, key in enumerate(_item_keys(transition, each_key, scope)):
            name = f"item:{(item := item_id(scope.id, index))}"
            result = transition.record(Result, name) if name in stored else unapplied.get(item)
            if result and item not in spoiled:
                yield each_key, key, result
            if not result or item in spoiled or result.state_after:
                may_run[item] = key


# In the fork


def match(transition: Transition, scope: Scope) -> int:
    """Pair the items of an `Each` that begins with saved results. Gives how many have one."""
    if not transition.run_spec.saved:
        return 0
    each_key = _each_key(scope, lambda item: _match_of(transition, item)[0])
    [exists] = transition.reads.sizes([_table_id(transition.run_spec.uid, each_key)])
    table = _table(transition, each_key) if exists else {}
    if scope.state and any(saved.edit for saved in table.values()):
        now = _state_digest(transition, scope.path, version=scope.state)
        table = {key: saved for key, saved in table.items() if not saved.edit or saved.state_digest == now}
    keys = list(_item_keys(transition, each_key, scope))
    scope.matches = transition.new_id()
    for page, first in enumerate(range(0, len(keys), _ITEMS_PER_PAGE)):
        pairs = [
            [key, to_json(SavedResult, table[key]) if key in table else None]
            for key in keys[first : first + _ITEMS_PER_PAGE]
        ]
        transition.store_value(ValueId(f"{scope.matches}m{page}"), Value(dumps(pairs)))
    return sum(key in table for key in keys)


def result_of(transition: Transition, scope: Scope, item: ChildId) -> Result | None:
    """None if the item has to run."""
    if scope.matches is None or (found := _match_of(transition, item)[1]) is None:
        return None
    saved: SavedResult = from_json(SavedResult, found)
    result = Result(saved.output, scope.state)
    if saved.edit is None or scope.state is None:
        return result
    if scope.rewritten:  # The state is no longer the one that `match` compared.
        return None
    return replace(result, state_after=transition.put_state(transition.reads.packed(saved.edit), scope.state))


def _match_of(transition: Transition, item: ChildId) -> tuple[str, Tree]:
    scope = transition.scope(parent_of(item))
    assert scope
    page, place = divmod(int(name_in_parent(item)), _ITEMS_PER_PAGE)
    key, saved = transition.reads.tree(ValueId(f"{scope.matches}m{page}"))[place]
    return key, saved


# Keys and tables


def _each_key(scope: Scope, key_of: Callable[[ChildId], str]) -> str:
    return digest(scope.domain and key_of(scope.domain), scope.id.removeprefix(scope.domain))


def store_digests(space: Workspace, pages: str, items: list[Tree]) -> None:
    """For a list that is in a blob, so that the keys of its items can be made without it."""
    space.store_value(ValueId(f"{pages}d"), Value(dumps(list(map(_digest_of, items)))))


def _item_keys(transition: Transition, each_key: str, scope: Scope) -> Iterator[str]:
    assert scope.items
    if is_packed(items := by_reference(transition, scope.items, scope.path)):
        digests = transition.reads.tree(ValueId(f"{scope.pages}d"))
    else:
        digests = map(_digest_of, items)
    seen: Counter[str] = Counter()
    for value in digests:
        yield digest(each_key, value, seen[value])
        seen[value] += 1


def _digest_of(tree: Tree) -> str:
    return blake2b(without_suffixes(to_bytes(tree).decode()).encode(), digest_size=12).hexdigest()


@offloadable
def _state_digest(space: Workspace, path: list[str], *, version: ValueId) -> str:
    return _digest_of(space.reads.tree(version))


def _table_id(uid: str, each_key: str) -> ValueId:
    return ValueId(digest(uid, "table", each_key))


def _table(transition: Transition, each_key: str) -> dict[str, SavedResult]:
    table = transition.reads.tree(_table_id(transition.run_spec.uid, each_key))
    return {key: from_json(SavedResult, saved) for key, saved in table.items()}
