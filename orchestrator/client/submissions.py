"""Checks and encodes what a run is submitted with."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from ..errors import GraphError, InvalidId, InvalidInput
from ..graph.compiled import CompiledGraph
from ..graph.plan import Plan
from ..protocol.attributes import MAX_LABELS, MAX_PRIORITY, Attributes
from ..protocol.durations import Deadline, deadline_of
from ..protocol.expressions import Inline, Stored, ValueExpr, is_inline
from ..protocol.ids import ValueId
from ..protocol.messages import RunSpec, UpdateKind
from ..protocol.options import INLINE_OPTIONS_BYTES
from ..protocol.records import Submission, Value
from ..protocol.summaries import WEBHOOK_GRAPH
from ..protocol.tenants import scoped
from ..values.blobs import Blobs, pack
from ..values.codec import Codec, Tree, dumps, plain
from .handle import checked_sender, new_run_id
from .session import checked_tenant, chosen_id, codec_of

FED: Any = object()
"""Stands for the input of a run that the client will feed a stream."""


class SubmitOptions(TypedDict, total=False):
    """The keyword arguments of `client.submit`."""

    run_id: str | None
    """Makes a repeat safe: the same graph, input and thread under the same id give the same run."""
    stream: bool
    """Make every node's chunks events, and pass streams between nodes as they are produced."""
    options: Mapping[str, Any] | None
    """What every node reads as `ctx.options`."""
    node_options: Mapping[str, Mapping[str, Any]] | None
    """Further options for single nodes or subgraphs, by path."""
    max_steps: int | None
    """Replaces the step limit of the top graph."""
    timeout: float | None
    """Seconds after which the run fails."""
    thread: str | None
    """The id of the thread of which the run is a turn."""
    if_busy: Literal["enqueue", "reject", "cancel", "dismiss"] | None
    """What to do if another turn holds the thread."""
    tenant: str | None
    """Whose run it is. Tenants have run ids and threads of their own, and take turns at the workers."""
    labels: Mapping[str, str] | None
    """Texts by which `client.runs` can find the run, and which nodes read as `ctx.labels`."""
    priority: int | None
    """From -100 to 100, and 0 by default. Within a tenant, the tasks of a higher priority go first."""
    delay: float | timedelta | datetime | None
    """How long the run stays pending before it starts, or until when."""
    then: Any
    """A graph, or its name, to start with this run's `RunSummary` each time that this run ends."""
    webhook: str | None
    """A URL to which that summary is posted each time."""
    by: str | None
    """Who submits the run, for its `requested` event."""


def plan_of(graph: Any) -> Plan:
    """The plan of a compiled graph, or of something that stands for one, such as an agent."""
    compiled = graph.as_node() if hasattr(type(graph), "as_node") else graph
    if not isinstance(compiled, CompiledGraph):
        hint = " Call compile(name=...) on it first." if hasattr(graph, "compile") else ""
        raise GraphError(f"Pass a compiled graph or its name, not a {type(graph).__name__}.{hint}")
    compiled.plan.check_runs_alone()
    return compiled.plan


def name_of(graph: Any) -> tuple[str, Plan | None]:
    """The name of a graph, and its plan unless only the name was given."""
    if isinstance(graph, str):
        return graph, None
    plan = plan_of(graph)
    if plan.name is None:
        raise GraphError("A client finds a graph by its name, and this one has none. Pass name= to compile.")
    return plan.name, plan


def prepare(
    name: str,
    plan: Plan | None,
    input: Any,
    uid: str,
    given: SubmitOptions,
    update: UpdateKind | None = None,
    blobs_of: Callable[[str], Blobs | None] = lambda _: None,
) -> tuple[RunSpec, Submission]:
    """Check and encode what a run is submitted with. The submission's text is left to be made of the spec."""
    _check(name, given)
    attributes, thread, own_id = _attributes(given), given.get("thread"), given.get("run_id")
    run_id = chosen_id(new_run_id() if own_id is None else own_id, scoped(attributes.tenant))
    codec = codec_of(plan)
    digest, values = uid, {}
    encoded: ValueExpr | None = None
    if input is not FED:
        merges = update == "merge" or (not update and thread is not None and (not plan or plan.on_state))
        declared = Any if plan is None else plan.state_type if update else plan.input_type
        blobs = blobs_of(run_id)
        text = pack(tree := codec.using(blobs).encode_input(input, merges, declared), blobs)
        encoded = Inline(tree)
        if not is_inline(text):
            encoded, values = Stored(ValueId(uid)), {uid: Value(text)}
        if own_id is not None:
            digest = _digest(name, thread, tree)
    options = _options(given.get("options"), "options", codec)
    node_options = {
        path: _options(each, f"node_options[{path!r}]", codec)
        for path, each in (given.get("node_options") or {}).items()
    }
    stored_options = None
    if (options or node_options) and len(text := dumps([options, node_options])) > INLINE_OPTIONS_BYTES:
        stored_options, options, node_options = ValueId(f"{uid}o"), None, {}
        values[stored_options] = Value(text)
    delay, start = _delay(given)
    delayed, if_busy = delay is not None or start is not None, given.get("if_busy")
    spec = RunSpec(
        uid=uid,
        input=encoded,
        stream=bool(given.get("stream")),
        options=options,
        node_options=node_options,
        stored_options=stored_options,
        max_steps=given.get("max_steps"),
        timeout=given.get("timeout"),
        update=update,
        delay=delay,
        start=start,
        supersedes=delayed and if_busy == "cancel",
        dismisses=delayed and if_busy == "dismiss",
        by=checked_sender(given.get("by")),
    )
    return spec, Submission(run_id, name, digest, "", values, thread, if_busy, attributes, delayed)


def _attributes(given: SubmitOptions) -> Attributes:
    priority, webhook = given.get("priority"), given.get("webhook")
    if priority is not None and not (type(priority) is int and abs(priority) <= MAX_PRIORITY):
        raise InvalidInput(
            f"priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}, not {priority!r:.80}."
        )
    if not isinstance(webhook, str | None):
        raise InvalidInput(f"webhook= takes a URL as a string, not a {type(webhook).__name__}.")
    then = None if given.get("then") is None else _startable(name_of(given["then"])[0])
    tenant, labels = checked_tenant(given.get("tenant")), checked_labels(given.get("labels"))
    return Attributes(tenant, labels, priority or 0, then=then, webhook=webhook)


def checked_labels(labels: object) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise InvalidInput(f"labels= takes a dict of up to {MAX_LABELS} strings, not {labels!r:.80}.")
    for key, text in labels.items():
        if not (isinstance(key, str) and 0 < len(key) <= 64 and key.isprintable() and "=" not in key):
            raise InvalidInput(f"A label's key is 1 to 64 printable characters with no '=', not {key!r:.80}.")
        if not (isinstance(text, str) and len(text) <= 256):
            raise InvalidInput(
                f"The label {key!r} must be a string of up to 256 characters, not {text!r:.80}."
            )
    return {str.__str__(key): str.__str__(text) for key, text in labels.items()}


def _delay(given: SubmitOptions) -> Deadline:
    if (delay := given.get("delay")) is None:
        return Deadline(None, None)
    if given.get("if_busy") == "reject":
        raise InvalidInput("A delayed turn joins its thread later, so it cannot have if_busy='reject'.")
    try:
        return deadline_of(delay, "delay=")
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def _startable(graph: str) -> str:
    if graph == WEBHOOK_GRAPH:  # Or anybody who can submit could have a body of their own signed.
        raise InvalidInput(f"Only the end of a run with webhook= starts {WEBHOOK_GRAPH!r}.")
    return graph


def _digest(name: str, thread: str | None, input: Tree) -> str:
    """What tells a repeat of a submission from another submission under the same run id."""
    try:
        text = json.dumps([name, thread, plain(input)], sort_keys=True)
    except ValueError:  # Python refuses to print an int of thousands of digits.
        text = json.dumps([name, thread, input], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def checked_thread(thread: Any) -> str:
    if not isinstance(thread, str):
        raise InvalidId(f"A thread's id must be a string, not {thread!r:.80}.")
    return thread


def _check(name: str, given: SubmitOptions) -> None:
    _startable(name)
    if unknown := [option for option in given if option not in SubmitOptions.__annotations__]:
        raise TypeError(
            f"submit has no option {unknown[0]!r}. Use {', '.join(SubmitOptions.__annotations__)}."
        )
    max_steps, timeout, if_busy = given.get("max_steps"), given.get("timeout"), given.get("if_busy")
    if max_steps is not None and (type(max_steps) is not int or max_steps < 1):
        raise InvalidInput(f"max_steps must be a whole number, at least 1, not {max_steps!r}.")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise InvalidInput(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    if if_busy not in (None, "enqueue", "reject", "cancel", "dismiss"):
        raise InvalidInput(f"if_busy must be 'enqueue', 'reject', 'cancel' or 'dismiss', not {if_busy!r}.")
    if given.get("thread") is not None:
        checked_thread(given["thread"])
    elif if_busy is not None:
        raise InvalidInput("if_busy is about a thread. Pass thread= as well.")
    if not isinstance(given.get("node_options") or {}, Mapping):
        raise InvalidInput("node_options must be a dict from node paths to dicts of options.")


def _options(options: Any, what: str, codec: Codec) -> Tree:
    if options is None:
        return None
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise InvalidInput(f"{what} must be a dict with string keys, not a {type(options).__name__}.")
    return codec.encode_input(dict(options))
