"""The commands that describe the cluster."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict

import typer

from ..process.connect import open_store
from ..process.membership import queue_loads
from ..process.settings import Settings
from ..protocol.records import Member, Status
from ..store.redis.connection import masked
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
    """List processes, queues and risks in Redis. Exits with 1 if work cannot be done."""
    with closing(open_store(settings)) as store:
        members = sorted(store.members(), key=lambda member: (member.role, member.id))
        backlog, counts, warnings = store.backlog(), store.counts(), store.warnings()
        problems = _problems(members, backlog) + _graphs_without_process(store, members)
    runs = {each.value: counts.get(each, 0) for each in Status}
    queues = [load._asdict() for load in queue_loads(members, backlog)]
    if json:
        where = {"redis": masked(settings.url), "namespace": settings.namespace}
        fleet = {"members": [asdict(member) for member in members], "queues": queues, "runs": runs}
        say_json(where | fleet | {"problems": problems, "warnings": warnings})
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


def _problems(members: Sequence[Member], backlog: dict[str, int]) -> list[str]:
    found = []
    if not any(member.role == "coordinator" for member in members):
        found.append("No coordinator is alive. Start one: orchestrator coordinator -A MODULE")
    served = {queue for member in members for queue in member.queues}
    for queue in sorted(backlog.keys() - served):
        if backlog[queue]:
            found.append(
                f"No worker serves the queue {queue}. Start one: orchestrator worker -A MODULE -Q {queue}"
            )
    return found


def _graphs_without_process(store: Store, members: Sequence[Member]) -> list[str]:
    """A problem for each graph that has runs under way and that no live coordinator or worker has.

    This happens after a deploy that dropped the graph.
    """
    found = []
    for role in sorted({member.role for member in members}):
        known = {graph for member in members if member.role == role for graph in member.graphs}
        for graph in sorted(set(store.graphs()) - known):
            if any(
                store.runs(status=each, graph=graph, limit=1) for each in (Status.PENDING, Status.RUNNING)
            ):
                found.append(
                    f"Runs of {graph} are under way, and no {role} has that graph. "
                    f"Start one: orchestrator {role} -A MODULE"
                )
    return found
