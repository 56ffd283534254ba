"""Starts runs."""

from __future__ import annotations

import secrets
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from ..errors import RunConflict, ThreadBusy, UnknownGraph
from ..execution import tracing
from ..graph.plan import Plan
from ..process.webhooks import check_allowed
from ..protocol.attributes import Attributes
from ..protocol.format import write
from ..protocol.messages import Request, UpdateKind
from ..protocol.summaries import WEBHOOK_GRAPH
from ..store.blobs.access import value_texts
from .handle import Handle
from .session import Session
from .submissions import SubmitOptions, prepare


def submit(
    session: Session,
    name: str,
    plan: Plan | None,
    input: Any,
    update: UpdateKind | None = None,
    chunks_only: bool = False,
    /,
    **given: Unpack[SubmitOptions],
) -> Handle:
    """Store a new run. `update` and `chunks_only` are internal, and are described in `RunSpec`."""
    session.check_open()
    plan = session.plan(name, plan)
    spec, submission = prepare(name, plan, input, secrets.token_hex(8), given, update, session.blobs)
    check_followers(session, submission.attributes)
    run_id, thread, spec = submission.run_id, submission.thread, replace(spec, chunks_only=chunks_only)
    with session.starting(run_id), tracing.submission(name, run_id, spec):
        send = partial(session.store.submit, replace(submission, text=write(Request("submit", spec=spec))))
        if blobs := session.blobs(run_id):
            send = partial(
                blobs.holding, blobs.holds(value_texts(run_id, name, thread, submission.values)), send
            )
        verdict, busy = send()
    if verdict == "unknown_graph":
        raise _unknown_graph(session, name)
    if verdict == "conflict":
        raise RunConflict(
            f"The run id {run_id!r} was used with another graph, input or thread.", run_id=run_id
        )
    if verdict == "busy":
        raise thread_busy(session, name, plan, thread, busy or "")
    return Handle(session, run_id, plan).of(name, thread)


def check_followers(session: Session, attributes: Attributes) -> None:
    """Refuse a `then` or a `webhook` now, that could not be started when the run ends."""
    if attributes.then is not None:
        check_registered(session, attributes.then)
    if attributes.webhook is None:
        return
    prefixes = session.webhook_prefixes
    if session.served is None:
        coordinators = [each for each in session.store.members() if each.role == "coordinator"]
        prefixes = [prefix for each in coordinators for prefix in each.webhook_prefixes]
        if not coordinators and WEBHOOK_GRAPH in session.store.graphs():
            return  # Nobody can say what is allowed. The worker that delivers it checks in any case.
    check_allowed(attributes.webhook, prefixes)


def check_registered(session: Session, graph: str) -> None:
    if graph not in session.store.graphs():
        raise _unknown_graph(session, graph)


def _unknown_graph(session: Session, name: str) -> UnknownGraph:
    known = ", ".join(map(repr, session.store.graphs()[:30]))
    return UnknownGraph(
        f"No coordinator has registered a graph named {name!r}. "
        + (f"The graphs are {known}." if known else "Start one with this Redis URL and namespace.")
    )


def thread_busy(session: Session, name: str, plan: Plan | None, thread: str | None, turn: str) -> ThreadBusy:
    return ThreadBusy(
        f"Thread {thread!r} is held by run {turn!r}. Resume or cancel that run, or wait for it. "
        "A turn can also be submitted with if_busy='enqueue', 'cancel' or 'dismiss'.",
        run=session.wrap(Handle(session, turn, plan).of(name, thread)),
    )
