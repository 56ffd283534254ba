"""The commands that describe the cluster."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from typing import Annotated

import typer

from ..engine.stranding import misfit, unfinished_ids
from ..errors import UnknownGraph, UnreadableRecord
from ..graph.plan import Plan
from ..process.connect import open_store
from ..process.loading import load_plans
from ..process.membership import queue_loads
from ..process.settings import Settings
from ..process.waiting import EXAMPLES, stranded_runs, unserved_queues
from ..protocol.records import Member, Status, StrandedRuns
from ..store.redis.url import masked
from ..store.roles import Store
from .options import CONNECTION, Json, with_settings
from .output import one_line, say, say_json, say_table


@with_settings(*CONNECTION)
def graphs(settings: Settings, json: Json = False) -> None:
    """List the registered graphs. Shows how many live processes have each."""
    with closing(open_store(settings)) as store:
        names, members = sorted(store.graphs()), store.members()

    def count(role: str, name: str) -> int:
        return sum(member.role == role and name in member.graphs for member in members)

    rows = [
        {"name": n, "coordinators": count("coordinator", n), "workers": count("worker", n)} for n in names
    ]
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
    problems = _problems(members, backlog) + [text for each in stranded for text in _describe(each)]
    for member in members:
        if member.trouble and member.slots:
            warnings.append(f"The worker {member.id} has lost slots. {member.trouble}")
        elif member.trouble:
            problems.append(f"The worker {member.id} takes no tasks. {member.trouble}")
    runs = {each.value: counts.get(each, 0) for each in Status}
    queues = [load._asdict() for load in queue_loads(members, backlog)]
    if json:
        where = {"redis": masked(settings.url), "namespace": settings.namespace}
        fleet = {"members": [asdict(member) for member in members], "queues": queues, "runs": runs}
        faults = {"problems": problems, "warnings": warnings, "stranded": [s._asdict() for s in stranded]}
        say_json(where | fleet | faults)
    else:
        say(f"Redis {masked(settings.url)}, namespace {settings.namespace}")
        say("Runs: " + ", ".join(f"{count} {name}" for name, count in runs.items()) + "\n")
        say_table(
            ["PROCESS", "ROLE", "SLOTS", "QUEUES", "GRAPHS"],
            (
                [m.id, m.role, m.slots or None, ",".join(m.queues) or None, ",".join(m.graphs)]
                for m in members
            ),
        )
        say("")
        say_table(["QUEUE", "WAITING", "SLOTS"], (list(queue.values()) for queue in queues))
        remarks = [f"Problem: {text}" for text in problems] + [f"Warning: {text}" for text in warnings]
        for line in ["", *remarks] if remarks else ():
            say(one_line(line))
    raise typer.Exit(1 if problems else 0)


@with_settings("app", *CONNECTION)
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
            verdicts = list(_verdicts(store, plans, graph))
    rows = [row for row in verdicts if row["reason"]]
    if json:
        say_json({"checked": len(verdicts), "stranded": rows})
    elif rows:
        say_table(["RUN", "GRAPH", "STATUS", "REASON"], (list(row.values()) for row in rows))
        say(f"\nThis code cannot continue {len(rows)} of {_runs(len(verdicts), 'unfinished run')}.")
    else:
        say(f"Checked {_runs(len(verdicts), 'unfinished run')}. This code strands none.")
    raise typer.Exit(1 if rows else 0)


def _verdicts(
    store: Store, plans: Mapping[str, Plan], graphs: Sequence[str] | None
) -> Iterator[dict[str, str | None]]:
    for run_id in unfinished_ids(store):
        try:
            run = store.run(run_id)
        except UnreadableRecord as error:
            yield {"id": run_id, "graph": None, "status": None, "reason": str(error)}
            continue
        if run and not run.status.finished and (not graphs or run.graph in graphs):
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
    for reason in dict.fromkeys(reasons.values()):
        named = [run_id for run_id in reasons if reasons[run_id] == reason][:EXAMPLES]
        which = ", ".join(named) if len(named) == total else f"among them {', '.join(named)}"
        yield f"The graph {graph} has {_runs(total, 'stranded run')}: {which}. {reason}"


def _runs(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
