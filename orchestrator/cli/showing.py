"""The commands that look at one run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Annotated, Any, NamedTuple

import typer

from .. import AttemptInfo, Client, ErrorInfo, Run, RunSummary, RunUsage
from ..error_text import without_passwords
from ..errors import RunCancelled, RunConflict, RunFailed, ThreadPruned, UnknownRun
from ..process.settings import Settings
from ..protocol.summaries import WEBHOOK_GRAPH
from . import timeline
from .connecting import connect, find_run
from .options import CONNECTION, Json, Limit, RunId, RunTenant, with_settings
from .output import as_json, complain, counted, moment, one_line, say, say_json
from .summaries import (
    describe_error,
    describe_progress,
    describe_wait,
    error_fields,
    interrupt_fields,
    run_fields,
)
from .watching import follow_run


class _Child(NamedTuple):
    """A fork, a follow-up run or a webhook delivery."""

    run: RunSummary
    last_failure: ErrorInfo | None
    follows: bool
    """Whether it has an input of its own, as a fork has not."""


@with_settings(*CONNECTION)
def show(
    settings: Settings,
    run_id: RunId,
    values: Annotated[
        bool, typer.Option("--values", help="Show the run's input, and each attempt's input and output.")
    ] = False,
    tenant: RunTenant = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """Show a run's timeline and failures, the runs that it started, and its result or what it waits for."""
    with connect(settings) as client:
        run = find_run(client, run_id, tenant)
        summary, attempts = run.summary(), run.attempts(limit=None)
        waits = [*map(describe_wait, summary.waiting), *run.obstacles()]
        open_interrupts, usage = run.interrupts(), run.usage()
        children = [_child(client, each) for each in client.runs(parent=run.id, limit=None)]
        outcome = _outcome(run) if summary.status.finished else {}
        given = _read(input=run.input) if values else {}
        seen = {
            each.id: _read(input=each.input, output=each.output)
            for each in (attempts if json else attempts[-limit:])
            if values
        }
    rows = [timeline.row_of(each, summary.created) for each in attempts]
    if json:
        own = {name: value for name, value in run_fields(summary).items() if name != "error"}
        details = {
            "waiting_for": waits,
            "interrupts": [interrupt_fields(each) for each in open_interrupts],
            "usage": usage.model_dump(),
            "attempts": [
                asdict(row) | {"error": error_fields(each.error)} | seen.get(each.id, {})
                for each, row in zip(attempts, rows, strict=True)
            ],
            "children": [_child_fields(each) for each in children if each.run.graph != WEBHOOK_GRAPH],
            "deliveries": [_child_fields(each) for each in children if each.run.graph == WEBHOOK_GRAPH],
        }
        say_json(own | given | outcome | details)
        return
    for line in _heading(summary):
        say(one_line(line))
    if attempts:
        say("")
        timeline.draw(rows[-limit:])
        earlier = len(attempts) - limit
        say(f"{earlier} earlier attempts need a higher --limit.\n" if earlier > 0 else "")
    failed = [each for each in attempts if each.error]
    lines = [
        *(f"Input: {as_json(value)}" for value in given.values()),
        *(
            f"{_label(each)}, {name}: {as_json(value)}"
            for each in attempts
            for name, value in seen.get(each.id, {}).items()
        ),
        *(f"{_label(each)}, {each.outcome}: {_reason(each)}" for each in failed[-limit:]),
        *([f"{len(failed) - limit} earlier failures need a higher --limit."] if failed[limit:] else []),
        *(_describe_usage(model, used) for model, used in usage.by_model.items()),
        *(_describe_child(summary, each) for each in children[:limit]),
        *([f"{len(children) - limit} earlier runs need a higher --limit."] if children[limit:] else []),
        *(f"Waiting for {wait}" for wait in waits),
        *(f"Waiting for an answer to {i.id} at {i.node}: {as_json(i.info)}" for i in open_interrupts),
    ]
    for line in lines:
        say(one_line(line))
    if "result" in outcome:
        say(f"Result: {as_json(outcome['result'])}")
    elif "pruned" in outcome:
        say("The result is gone, because the thread was pruned.")
    elif outcome:
        say(f"{outcome['error']['type']}: {outcome['error']['message']}")


@with_settings(*CONNECTION)
def watch(settings: Settings, run_id: RunId, tenant: RunTenant = None, json: Json = False) -> None:
    """Show a run's events, live, until it pauses or ends."""
    with connect(settings) as client:
        follow_run(find_run(client, run_id, tenant), json)


@with_settings(*CONNECTION)
def failures(
    settings: Settings,
    run_id: RunId,
    after: Annotated[int, typer.Option(min=0, metavar="NUMBER", help="Only those after this failure.")] = 0,
    tenant: RunTenant = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """Show the items whose failures a run has collected, with their tracebacks."""
    with connect(settings) as client:
        found = find_run(client, run_id, tenant).failures(limit=limit + 1, after=after)
    shown = found[:limit]
    if json:
        names = "number", "node", "index", "outer_indexes", "item"
        say_json(
            [{n: getattr(each, n) for n in names} | {"error": error_fields(each.error)} for each in shown]
        )
        return
    for each in shown:
        place = "".join(f"[{index}]" for index in (*each.outer_indexes, each.index))
        say(one_line(f"{each.number}. {each.node}{place}: {as_json(each.item):.200}"))
        for line in [describe_error(each.error), *without_passwords(each.error.traceback).splitlines()]:
            say(f"    {one_line(line)}")
    if not found:
        say("There are no failed items.")
    elif len(found) > limit:
        complain(f"There are more. Add: --after {shown[-1].number}")


def _read(**readers: Callable[[], Any]) -> dict[str, Any]:
    """The values that there are. An attempt that failed has no output, and a fork has no input."""
    found = {}
    for name, read in readers.items():
        with suppress(RunConflict, ThreadPruned):
            found[name] = read()
    return found


def _label(attempt: AttemptInfo) -> str:
    return f"Step {attempt.step}, {timeline.name_of(attempt)}, attempt {attempt.attempt}"


def _reason(attempt: AttemptInfo) -> str:
    assert attempt.error
    return describe_error(replace(attempt.error, node=None))


def _heading(run: RunSummary) -> Iterator[str]:
    thread = "" if run.thread is None else f", thread {run.thread}"
    yield f"Run {run.id} of {run.graph}{thread}: {run.status}, created {moment(run.created)}"
    labels = ", ".join(f"{key}={value}" for key, value in run.labels.items())
    facts = {"Tenant": run.tenant, "Labels": labels, "Priority": run.priority, "Parent": run.parent}
    yield from (f"{name}: {value}" for name, value in facts.items() if value)
    if run.progress:
        yield f"Items: {describe_progress(run.progress)}"


def _describe_usage(model: str, used: RunUsage) -> str:
    cost = "cost unknown" if used.cost is None else f"${used.cost:.4f}"
    tokens = f"{used.input_tokens:,} tokens in, {used.output_tokens:,} out"
    return f"Model {model}: {counted(used.calls, 'call')}, {tokens}, {cost}"


def _child(client: Client, run: RunSummary) -> _Child:
    # The log of a user's run can be long, and is not worth reading once the run is over.
    in_log = run.error is None and (run.graph == WEBHOOK_GRAPH or not run.status.finished)
    errors, follows = [run.error], False
    with suppress(UnknownRun):
        handle = client.run(run.id)
        errors += [each.error for each in handle.attempts(failed=True, limit=None)] if in_log else []
        follows = bool(_read(input=handle.input))
    return _Child(run, errors[-1] and replace(errors[-1], traceback=""), follows)


def _child_fields(child: _Child) -> dict[str, Any]:
    return run_fields(child.run) | {"last_failure": error_fields(child.last_failure)}


def _describe_child(parent: RunSummary, child: _Child) -> str:
    run = child.run
    if run.graph == WEBHOOK_GRAPH:
        what = f"Webhook delivery {run.id}"
    elif run.graph != parent.graph:
        what = f"Follow-up run {run.id} of {run.graph}"
    else:
        what = f"{'Follow-up run' if child.follows else 'Fork'} {run.id}"
    failure = f". Last failure: {describe_error(child.last_failure)}" if child.last_failure else ""
    return f"{what}: {run.status}{failure}"


def _outcome(run: Run[Any]) -> dict[str, Any]:
    try:
        return {"result": run.result(timeout=0)}
    except ThreadPruned:
        return {"pruned": True}
    except (RunFailed, RunCancelled) as error:
        message = without_passwords(str(error))
        return {"error": {"type": type(error).__name__, "node": error.node, "message": message}}
