"""Keeps a domain's preview from one transition to the next, if the domain has many open streams.

A fresh preview plays every open stream to its end, which would make each transition as dear as the domain is
wide. A kept preview has a stored copy of each scope that it has touched, and plays only the `news`: the
streams that have opened since, and the results that have arrived.

That gives what a fresh one would for as long as the copies are ahead of the real scopes, and all that they
assume still holds. So a preview is dropped when an attempt is retracted, and is not kept if it stopped short
of an action. The exception is an action that is blocked by a condition or an `after` function. What that call
gives is news too, and the action is played again with it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..protocol.checkpoint import OpenStreams, RecordCopy
from ..protocol.expressions import ValueExpr
from ..protocol.ids import ChildId, ScopeId, parent_of
from ..protocol.scopes import Result, Scope
from . import buckets
from .preview import Preview, texts_of
from .transition import Transition

_COPY = "preview:"


def note(transition: Transition, domain: ScopeId, child: ChildId, result: Result | None = None) -> None:
    """A node or a call has really given this result, or, without one, its task has started or reported."""
    if (
        transition.run_spec.stream
        and not transition.preview
        and (streams := transition.streams(domain)).kept_for
    ):
        earlier = streams.news.pop(child, None)  # News is played in order.
        streams.news[child] = result or earlier


def result_of(transition: Transition, call: ChildId) -> ValueExpr | None:
    """In a preview, what a call of users' code has given in a real transition, if that is known."""
    result = transition.news.get(call) if isinstance(transition, Preview) else None
    return result.output if result else None


def drop(streams: OpenStreams) -> None:
    """Have the next preview start afresh. It deletes the copies."""
    streams.kept_for, streams.news = None, {}


def delete_copies(transition: Transition, streams: OpenStreams) -> None:
    for scope_id, count in streams.copies.items():
        for name in _names(scope_id, count):
            transition.set_record(_COPY + name, None)
    streams.copies.clear()
    streams.blocked.clear()
    drop(streams)


def resume(transition: Transition, streams: OpenStreams) -> Preview:
    """A preview that reads the copies of the scopes that have one, and else the real records."""

    def texts(names: Sequence[str]) -> dict[str, str | None]:
        copied = [name for name in names if buckets.scope_of(name) in streams.copies]
        transition.fetch([_COPY + name for name in copied])
        found = texts_of(transition, sorted({*names} - {*copied}))
        for name in copied:
            found[name] = copy.text if (copy := transition.record(RecordCopy, _COPY + name)) else None
        return found

    return Preview(transition.plan, transition.lease, transition.run_spec, texts)


def keep(transition: Transition, streams: OpenStreams, preview: Preview) -> bool:
    """Store what a preview has changed. False, with nothing stored, if it cannot be kept."""
    if preview.stopped_short or preview.pending or transition.pending:
        return False
    scopes: dict[ScopeId, Scope | None] = {}
    for scope_id in preview.scope_ids():
        # A copy that ends sends its result to its parent, which must not have moved on by then.
        while scope_id not in scopes and f"{scope_id}/".startswith(f"{streams.id}/"):
            scopes[scope_id], scope_id = preview.scope(scope_id), parent_of(scope_id)
    if any(scope and scope.held_by for scope in scopes.values()):
        return False
    preview.finish()
    live = {scope_id for scope_id, scope in scopes.items() if scope}
    names = {name for name in preview.commit.records if buckets.scope_of(name) in live}
    for scope_id, scope in scopes.items():
        if scope is None or scope_id not in streams.copies:
            names.update(_names(scope_id, scope.buckets if scope else 0))
    for name, text in texts_of(preview, sorted(names)).items():
        transition.set_record(_COPY + name, None if text is None else RecordCopy(text))
    for scope_id, scope in scopes.items():
        streams.copies[scope_id] = scope.buckets if scope else streams.copies.get(scope_id, 0)
    streams.blocked.update(preview.blocked)
    streams.kept_for = transition.plan.shape
    return True


def _names(scope_id: ScopeId, count: int) -> list[str]:
    return [f"scope:{scope_id}", *buckets.names(Scope(scope_id, buckets=count))]
