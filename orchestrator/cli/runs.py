"""The commands that start, look at and steer runs."""

from __future__ import annotations

from contextlib import closing
from dataclasses import asdict
from typing import Annotated, Any

import typer

from .. import Client, Run
from ..errors import OrchestratorError, RunCancelled, RunFailed, UnknownRun, UnreadableRecord
from ..execution import tracing
from ..process.connect import open_store
from ..process.log_output import without_passwords
from ..process.settings import Settings
from ..protocol.records import RunRecord, Status
from ..store.roles import Store
from . import timeline
from .inputs import FORMS, Input, read_json
from .options import CONNECTION, GraphName, Json, with_settings
from .output import as_json, complain, duration, moment, one_line, say, say_json, say_table
from .watching import follow_run

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Show events until the run pauses or ends.")]
State = Annotated[str | None, typer.Option(metavar="JSON", help=f"A new state: {FORMS}.")]
Limit = Annotated[int, typer.Option(min=1, help="The most rows to show.")]

PAGE = 500


@with_settings(*CONNECTION)
def submit(
    settings: Settings,
    graph: GraphName,
    input: Input,
    run_id: Annotated[str | None, typer.Option(help="An id that makes repeating this command safe.")] = None,
    thread: Annotated[str | None, typer.Option(help="The thread that this run is a turn of.")] = None,
    timeout: Annotated[float | None, typer.Option(min=0.001, help="Fail after this many seconds.")] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Make every node's chunks events.")] = False,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Start a run on the cluster and print its id."""
    value = read_json(input)
    tracing.export("client")
    with _client(settings) as client:
        run = client.submit(graph, value, run_id=run_id, thread=thread, timeout=timeout, stream=stream)
        _report(run, follow, json, new=True)


@with_settings(*CONNECTION)
def list_runs(
    settings: Settings,
    status: Annotated[Status | None, typer.Option(help="Only runs that have this status.")] = None,
    graph: Annotated[str | None, typer.Option(help="Only runs of this graph.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only turns of this thread. Needs --graph.")] = None,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="Only runs older than this one.")] = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    if thread is not None and graph is None:
        raise OrchestratorError("A thread belongs to a graph. Give --graph as well.")
    found: list[RunRecord] = []
    with closing(open_store(settings)) as store:
        last = None if before is None else _find_run(store, before)
        while len(found) <= limit:
            size = min(PAGE, limit + 1 - len(found))
            if not (page := store.runs(status=status, graph=graph, thread=thread, before=last, limit=size)):
                break
            found += page
            last = page[-1]
    shown = found[:limit]
    if json:
        say_json([_run_fields(run) for run in shown])
        return
    say_table(
        ["RUN", "GRAPH", "STATUS", "CREATED", "TOOK", "THREAD"],
        ([run.id, run.graph, run.status, moment(run.created), _took(run), run.thread] for run in shown),
    )
    if len(found) > limit:
        complain(f"There are more. Add: --before {shown[-1].id}")


@with_settings(*CONNECTION)
def show(settings: Settings, run_id: RunId, limit: Limit = 100, json: Json = False) -> None:
    """Show a run's timeline, and its result or what it is waiting for."""
    with closing(open_store(settings)) as store, _client(settings) as client:
        record = _find_run(store, run_id)
        attempts = timeline.attempts(store, record)
        waits = timeline.waits(store, record)
        run = client.run(run_id)
        open_interrupts, usage = run.interrupts(), run.usage()
        outcome = _outcome(run) if record.status.finished else {}
    if json:
        details = {"waiting_for": waits, "interrupts": [_interrupt_fields(each) for each in open_interrupts]}
        spent = {"usage": usage.model_dump()}
        say_json(
            _run_fields(record)
            | outcome
            | details
            | spent
            | {"attempts": [asdict(each) for each in attempts]}
        )
        return
    thread = "" if record.thread is None else f", thread {record.thread}"
    say(
        one_line(
            f"Run {record.id} of {record.graph}{thread}: {record.status}, created {moment(record.created)}"
        )
    )
    if attempts:
        say("")
        timeline.draw(attempts[-limit:])
        say(
            f"{len(attempts) - limit} earlier attempts need a higher --limit.\n"
            if len(attempts) > limit
            else ""
        )
    for model, used in usage.by_model.items():
        cost = "cost unknown" if used.cost is None else f"${used.cost:.4f}"
        tokens = f"{used.input_tokens:,} tokens in, {used.output_tokens:,} out"
        say(
            one_line(
                f"Model {model}: {used.calls:,} {'call' if used.calls == 1 else 'calls'}, {tokens}, {cost}"
            )
        )
    for wait in waits:
        say(one_line(f"Waiting for {wait}"))
    for each in open_interrupts:
        say(one_line(f"Waiting for an answer to {each.id} at {each.node}: {as_json(each.info)}"))
    if "result" in outcome:
        say(f"Result: {as_json(outcome['result'])}")
    elif outcome:
        say(f"{outcome['error']['type']}: {outcome['error']['message']}")


@with_settings(*CONNECTION)
def watch(settings: Settings, run_id: RunId, json: Json = False) -> None:
    """Show a run's events, live, until it pauses or ends."""
    with _client(settings) as client:
        follow_run(client.run(run_id), json)


@with_settings(*CONNECTION)
def resume(
    settings: Settings,
    run_id: RunId,
    answer: Annotated[str | None, typer.Argument(help=f"The answer: {FORMS}.")] = None,
    interrupt: Annotated[str | None, typer.Option(metavar="ID", help="Which interrupt it answers.")] = None,
    state: State = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers, for the run's log.")] = None,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Answer an interrupt, or carry on with a paused run."""
    values, options = [] if answer is None else [read_json(answer)], _state(state)
    if interrupt is not None:
        options["answers"] = {interrupt: values.pop() if values else None}
    with _client(settings) as client:
        run = client.run(run_id)
        run.resume(*values, by=by, **options)
        _report(run, follow, json)


@with_settings(*CONNECTION)
def cancel(settings: Settings, run_id: RunId, json: Json = False) -> None:
    """Stop a run and its tasks."""
    with _client(settings) as client:
        run = client.run(run_id)
        run.cancel()
        _report(run, False, json)


@with_settings(*CONNECTION)
def retry(settings: Settings, run_id: RunId, follow: Follow = False, json: Json = False) -> None:
    """Carry on with a failed or cancelled run. Tasks that finished do not run again."""
    with _client(settings) as client:
        run = client.run(run_id)
        run.retry()
        _report(run, follow, json)


@with_settings(*CONNECTION)
def fork(
    settings: Settings,
    run_id: RunId,
    step: Annotated[int, typer.Argument(help="The step to carry on from.")],
    state: State = None,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Start a new run from one of a run's steps, and print its id."""
    options = _state(state)
    with _client(settings) as client:
        _report(client.run(run_id).fork(step, **options), follow, json, new=True)


@with_settings(*CONNECTION)
def delete(
    settings: Settings,
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN...", help="The runs' ids.")],
    json: Json = False,
    force: Annotated[bool, typer.Option("--force", help="Cancel and remove unfinished runs too.")] = False,
) -> None:
    """Remove finished runs, with their events and values. Stops at the first that cannot be removed."""
    with closing(open_store(settings)) as store, _client(settings) as client:
        for run_id in run_ids:
            try:
                _find_run(store, run_id)
                client.run(run_id).delete(force=force)
            except UnreadableRecord:
                if not store.delete(run_id):  # The store removes a run whose own record is damaged.
                    raise
            say(as_json({"id": run_id, "status": "deleted"}) if json else f"Run {run_id} is deleted.")


@with_settings(*CONNECTION)
def interrupts(settings: Settings, limit: Limit = 100, json: Json = False) -> None:
    """List the questions that runs are waiting on."""
    with _client(settings) as client:
        open_interrupts = list(client.interrupts(limit=limit))
    if json:
        say_json([_interrupt_fields(each) for each in open_interrupts])
    else:
        say_table(
            ["RUN", "INTERRUPT", "NODE", "DEADLINE", "INFO"],
            (
                [i.run_id, i.id, i.node, i.deadline and moment(i.deadline), as_json(i.info)]
                for i in open_interrupts
            ),
        )


def _client(settings: Settings) -> Client:
    return Client(settings.url, namespace=settings.namespace, min_replicas=settings.min_replicas)


def _find_run(store: Store, run_id: str) -> RunRecord:
    record = store.run(run_id)
    if record is None:
        raise UnknownRun(f"There is no run {run_id!r}. It may have expired, or be in another --namespace.")
    return record


def _state(argument: str | None) -> dict[str, Any]:
    return {} if argument is None else {"state": read_json(argument)}


def _report(run: Run[Any], follow: bool, json: bool, *, new: bool = False) -> None:
    if follow:
        if new:
            complain(f"Run {run.id}")
        follow_run(run, json)
    elif json:
        say_json({"id": run.id, "status": run.status()})
    else:
        say(run.id if new else f"Run {run.id} is {run.status()}.")


def _run_fields(run: RunRecord) -> dict[str, Any]:
    return {name: getattr(run, name) for name in ("id", "graph", "thread", "status", "created", "updated")}


def _took(run: RunRecord) -> str | None:
    return duration(run.updated - run.created) if run.status.finished else None


def _interrupt_fields(interrupt: Any) -> dict[str, Any]:
    return {name: getattr(interrupt, name) for name in ("id", "run_id", "node", "info", "deadline")}


def _outcome(run: Run[Any]) -> dict[str, Any]:
    try:
        return {"result": run.result(timeout=0)}
    except (RunFailed, RunCancelled) as error:
        message = without_passwords(str(error))
        return {"error": {"type": type(error).__name__, "node": error.node, "message": message}}
