"""`RunSummary`, which a client lists, a follow-up run takes as its input, and a webhook gets."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..errors import UnreadableRecord
from ..values.catalog import BUILT_IN
from .format import read
from .messages import ErrorJson, Summary, Waiting
from .records import RunRecord, Status

WEBHOOK_GRAPH = "orchestrator:webhook"
"""The name of the graph whose runs deliver webhooks. No user's graph can have such a name."""


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """Why a run failed or was cancelled, or why an attempt or an item failed."""

    type: str
    """The name of the exception's class. If a node raised, this is the node's own exception."""
    message: str
    """The exception's text."""
    node: str | None = None
    """The path of the node at which it happened, if that is known."""
    traceback: str = ""
    """The exception's traceback, in `run.attempts()` and `run.failures()`. It is empty in a `RunSummary`."""


@dataclass(frozen=True, slots=True)
class Progress:
    """How far the items of a run have come, over every `Each` that the run has begun."""

    total: int
    """How many items there are. An item that was dropped before it finished does not count."""
    succeeded: int
    """How many have a result, including those whose result a fork has reused."""
    failed: int
    """How many failures were collected. An item that fails the whole run is the run's `error` instead."""


@dataclass(frozen=True, slots=True)
class RunSummary:
    """The main facts about a run, as `run.summary()` and `client.runs()` return them."""

    id: str
    """The run's id."""
    graph: str
    """The name of the run's graph."""
    thread: str | None
    """The id of the run's thread, or None if the run is not a turn of a thread."""
    status: Status
    """The run's status when the summary was read."""
    created: float
    """When the run was submitted, in seconds since the epoch."""
    updated: float
    """When the run last changed, in seconds since the epoch."""
    step: int | None
    """The step that the top graph has reached, or None if the run's record cannot be read."""
    tenant: str | None = None
    """The tenant to which the run belongs."""
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    """The labels that the run was submitted with, or has inherited."""
    priority: int = 0
    """The run's priority within its tenant."""
    parent: str | None = None
    """The id of the run that this one is a fork of, follows through `then`, or reports to a webhook."""
    error: ErrorInfo | None = None
    """Why the run failed or was cancelled."""
    waiting: list[Waiting] = field(default_factory=list, hash=False)
    """The delay, sleeps and signals that the run waits for. Of more than 10, these are the oldest."""
    progress: Progress | None = None
    """The counts of the run's items, or None if it has begun no `Each`."""


BUILT_IN.append(RunSummary)


def summarize(run: RunRecord) -> RunSummary:
    stored = None
    with suppress(UnreadableRecord):
        stored = stored_summary(run)
    own, failed = run.attributes, run.status in (Status.FAILED, Status.CANCELLED)
    items = stored.items if stored else None
    return RunSummary(
        run.id,
        run.graph,
        run.thread,
        run.status,
        run.created,
        run.updated,
        step=stored.step if stored else None,
        tenant=own.tenant,
        labels=dict(own.labels),
        priority=own.priority,
        parent=own.parent,
        error=_info(stored.error) if failed and stored and stored.error else None,
        waiting=stored.waiting if stored and not run.status.finished else [],
        progress=Progress(items.total, items.succeeded + items.unapplied, items.failed) if items else None,
    )


def stored_summary(run: RunRecord) -> Summary:
    return read(Summary, run.summary, skip_unknown=True) if run.summary else Summary()


def describe_wait(wait: Waiting, moment: Callable[[float], str]) -> str:
    """What follows the words "waiting for". `moment` writes a time."""
    what = {"delay": "its delay", "sleep": "a sleep"}.get(wait.kind, f"the signal {wait.name!r}")
    where = f" at {wait.node}" if wait.node else ""
    return f"{what}{where}, {'with no timeout' if wait.until is None else f'until {moment(wait.until)}'}"


def _info(error: ErrorJson) -> ErrorInfo:
    details = error["details"]
    return ErrorInfo(
        details.get("type") or error["error"], details.get("message", error["text"]), details.get("node")
    )
