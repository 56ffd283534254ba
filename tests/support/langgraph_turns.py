"""Plays a case's turns under plain LangGraph or through a client, and gives what can be compared."""

import asyncio
import json
import re
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Interrupt, Send

from orchestrator import Interrupted, RunFailed, to_jsonable
from orchestrator.integrations.langgraph.reading import ThreadReader
from orchestrator.integrations.langgraph.request import CommandRequest

MODES = ["values", "updates", "messages-tuple", "custom", "tasks", "checkpoints"]

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")


def plain(graph, turns, subgraphs):
    return asyncio.run(_plain(graph.copy({"checkpointer": InMemorySaver()}), turns, subgraphs))


async def _plain(graph, turns, subgraphs):
    thread, played = {"thread_id": "t"}, []
    modes = [mode.removesuffix("-tuple") for mode in MODES]
    for turn in turns:
        history = [_snapshot(each) async for each in graph.aget_state_history({"configurable": thread})]
        turn = _filled(turn, history, _snapshot(await graph.aget_state({"configurable": thread})))
        config = {**turn.get("config", {}), "configurable": thread | turn.get("checkpoint", {})}
        given = CommandRequest(**turn["command"]).command() if "command" in turn else turn.get("input")
        names = "context", "interrupt_before", "interrupt_after", "durability"
        options, parts, error = {name: turn[name] for name in names if name in turn}, [], None
        try:
            if update := turn.get("update_state"):
                await graph.aupdate_state(config, update["values"], update.get("as_node"))
            else:
                async for part in graph.astream(
                    given, config, stream_mode=modes, subgraphs=subgraphs, **options
                ):
                    ns, mode, data = part if subgraphs else ((), *part)
                    parts.append((MODES[modes.index(mode)], list(ns), _json(data)))
        except Exception as failure:
            error = type(failure).__name__
        state = _snapshot(await graph.aget_state({"configurable": thread}, subgraphs=True))
        played.append(_turn(parts, error, state))
    history = [_snapshot(each) async for each in graph.aget_state_history({"configurable": thread})]
    return _without_ids({"turns": played, "history": list(map(_state, history))})


def through(client, name, turns, subgraphs, crash=None):
    """Also gives how many attempts were lost."""
    thread, played, lost = str(uuid.uuid4()), [], 0

    def reader():
        return ThreadReader(client.thread(name, thread).records, thread)

    for turn in turns:
        turn = _filled(turn, reader().history(limit=1000), reader().state())
        request = {key: turn[key] for key in turn.keys() - {"input"}}
        request |= {"stream_mode": MODES, "stream_subgraphs": subgraphs}
        labels, error = {"crash": str(crash)} if crash else {}, None
        run = client.submit(
            name,
            turn.get("input"),
            thread=thread,
            if_busy="dismiss",
            labels=labels,
            options={"langgraph": request},
        )
        try:
            run.result(60)
        except Interrupted:
            pass
        except RunFailed as failure:
            error = failure.type
        events = list(run.events())
        lost += sum(event.kind == "node_started" and event.node == "graph" for event in events) - 1
        void, read = {event.stream for event in events if event.kind == "attempt_retracted"}, reader()
        parts = [part for event in events if event.stream not in void and (part := read.part(event))]
        played.append(_turn(parts, error, read.state(subgraphs=True)))
    return _without_ids({"turns": played, "history": list(map(_state, reader().history(limit=1000)))}), lost


def questions(run):
    with pytest.raises(Interrupted):
        run.result(60)
    return {json.dumps(each.info): each.id for each in run.interrupts()}


def _filled(turn, history, state):
    """`back` counts checkpoints back from the latest, and `answer` goes by the questions' values."""
    turn = dict(turn)
    if back := turn.pop("back", None):
        turn["checkpoint"] = {"checkpoint_id": history[back]["checkpoint"]["checkpoint_id"]}
    if answers := turn.pop("answer", None):
        by_id = {
            each["id"]: answers[each["value"]] for each in state["interrupts"] if each["value"] in answers
        }
        turn["command"] = {"resume": by_id}
    return turn


def _snapshot(state):
    if not hasattr(state, "tasks"):
        return None
    tasks = [
        {
            "name": task.name,
            "error": task.error and repr(task.error) if isinstance(task.error, Exception) else task.error,
        }
        | {"interrupts": _json(task.interrupts), "result": _json(task.result), "state": _snapshot(task.state)}
        for task in state.tasks
    ]
    fields = {"values": state.values, "next": state.next, "metadata": state.metadata}
    return _json(fields | {"interrupts": state.interrupts, "checkpoint": state.config["configurable"]}) | {
        "tasks": tasks
    }


def _state(state):
    if state is None or state["metadata"] is None:
        return None
    names = "name", "error", "interrupts", "result"
    tasks = [
        {name: task[name] for name in names} | {"state": _state(task["state"])} for task in state["tasks"]
    ]
    place = {name: state["metadata"][name] for name in ("step", "source")}
    return {name: state[name] for name in ("values", "next", "interrupts")} | place | {"tasks": tasks}


def _turn(parts, error, state):
    """Parallel tasks have no order, so only each graph's own values and checkpoints keep theirs."""
    shown = [(mode, ns, _essence(mode, data)) for mode, ns, data in parts]
    texts = [_without_ids(json.dumps(part, sort_keys=True)) for part in shown]
    ordered = [
        text for text, part in zip(texts, shown, strict=True) if part[0] == "checkpoints" and not part[1]
    ]
    return {"error": error, "state": _state(state), "parts": sorted(texts), "ordered": ordered}


def _essence(mode, data):
    if mode == "messages-tuple":
        return data[0], data[1]["langgraph_node"], data[1]["langgraph_step"]
    if mode == "checkpoints":
        return data["values"], data["next"], data["metadata"]["step"], data["metadata"]["source"]
    if mode == "tasks":
        return {key: value for key, value in data.items() if key != "metadata"}
    return data


def _json(value):
    if isinstance(value, Interrupt):
        return {"value": _json(value.value), "id": value.id}
    if isinstance(value, Send):
        return {"node": value.node, "input": _json(value.arg)}
    if isinstance(value, Exception):
        return repr(value)
    if type(value) is dict:
        return {key: _json(item) for key, item in value.items()}
    return list(map(_json, value)) if type(value) in (list, tuple) else to_jsonable(value)


def _without_ids(value):
    return _ID.sub("ID", value) if isinstance(value, str) else json.loads(_ID.sub("ID", json.dumps(value)))
