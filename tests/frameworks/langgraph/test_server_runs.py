"""Runs and their streams, through LangGraph's Python SDK."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError
from support import probe
from support.cluster import wait_until
from support.http_server import start_server
from support.langgraph_server import said, sdk_of, status_becomes, texts
from support.langgraph_server_app import builder


def of(parts, event):
    return [part.data for part in parts if part.event == event]


def tokens(parts):
    return "".join(message["content"] for message, _ in of(parts, "messages"))


def until_token(stream, word):
    parts = []
    while word not in tokens(parts):
        parts.append(next(stream))
    return parts


def held(sdk, thread, **options):
    run = sdk.runs.create(thread, "chat", input=said("a hold"), **options)
    probe.wait("held")
    return run


def test_every_stream_mode(sdk, thread):
    modes = [
        "values",
        "updates",
        "messages-tuple",
        "messages",
        "custom",
        "tasks",
        "checkpoints",
        "debug",
        "events",
    ]
    created = []
    parts = list(
        sdk.runs.stream(thread, "chat", input=said("a b"), stream_mode=modes, on_run_created=created.append)
    )
    assert (parts[0].event, parts[0].data["run_id"]) == ("metadata", created[0]["run_id"])
    assert [texts(values) for values in of(parts, "values")] == [["a b"], ["a b", "A B"]]
    assert [texts(update["reply"]) for update in of(parts, "updates")] == [["A B"]]
    assert tokens(parts) == "A B" and of(parts, "messages")[0][1]["langgraph_node"] == "reply"
    assert [each[0]["content"] for each in of(parts, "messages/partial")][:2] == ["A", "A B"]
    assert list(*of(parts, "messages/metadata")) == [of(parts, "values")[-1]["messages"][-1]["id"]]
    assert of(parts, "custom") == [{"heard": 1}]
    assert [(task["name"], "result" in task) for task in of(parts, "tasks")] == [
        ("reply", False),
        ("reply", True),
    ]
    assert [each["next"] for each in of(parts, "checkpoints")] == [["__start__"], ["reply"], []]
    plain = builder.compile(checkpointer=InMemorySaver())
    expected = plain.stream(said("a b"), {"configurable": {"thread_id": "t"}}, stream_mode="debug")
    assert [each["type"] for each in of(parts, "debug")] == [each["type"] for each in expected]
    assert "on_chat_model_stream" in [each["event"] for each in of(parts, "events")]


def test_subgraphs_stream_under_their_namespace_and_show_their_state(sdk, thread):
    options = {"input": {"text": "ask"}, "stream_mode": "updates", "stream_subgraphs": True}
    [_, inner, outer] = sdk.runs.stream(thread, "nested", **options)
    assert inner.event.startswith("updates|inner:") and outer.event == "updates"
    [task] = sdk.threads.get_state(thread, subgraphs=True)["tasks"]
    assert task["state"]["next"] == ["check"] and task["interrupts"] == outer.data["__interrupt__"]
    [task] = sdk.threads.get_state(thread)["tasks"]
    assert sdk.threads.get_state(thread, checkpoint=task["checkpoint"])["next"] == ["check"]
    assert sdk.runs.wait(thread, "nested", command={"resume": "yes"})["text"] == "ask, yes"


def test_a_question_ends_the_run_and_the_next_run_answers_it(server, sdk, thread, namespace):
    [question] = sdk.runs.wait(thread, "chat", input=said("send"))["__interrupt__"]
    shown, [run] = sdk.threads.get(thread), sdk.runs.list(thread)
    assert (shown["status"], run["status"], *shown["interrupts"].values()) == (
        "interrupted",
        "success",
        [question],
    )
    assert [each.info for each in server.client.interrupts(tenant=namespace)] == [{"question": "Send?"}]
    values = sdk.runs.wait(thread, "chat", command={"resume": "yes"}, multitask_strategy="reject")
    assert texts(values) == ["send", "SEND", "approved: yes"]
    assert (sdk.threads.get(thread)["status"], server.client.interrupts(tenant=namespace)) == ("idle", [])
    assert sdk.runs.join(thread, run["run_id"])["__interrupt__"] == [question]


def test_a_question_can_be_answered_through_our_own_api(server, sdk, thread, namespace):
    run = sdk.runs.create(thread, "chat", input=said("send"))
    assert "__interrupt__" in sdk.runs.join(thread, run["run_id"])
    server.client.run(run["run_id"], tenant=namespace).resume("here")
    assert texts(sdk.runs.join(thread, run["run_id"]))[-1] == "approved: here"


def test_breakpoints_commands_and_settings(sdk, thread, namespace):
    sdk.runs.wait(thread, "nested", input={"text": "a"}, interrupt_before=["note"])
    assert sdk.threads.get_state(thread)["next"] == ["note"]
    values = sdk.runs.wait(thread, "nested", config={"configurable": {"tone": "curt"}})
    seen = {
        "tone": "curt",
        "graph_id": "nested",
        "langgraph_auth_user_id": f"admin.{namespace}",
        "stored": None,
    }
    assert values == {"text": "a", "seen": seen}
    command = {"update": {"text": "b"}, "goto": "note"}
    values = sdk.runs.wait(thread, "nested", command=command, context={"tone": "warm"})
    assert (values["text"], values["seen"]["tone"]) == ("b", "warm")


def test_a_run_from_an_earlier_checkpoint_forks_the_thread(sdk, thread):
    for text in "ab":
        sdk.runs.wait(thread, "chat", input=said(text))
    history = sdk.threads.get_history(thread)
    earlier = next(each["checkpoint"] for each in reversed(history) if not each["next"])
    named = earlier["checkpoint_id"]
    for where in ({"checkpoint": earlier}, {"checkpoint_id": named}, {"config": {"configurable": earlier}}):
        assert texts(sdk.runs.wait(thread, "chat", input=said("c"), **where)) == ["a", "A", "c", "C"]
    assert texts(sdk.threads.get_state(thread, checkpoint=history[0]["checkpoint"])["values"]) == list("aAbB")
    with pytest.raises(NotFoundError, match="no such checkpoint"):
        sdk.runs.create(thread, "chat", input=said("c"), checkpoint_id="unknown")


def test_runs_with_no_thread(server, sdk, namespace):
    assert texts(sdk.runs.wait(None, "chat", input=said("a"))) == ["a", "A"]
    assert texts(list(sdk.runs.stream(None, "chat", input=said("b")))[-1].data) == ["b", "B"]
    run = sdk.runs.create(None, "chat", input=said("c"), metadata={"n": 1})
    assert texts(sdk.runs.join(run["thread_id"], run["run_id"])) == ["c", "C"] and run["metadata"] == {"n": 1}
    assert sdk.threads.search() == [] and server.client.memory(namespace).list() == {}
    sdk.runs.wait(None, "chat", input=said("d"), on_completion="keep")
    assert [texts(each["values"]) for each in sdk.threads.search()] == [["d", "D"]]


def test_a_failure_is_an_error_part_or_an_error_result(sdk, thread):
    last = list(sdk.runs.stream(thread, "chat", input=said("fail"), stream_mode="events"))[-1]
    assert (last.event, last.data["error"]) == ("error", "ValueError")
    with pytest.raises(Exception, match="ValueError: No redis"):
        sdk.runs.wait(thread, "chat", input=said("fail"))
    assert sdk.threads.get(thread)["status"] == "error"
    assert texts(sdk.runs.wait(thread, "chat", input=said("a")))[-1] == "A"
    listed = {status: len(sdk.runs.list(thread, status=status)) for status in ("error", "success", "timeout")}
    assert listed == {"error": 2, "success": 1, "timeout": 0}
    assert sdk.runs.list(thread, limit=1, offset=1, select=["status"]) == [{"status": "error"}]


@pytest.mark.parametrize(
    ("strategy", "first_status", "expected"),
    [
        ("enqueue", "success", ["a hold", "A HOLD", "b", "B"]),
        ("interrupt", "interrupted", ["a hold", "b", "B"]),
        ("rollback", None, ["b", "B"]),
    ],
)
def test_strategies_for_a_busy_thread(sdk, thread, strategy, first_status, expected):
    held(sdk, thread)
    assert sdk.threads.get(thread)["status"] == "busy"
    with pytest.raises(ConflictError):
        sdk.runs.create(thread, "chat", input=said("no"), multitask_strategy="reject")
    second = sdk.runs.create(thread, "chat", input=said("b"), multitask_strategy=strategy)
    probe.open_gate("go")
    assert texts(sdk.runs.join(thread, second["run_id"])) == expected
    runs = [(run["status"], run["multitask_strategy"]) for run in sdk.runs.list(thread)]
    assert runs == [("success", strategy), *([(first_status, "enqueue")] if first_status else [])]


def test_a_rollback_replaces_a_delayed_run(sdk, thread):
    options = {"multitask_strategy": "rollback"}
    sdk.runs.create(thread, "chat", input=said("a"), after_seconds=3600, **options)
    last = sdk.runs.create(thread, "chat", input=said("b"), after_seconds=0.1, **options)
    assert texts(sdk.runs.join(thread, last["run_id"])) == ["b", "B"]
    assert [run["run_id"] for run in sdk.runs.list(thread)] == [last["run_id"]]


def test_of_runs_that_race_behind_a_question_only_one_is_not_rejected(sdk, thread):
    def create(_):
        try:
            return sdk.runs.create(thread, "chat", input=said("hold"), multitask_strategy="reject")
        except ConflictError:
            return None

    sdk.runs.wait(thread, "chat", input=said("send"))
    with ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(create, range(6)))) == 1


@pytest.mark.parametrize(("action", "left"), [("interrupt", ["a", "A", "a hold"]), ("rollback", ["a", "A"])])
def test_cancelling(sdk, thread, action, left):
    sdk.runs.wait(thread, "chat", input=said("a"))
    run = held(sdk, thread)
    with closing(sdk.runs.join_stream(thread, run["run_id"])) as stream:
        next(stream)
        sdk.runs.cancel(thread, run["run_id"], wait=True, action=action)
        assert list(stream)[-1].event == "error"
    assert texts(sdk.threads.get_state(thread)["values"]) == left
    *_, finished = runs = sdk.runs.list(thread)
    assert len(runs) == len(left) - 1
    with pytest.raises(ConflictError, match="over"):
        sdk.runs.cancel(thread, finished["run_id"])
    sdk.runs.delete(thread, finished["run_id"])
    assert finished not in sdk.runs.list(thread)


def test_a_reader_that_leaves_cancels_the_run_if_it_asked_to(sdk, thread):
    options = {"input": said("a hold"), "stream_mode": "messages-tuple", "on_disconnect": "cancel"}
    with closing(sdk.runs.stream(thread, "chat", **options)) as stream:
        until_token(stream, "A")
    status_becomes(sdk, sdk.runs.list(thread)[0], "interrupted")


def test_rejoining_goes_on_after_the_last_event(sdk, thread):
    options = {"input": said("a b hold c"), "stream_mode": ["messages-tuple", "messages"]}
    with closing(sdk.runs.stream(thread, "chat", **options)) as stream:
        before = [*until_token(stream, "B"), next(stream)]
    probe.open_gate("go")
    run = before[0].data["run_id"]
    rest = list(sdk.runs.join_stream(thread, run, last_event_id=before[-1].id))
    assert tokens(rest) == " HOLD C" and of(rest, "messages/partial")[0][0]["content"] == "A B HOLD"
    whole = sdk.runs.join_stream(thread, run, last_event_id="-1")
    assert [part[:2] for part in whole] == [part[:2] for part in before + rest]
    only = sdk.runs.join_stream(thread, run, stream_mode="messages-tuple")
    assert {part.event for part in only} == {"metadata", "messages"}
    with pytest.raises(UnprocessableEntityError, match="'values'"):
        list(sdk.runs.join_stream(thread, run, stream_mode="values"))


def test_a_reader_loses_nothing_when_its_server_is_replaced_as_the_run_ends(server, sdk, key, thread):
    first, url = start_server(server.cluster)
    options = {"input": said("a hold b"), "stream_mode": "messages-tuple", "on_disconnect": "cancel"}
    with sdk_of(f"{url}/langgraph", key) as own:
        parts = until_token(stream := own.runs.stream(thread, "chat", **options), "A")
        first.terminate()
        assert first.wait() == 0 and '"error"' not in first.output()
        probe.open_gate("go")
        wait_until(lambda: sdk.threads.get(thread)["status"] == "idle")
        second, _ = start_server(server.cluster, f"--port={url.rpartition(':')[2]}")
        parts += stream
    second.kill()
    assert tokens(parts) == "A HOLD B" and len(of(parts, "metadata")) == 1


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"feedback_keys": ["a"]}, "feedback_keys"),
        ({"langsmith_tracer": {}}, "langsmith_tracer"),
        ({"stream_mode": "lifecycle"}, "stream_mode"),
        ({"on_completion": "delete"}, "on_completion"),
        ({"config": {"callbacks": []}}, "callbacks"),
        ({"config": {"configurable": {"langgraph_auth_user": "x"}}}, "langgraph_auth_user"),
        ({"command": {"resume": 1, "graph": "__parent__"}}, "graph"),
        ({"command": {"resume": 1}, "input": {}}, "not both"),
        ({"after_seconds": -1}, "after_seconds"),
        ({"webhook": "http://127.0.0.1:1/"}, "webhook"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(sdk, thread, body, named):
    with pytest.raises(UnprocessableEntityError, match=named):
        sdk.http.post(f"/threads/{thread}/runs", json={"assistant_id": "chat", **body})
    assert sdk.runs.list(thread) == []
