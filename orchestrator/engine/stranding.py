"""Finds the stored runs that a set of plans cannot advance, and marks them as stranded."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping

from ..errors import UnreadableRecord
from ..execution.runtime import Runtime
from ..graph.plan import Plan
from ..logs import log
from ..planner import deploys
from ..planner.transition import Transition
from ..protocol.records import HOT_RECORDS, Lease, RunRecord, Status
from ..store.blobs.location import Locator
from ..store.cache import ValueCache
from ..store.roles import RunReader, Scheduler, Store
from .reads import StoreReads


def mark_stranded(store: Scheduler, run: RunRecord, reason: str | None) -> None:
    if reason != run.stranded and not run.status.finished:
        store.strand(run, reason)
        log_change(run, reason)


def log_change(run: RunRecord, reason: str | None) -> None:
    if reason is None:
        log.info("run is no longer stranded", run=run.id, graph=run.graph)
    elif reason != run.stranded:
        log.warning("run is stranded", run=run.id, graph=run.graph, reason=reason)


def unfinished_ids(store: RunReader) -> Iterator[str]:
    seen: set[str] = set()
    # The second look at running runs finds those that were resumed meanwhile.
    for status in (Status.PENDING, Status.RUNNING, Status.PAUSED, Status.RUNNING):
        for run_id in store.run_ids(status):
            if run_id not in seen:
                seen.add(run_id)
                yield run_id


def misfit(store: Store, plans: Mapping[str, Plan], run: RunRecord) -> str | None:
    """Why these plans could not advance a run, or None if they could. This changes nothing."""
    if (plan := plans.get(run.graph)) is None:
        return f"The module has no graph named {run.graph!r}."

    def check(transition: Transition) -> None:
        (deploys.check_classes if transition.head.shape == plan.shape else deploys.adopt)(transition)

    while not run.status.finished:
        reason = _try(store, plan, run, check, same_shape_too=True)
        # Without a lease the reads may straddle a commit, so only a run that stood still has a verdict.
        if reason is None or (latest := store.run(run.id)) is None:
            break
        if latest.version == run.version:
            return reason
        run = latest
    return None


def review(store: Store, plan: Plan, run: RunRecord) -> None:
    """Mark a run if the plan lacks a node that it needs, or else clear such a mark. Runs no users' code."""
    found_by_planner = False

    def check(transition: Transition) -> None:
        nonlocal found_by_planner
        if not (found_by_planner := transition.head.stranding is not None):
            deploys.check_nodes(transition)

    reason = _try(store, plan, run, check, same_shape_too=bool(run.stranded))
    if not found_by_planner:  # The planner keeps its own findings up to date.
        mark_stranded(store, run, reason)


def _try(
    store: Store,
    plan: Plan,
    run: RunRecord,
    check: Callable[[Transition], None],
    same_shape_too: bool = False,
) -> str | None:
    """Make a check on a transition that is never committed. Gives the reason if it fails."""
    try:
        lease = Lease(run, "", time.time(), (), 0, store.records(run.id, HOT_RECORDS), 0)
        if "head" in lease.records:
            transition = Transition.begin(
                plan,
                lease,
                StoreReads(store, lease, ValueCache(), None, Runtime(), None, locator=Locator(store)),
            )
            if same_shape_too or transition.head.shape != plan.shape:
                check(transition)
    except deploys.Misfit as error:
        return error.reason
    except UnreadableRecord as error:
        return str(error)
    return None
