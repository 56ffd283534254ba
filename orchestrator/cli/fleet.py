"""The commands that describe the cluster."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from queue import Empty, SimpleQueue
from typing import Annotated, Any

import typer

from ..client.schedules import declarations
from ..engine.stranding import misfit, unfinished_ids
from ..errors import OrchestratorError, UnknownGraph, UnreadableRecord
from ..graph.plan import Plan
from ..process.connect import open_store
from ..process.loading import load_app, load_plans
from ..process.membership import queue_loads
from ..process.settings import Settings
from ..process.waiting import EXAMPLES, stranded_runs, unserved_queues
from ..protocol.records import Member, Status, StrandedRuns
from ..protocol.summaries import WEBHOOK_GRAPH
from ..store.blobs.location import Location, Locator
from ..store.redis.url import masked
from ..store.roles import Store
from ..streams import background
from .options import CONNECTION, Json, with_settings
from .output import counted, one_line, say, say_json, say_table

BLOB_CHECK_SECONDS = 10.0


@with_settings(*CONNECTION)
def graphs(settings: Settings, json: Json = False) -> None:
    """List the registered graphs. Shows how many live processes have each."""
    with closing(open_store(settings)) as store:
        names, members = sorted(own_graphs(store.graphs())), store.members()
    rows = [{"name": name} | _serving(members, name) for name in names]
    if json:
        say_json(rows)
    else:
        say_table(["GRAPH", "COORDINATORS", "WORKERS"], (list(row.values()) for row in rows))


@with_settings(*CONNECTION)
def status(settings: Settings, json: Json = False) -> None:
    """List processes, queues, stranded runs and risks in Redis. Exits with 1 if work cannot be done."""
    with closing(open_store(settings)) as store:
        members = sorted(store.members(), key=lambda member: (member.role, member.id))
        backlog, counts, warnings = store.backlog(), store.counts(), store.warnings()
        stranded = stranded_runs(store, members)
        webhooks = _serving(members, WEBHOOK_GRAPH) if WEBHOOK_GRAPH in store.graphs() else None
        location = Locator(store, settings.blob_url).find()
    problems = _problems(members, backlog) + [text for each in stranded for text in _describe(each)]
    blobs = None if location is None else _blob_fields(location)
    if blobs and blobs["error"]:
        problems.append(f"This process cannot reach the blob store. {blobs['error']}")
    for member in members:
        if member.trouble and member.slots:
            warnings.append(f"The worker {member.id} has lost slots. {member.trouble}")
        elif member.trouble:
            problems.append(f"The worker {member.id} takes no tasks. {member.trouble}")
    runs = {each.value: counts.get(each, 0) for each in Status}
    queues = [load._asdict() for load in queue_loads(members, backlog)]
    if json:
        where = {"redis": masked(settings.url), "namespace": settings.namespace}
        fleet = {"members": list(map(_member_fields, members)), "queues": queues, "runs": runs}
        faults = {"problems": problems, "warnings": warnings, "stranded": [s._asdict() for s in stranded]}
        say_json(where | fleet | {"webhooks": webhooks, "blobs": blobs} | faults)
    else:
        say(f"Redis {masked(settings.url)}, namespace {settings.namespace}")
        say("Runs: " + ", ".join(f"{count} {name}" for name, count in runs.items()))
        if location:
            say(one_line(f"Blobs: values above {location.threshold:,} bytes go to {location.url}"))
        if webhooks:
            planners, senders = webhooks["coordinators"], webhooks["workers"]
            say(f"Webhooks: allowed by {counted(planners, 'coordinator')} and {counted(senders, 'worker')}")
        say("")
        say_table(
            ["PROCESS", "ROLE", "SLOTS", "QUEUES", "GRAPHS"],
            (
                [m.id, m.role, m.slots or None, ",".join(m.queues) or None, ",".join(own_graphs(m.graphs))]
                for m in members
            ),
        )
        say("")
        say_table(["QUEUE", "WAITING", "SLOTS"], (list(queue.values()) for queue in queues))
        remarks = [f"Problem: {text}" for text in problems] + [f"Warning: {text}" for text in warnings]
        for line in ["", *remarks] if remarks else ():
            say(one_line(line))
    raise typer.Exit(1 if problems else 0)


@with_settings("app", *CONNECTION, "webhook_prefixes")
def check(
    settings: Settings,
    graph: Annotated[
        list[str] | None, typer.Option(help="Check only this graph's runs. May be repeated.")
    ] = None,
    json: Json = False,
) -> None:
    """List the unfinished runs that this code could not continue. Exits with 1 if there are any."""
    with redirect_stdout(sys.stderr):  # What the module prints must not spoil the JSON.
        plans = load_plans(settings.app)
        with closing(open_store(settings)) as store:
            if unknown := sorted(set(graph or ()).difference(plans, store.graphs())):
                raise UnknownGraph(f"Neither the module nor the cluster has a graph named {unknown[0]!r}.")
            _check_schedules(store, plans, settings)
            verdicts = list(_verdicts(store, plans, graph))
    rows = [row for row in verdicts if row["reason"]]
    if json:
        say_json({"checked": len(verdicts), "stranded": rows})
    elif rows:
        say_table(["RUN", "GRAPH", "STATUS", "REASON"], (list(row.values()) for row in rows))
        say(f"\nThis code cannot continue {len(rows)} of {counted(len(verdicts), 'unfinished run')}.")
    else:
        say(f"Checked {counted(len(verdicts), 'unfinished run')}. This code strands none.")
    raise typer.Exit(1 if rows else 0)


def own_graphs(names: Iterable[str]) -> list[str]:
    """The names without that of the built-in graph, which is in no module and cannot be submitted."""
    return [name for name in names if name != WEBHOOK_GRAPH]


def _serving(members: Sequence[Member], graph: str) -> dict[str, Any]:
    roles = [member.role for member in members if graph in member.graphs]
    return {"coordinators": roles.count("coordinator"), "workers": roles.count("worker")}


def _blob_fields(location: Location) -> dict[str, Any]:
    """The check has a thread of its own, since a silent server or a hung mount would hold it for minutes."""
    answers: SimpleQueue[str | None] = SimpleQueue()

    def check_store() -> None:
        try:
            location.backend.check()
        except OrchestratorError as error:
            return answers.put(str(error))
        answers.put(None)

    background.spawn(check_store)
    try:
        error = answers.get(timeout=BLOB_CHECK_SECONDS)
    except Empty:
        error = f"It gave no answer within {BLOB_CHECK_SECONDS:g} s."
    return asdict(location) | {"error": error}


def _member_fields(member: Member) -> dict[str, Any]:
    """Only these, because a member also lists its webhook prefixes, which may hold tokens."""
    shown = {name: getattr(member, name) for name in ("id", "role", "graphs", "queues", "slots", "trouble")}
    return shown | {"graphs": own_graphs(member.graphs)}


def _check_schedules(store: Store, plans: Mapping[str, Plan], settings: Settings) -> None:
    """Raises if a coordinator would refuse the module's schedules, or nothing could run one."""
    prefixes = settings.allowed_webhooks or [
        prefix for member in store.members() for prefix in member.webhook_prefixes
    ]
    known = {None, *plans, *store.graphs()}
    for each in declarations(load_app(settings, runs_nodes=False).schedules, plans, prefixes):
        if unknown := {each.graph, each.attributes.then} - known:
            raise UnknownGraph(
                f"The schedule {each.name!r} names the graph {unknown.pop()!r}, "
                "which neither the module nor the cluster has."
            )


def _verdicts(
    store: Store, plans: Mapping[str, Plan], graphs: Sequence[str] | None
) -> Iterator[dict[str, str | None]]:
    for run_id in unfinished_ids(store):
        try:
            run = store.run(run_id)
        except UnreadableRecord as error:
            yield {"id": run_id, "graph": None, "status": None, "reason": str(error)}
            continue
        if run is None or run.status.finished or run.graph == WEBHOOK_GRAPH:
            continue
        if not graphs or run.graph in graphs:
            yield {
                "id": run_id,
                "graph": run.graph,
                "status": run.status,
                "reason": misfit(store, plans, run),
            }


def _problems(members: Sequence[Member], backlog: dict[str, int]) -> list[str]:
    found = []
    if not any(member.role == "coordinator" for member in members):
        found.append("No coordinator is alive. Start one: orchestrator coordinator -A MODULE")
    return found + [
        f"No worker serves the queue {queue}. Start one: orchestrator worker -A MODULE -Q {queue}"
        for queue in unserved_queues(backlog, members)
        if backlog[queue]
    ]


def _describe(stranded: StrandedRuns) -> Iterator[str]:
    """A problem for each reason, which names its runs."""
    graph, total, reasons = stranded
    hint = " (Only a process with --webhook-prefixes has this graph.)" if graph == WEBHOOK_GRAPH else ""
    for reason in dict.fromkeys(reasons.values()):
        named = [run_id for run_id in reasons if reasons[run_id] == reason][:EXAMPLES]
        which = ", ".join(named) if len(named) == total else f"among them {', '.join(named)}"
        yield f"The graph {graph} has {counted(total, 'stranded run')}: {which}. {reason}{hint}"
