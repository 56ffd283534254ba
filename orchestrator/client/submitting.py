"""Starts runs."""

from __future__ import annotations

import hashlib
import json
import math
import secrets
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from ..errors import GraphError, InvalidId, InvalidInput, RunConflict, ThreadBusy, UnknownGraph
from ..execution import tracing
from ..graph.compiled import CompiledGraph
from ..graph.plan import Plan
from ..protocol.expressions import INLINE_BYTES, Inline, Stored, ValueExpr
from ..protocol.format import write
from ..protocol.ids import ValueId
from ..protocol.messages import Request, RunSpec
from ..protocol.options import INLINE_OPTIONS_BYTES
from ..protocol.records import Submission, Value
from ..values.codec import Codec, Tree, dumps, plain
from .handle import Handle, new_run_id
from .session import Session, checked_id, codec_of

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
    if_busy: Literal["enqueue", "reject", "cancel"] | None
    """What to do if another turn holds the thread."""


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


def submit(
    session: Session,
    name: str,
    plan: Plan | None,
    input: Any,
    update: Literal["merge", "replace"] | None = None,
    chunks_only: bool = False,
    /,
    **given: Unpack[SubmitOptions],
) -> Handle:
    """Store a new run. `update` and `chunks_only` are internal, and are described in `RunSpec`."""
    session.check_open()
    _check(given)
    thread, chosen_id = given.get("thread"), given.get("run_id")
    run_id = new_run_id() if chosen_id is None else checked_id(chosen_id)
    plan = session.plan(name, plan)
    codec = codec_of(plan)
    uid = secrets.token_hex(8)
    digest, values = uid, {}
    encoded: ValueExpr | None = None
    if input is not FED:
        merges = update == "merge" or (not update and thread is not None and (not plan or plan.on_state))
        declared = Any if plan is None else plan.state_type if update else plan.input_type
        text = dumps(tree := codec.encode_input(input, merges, declared))
        encoded = Inline(tree)
        if len(text) > INLINE_BYTES:
            encoded, values = Stored(ValueId(uid)), {uid: Value(text)}
        if chosen_id is not None:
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
    spec = RunSpec(
        uid=uid,
        input=encoded,
        stream=bool(given.get("stream")),
        chunks_only=chunks_only,
        options=options,
        node_options=node_options,
        stored_options=stored_options,
        max_steps=given.get("max_steps"),
        timeout=given.get("timeout"),
        update=update,
    )
    store = session.store
    with session.starting(run_id), tracing.submission(name, run_id, spec):
        text = write(Request("submit", spec=spec))
        submission = Submission(run_id, name, digest, text, values, thread, given.get("if_busy"))
        verdict, busy = store.submit(submission)
    if verdict == "unknown_graph":
        known = ", ".join(map(repr, store.graphs()[:30]))
        raise UnknownGraph(
            f"No coordinator has registered a graph named {name!r}. "
            + (f"The graphs are {known}." if known else "Start one with this Redis URL and namespace.")
        )
    if verdict == "conflict":
        raise RunConflict(
            f"The run id {run_id!r} was used with another graph, input or thread.", run_id=run_id
        )
    if verdict == "busy":
        raise thread_busy(session, name, plan, thread, busy or "")
    return Handle(session, run_id, plan).of(name, thread)


def _digest(name: str, thread: str | None, input: Tree) -> str:
    """What tells a repeat of a submission from another submission under the same run id."""
    try:
        text = json.dumps([name, thread, plain(input)], sort_keys=True)
    except ValueError:  # Python refuses to print an int of thousands of digits.
        text = json.dumps([name, thread, input], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def thread_busy(session: Session, name: str, plan: Plan | None, thread: str | None, turn: str) -> ThreadBusy:
    return ThreadBusy(
        f"Thread {thread!r} is held by run {turn!r}. Resume or cancel that run, or wait for it. "
        "A turn can also be submitted with if_busy='enqueue' or 'cancel'.",
        run=session.wrap(Handle(session, turn, plan).of(name, thread)),
    )


def checked_thread(thread: Any) -> str:
    if not isinstance(thread, str):
        raise InvalidId(f"A thread's id must be a string, not {thread!r:.80}.")
    return thread


def _check(given: SubmitOptions) -> None:
    if unknown := [name for name in given if name not in SubmitOptions.__annotations__]:
        raise TypeError(
            f"submit has no option {unknown[0]!r}. Use {', '.join(SubmitOptions.__annotations__)}."
        )
    max_steps, timeout, if_busy = given.get("max_steps"), given.get("timeout"), given.get("if_busy")
    if max_steps is not None and (type(max_steps) is not int or max_steps < 1):
        raise InvalidInput(f"max_steps must be a whole number, at least 1, not {max_steps!r}.")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise InvalidInput(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    if if_busy not in (None, "enqueue", "reject", "cancel"):
        raise InvalidInput(f"if_busy must be 'enqueue', 'reject' or 'cancel', not {if_busy!r}.")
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
