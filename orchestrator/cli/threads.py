"""The commands that list, prune and delete threads."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from .. import Client, Thread
from ..errors import OrchestratorError
from ..process.settings import Settings
from .connecting import connect
from .options import CONNECTION, GraphName, Json, Limit, with_settings
from .output import complain, counted, one_line, say, say_json, say_table

Tenant = Annotated[str | None, typer.Option(help="The threads' tenant. Without it, they have no tenant.")]
ThreadId = Annotated[str, typer.Argument(metavar="THREAD", help="The thread's id.")]


@with_settings(*CONNECTION)
def list_threads(
    settings: Settings,
    graph: GraphName,
    tenant: Tenant = None,
    forks: Annotated[bool, typer.Option("--forks", help="Give the ids of each thread's forks too.")] = False,
    limit: Limit = 1000,
    json: Json = False,
) -> None:
    """List a graph's threads, in the order of their ids."""
    with connect(settings) as client:
        found = client.threads(graph, tenant=tenant, limit=limit + 1)
        rows: list[dict[str, Any]] = [{"id": thread} for thread in found[:limit]]
        for row in rows if forks else ():
            row["forks"] = [run.id for run in client.thread(graph, row["id"], tenant=tenant).forks(None)]
    if json:
        say_json(rows)
    elif forks:
        say_table(["THREAD", "FORKS"], ([row["id"], ",".join(row["forks"]) or None] for row in rows))
    else:
        say_table(["THREAD"], ([row["id"]] for row in rows))
    if len(found) > limit:
        complain("There are more. Raise --limit.")


@with_settings(*CONNECTION)
def delete(
    settings: Settings,
    graph: GraphName,
    thread_id: ThreadId,
    tenant: Tenant = None,
    forks: Annotated[bool, typer.Option("--forks", help="Remove its forks too, finished or not.")] = False,
    json: Json = False,
) -> None:
    """Remove a thread, with its state and its turns."""
    with connect(settings) as client:
        thread = _find(client, graph, thread_id, tenant)
        has_forks = bool(thread.forks(1))
        thread.delete(forks=forks)
    if json:
        say_json({"id": thread_id, "status": "deleted"})
    else:
        say(one_line(f"Thread {thread_id} is deleted."))
    if has_forks and not forks:
        complain("Its forks still have copies of its state. To remove them, repeat this with --forks.")


@with_settings(*CONNECTION)
def prune(
    settings: Settings,
    graph: GraphName,
    thread_id: ThreadId,
    keep: Annotated[int, typer.Option(min=0, help="How many of the latest turns keep their states.")] = 0,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Free the old versions of a thread's state."""
    with connect(settings) as client:
        freed = _find(client, graph, thread_id, tenant).prune(keep)
    if json:
        say_json({"id": thread_id, "freed": freed})
    else:
        say(one_line(f"Freed {counted(freed, 'version')} of the state of thread {thread_id}."))


def _find(client: Client, graph: str, thread_id: str, tenant: str | None) -> Thread:
    thread = client.thread(graph, thread_id, tenant=tenant)
    if not (thread.runs(1) or thread.forks(1) or thread_id in client.threads(graph, tenant=tenant)):
        raise OrchestratorError(
            f"The graph {graph!r} has no thread {thread_id!r}. Check --tenant and --namespace."
        )
    return thread
