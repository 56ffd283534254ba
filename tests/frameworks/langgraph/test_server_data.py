"""Assistants, threads, the store and crons, through LangGraph's Python SDK and `RemoteGraph`."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command
from langgraph_sdk import get_client
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError
from prometheus_client import REGISTRY
from support import probe
from support.cluster import wait_until
from support.http_server import serving
from support.langgraph_server import said, sdk_of, texts
from support.langgraph_server_app import chat

from orchestrator import Client, Memory, adapters
from orchestrator.integrations.langgraph import as_graph
from orchestrator.integrations.langgraph.server import threads
from orchestrator.server import create_app


def ids(found):
    return [each["thread_id"] for each in found]


def test_each_langgraph_graph_is_an_assistant(sdk):
    [first, second] = sdk.assistants.search(sort_by="name", sort_order="asc")
    assert (first["graph_id"], second["graph_id"], sdk.assistants.count(name="EST")) == ("chat", "nested", 1)
    assert sdk.assistants.search(limit=1, response_format="object")["next"] == "1"
    assert sdk.assistants.get(first["assistant_id"]) == sdk.assistants.get("chat") == first
    assert sdk.assistants.get_graph("chat") == chat.get_graph().to_json()
    assert "inner:check" in [node["id"] for node in sdk.assistants.get_graph("nested", xray=True)["nodes"]]
    assert sdk.assistants.get_schemas("chat")["input_schema"] == chat.get_input_jsonschema()
    assert texts(sdk.runs.wait(None, first["assistant_id"], input=said("a"))) == ["a", "A"]
    with pytest.raises(NotFoundError, match="'chat', 'nested'"):
        sdk.runs.create(None, "native", input="a")
    with pytest.raises(NotFoundError, match="does not support POST /assistants"):
        sdk.assistants.create("chat")


def test_threads_are_created_changed_and_found(sdk):
    for name in "abc":
        sdk.threads.create(
            thread_id=name, metadata={"user": "ada" if name < "c" else "bo", "n": {"x": [1, 2]}}
        )
    with pytest.raises(ConflictError):
        sdk.threads.create(thread_id="a")
    assert sdk.threads.create(thread_id="a", if_exists="do_nothing")["metadata"]["user"] == "ada"
    assert (sdk.threads.get_state("a")["values"], sdk.threads.get_history("a"), sdk.runs.list("a")) == (
        {},
        [],
        [],
    )
    sdk.runs.wait("a", "chat", input=said("send"))
    assert sdk.threads.update("b", metadata={"user": "bo"})["metadata"] == {"user": "bo", "n": {"x": [1, 2]}}
    for search, expected in [
        ({}, "cba"),
        ({"limit": 1, "offset": 1}, "b"),
        ({"metadata": {"user": "bo"}}, "cb"),
        ({"metadata": {"user": "ada", "graph_id": "chat", "n": {"x": [2]}}}, "a"),
        ({"metadata": {"n": {"x": [3]}}}, ""),
        ({"status": "interrupted"}, "a"),
        ({"values": {"messages": [{"content": "SEND"}]}}, "a"),
        ({"ids": ["a", "c", "unknown"]}, "ca"),
        ({"sort_by": "updated_at"}, "bac"),
        ({"sort_by": "thread_id", "sort_order": "asc"}, "abc"),
    ]:
        assert ids(sdk.threads.search(**search)) == list(expected), search
    assert sdk.threads.search(limit=1, select=["status"]) == [{"status": "idle"}]
    assert sdk.threads.count(metadata={"user": "bo"}) == 2
    with pytest.raises(ConflictError, match="belongs to the graph 'chat'"):
        sdk.runs.create("a", "nested", input={})
    with pytest.raises(NotFoundError):
        sdk.runs.create("d é?#", "chat", input=said("a"))
    assert (
        list(sdk.runs.stream("d é?#", "chat", input=said("a"), if_not_exists="create"))[-1].event == "values"
    )
    for refused, named in [({"ttl": 5}, "ttl"), ({"thread_id": "a/b"}, "slash")]:
        with pytest.raises(UnprocessableEntityError, match=named):
            sdk.threads.create(**refused)


def test_a_search_reads_one_page_or_refuses(monkeypatch):
    with (
        Client.local(as_graph(chat, "chat")) as client,
        serving(create_app(client)) as http,
        sdk_of(f"{http.base_url}/langgraph", "a LangSmith key, which an open server ignores") as sdk,
    ):
        for n in range(60):
            sdk.threads.create(thread_id=str(n), metadata={"user": str(n // 2), "n": n, "graph_id": "chat"})
        read, real = [], Memory._get
        monkeypatch.setattr(Memory, "_get", lambda *a: read.append(a[1]) or real(*a))
        assert ids(sdk.threads.search(limit=3)) == ["59", "58", "57"]
        assert ids(sdk.threads.search(metadata={"graph_id": "chat", "user": "0"})) == ["1", "0"]
        assert len(read) == 5
        monkeypatch.setattr(threads, "MOST_EXAMINED", 50)
        with pytest.raises(UnprocessableEntityError, match="Narrow it"):
            sdk.threads.search(metadata={"n": 0})
    counted = {"operation": "langgraph_search_threads", "status": "422"}
    assert REGISTRY.get_sample_value("orchestrator_http_requests_total", counted)


def test_state_and_history(sdk):
    thread = sdk.threads.create(graph_id="chat")["thread_id"]
    made = sdk.threads.update_state(thread, said("given"), as_node="approve")["checkpoint"]
    assert sdk.threads.get_state(thread)["checkpoint"] == made
    sdk.runs.wait(thread, "chat", input=said("send"))
    sdk.threads.update_state(thread, said("instead"), as_node="approve")
    shown = sdk.threads.get(thread)
    assert (texts(shown["values"]), shown["status"]) == (["given", "send", "SEND", "instead"], "idle")
    assert len(sdk.runs.list(thread)) == 1
    history = sdk.threads.get_history(thread)
    assert [each["metadata"]["source"] for each in history] == ["update", "loop", "loop", "input", "update"]
    for before in (history[1]["checkpoint"], history[1]["checkpoint"]["checkpoint_id"]):
        assert sdk.threads.get_history(thread, before=before, limit=2) == history[2:4]
    assert sdk.threads.get_history(thread, metadata={"source": "update"}) == [history[0], history[-1]]
    assert sdk.threads.get_state(thread, checkpoint_id=made["checkpoint_id"]) == history[-1]
    assert sdk.threads.get_state(thread, select=["next"]) == {"next": []}
    with pytest.raises(UnprocessableEntityError, match="nowhere"):
        sdk.threads.update_state(thread, said("x"), as_node="nowhere")
    sdk.runs.create(thread, "chat", input=said("hold"))
    with pytest.raises(ConflictError):
        sdk.threads.update_state(thread, said("x"))


def test_a_thread_of_our_own_api_can_be_read_and_continued(server, sdk, namespace):
    run = server.client.submit("chat", said("a"), thread="ours", tenant=namespace, run_id="r", stream=True)
    assert texts(sdk.runs.join("ours", "r")) == texts(run.result(30)) == ["a", "A"]
    assert {part.event for part in sdk.runs.join_stream("ours", "r")} == {"metadata", "messages", "custom"}
    assert sdk.threads.get("ours")["metadata"]["graph_id"] == "chat"
    with pytest.raises(ConflictError):
        sdk.threads.create(thread_id="ours")
    assert texts(sdk.runs.wait("ours", "chat", input=said("b"))) == list("aAbB")
    assert ids(sdk.threads.search()) == ["ours"]


@pytest.mark.parametrize("way", ["theirs", "ours"])
def test_a_deleted_thread_leaves_nothing(server, sdk, namespace, way):
    client, thread = server.client, sdk.threads.create(metadata={"title": "one"})["thread_id"]
    sdk.runs.wait(thread, "chat", input=said("a"))
    sdk.threads.update(thread, metadata={"title": "two"})
    if way == "ours":
        client.thread("chat", thread, tenant=namespace).delete()
    else:
        sdk.crons.create_for_thread(thread, "chat", schedule="0 0 1 1 *")
        for options in ({}, {}, {"after_seconds": 3600}):
            sdk.runs.create(thread, "chat", input=said("hold"), **options)
        probe.wait("held")
        sdk.threads.delete(thread)
    left = client.memory(namespace).list(), client.runs(tenant=namespace), client.schedules(tenant=namespace)
    assert left == ({}, [], []) and client.threads("chat", tenant=namespace) == []
    with pytest.raises(NotFoundError):
        sdk.threads.get(thread)


def test_nodes_and_clients_share_the_store(sdk):
    sdk.store.put_item(["notes"], "greeting", {"text": "hello", "n": 2}, ttl=5)
    assert sdk.runs.wait(None, "nested", input={"text": "a"})["seen"]["stored"] == {"text": "hello", "n": 2}
    assert sdk.store.get_item(["notes", "by node"], "last")["value"] == {"text": "a"}
    assert [item["key"] for item in sdk.store.search_items(["notes"])["items"]] == ["greeting", "last"]
    assert len(sdk.store.search_items([], filter={"n": {"$gt": 1}})["items"]) == 1
    assert sdk.store.list_namespaces(suffix=["by node"]) == {"namespaces": [["notes", "by node"]]}
    sdk.store.delete_item(["notes"], "greeting")
    assert sdk.store.get_item(["notes"], "greeting") is None
    for call, named in [
        (lambda: sdk.store.search_items([], query="a"), "query"),
        (lambda: sdk.store.search_items([], filter={"n": {"$in": []}}), r"\$in"),
        (lambda: sdk.store.put_item([], "k", {}), "empty"),
    ]:
        with pytest.raises(UnprocessableEntityError, match=named):
            call()


def test_a_cron_goes_on_past_questions_until_it_is_disabled(sdk, thread):
    options = {"input": said("send"), "metadata": {"a": 1}, "timezone": "Europe/Oslo"}
    cron = sdk.crons.create_for_thread(thread, "chat", schedule="* * * * * *", **options)
    wait_until(lambda: len(sdk.runs.list(thread, status="success")) > 1)
    changed = sdk.crons.update(cron["cron_id"], enabled=False, metadata={"b": 2})
    assert (changed["enabled"], changed["next_run_date"], changed["metadata"]) == (
        False,
        None,
        {"a": 1, "b": 2},
    )
    assert changed["payload"]["input"] == said("send") and changed["timezone"] == "Europe/Oslo"
    first = sdk.runs.list(thread, limit=100)[-1]
    assert first["metadata"] == {"a": 1} and "__interrupt__" in sdk.runs.join(thread, first["run_id"])
    end = datetime.now(UTC) + timedelta(days=800)
    lone = sdk.crons.create("nested", schedule="0 0 1 1 *", end_time=end)
    assert datetime.fromisoformat(lone["end_time"]) == end and lone["next_run_date"]
    assert sdk.crons.search() == [lone, changed] and sdk.crons.search(enabled=False) == [changed]
    assert sdk.crons.count(assistant_id="nested") == sdk.crons.count(metadata={"b": 2}) == 1
    assert not sdk.crons.update(lone["cron_id"], end_time=end - timedelta(days=900))["enabled"]
    assert sdk.crons.update(lone["cron_id"], end_time=None)["enabled"]
    sdk.crons.delete(lone["cron_id"])
    assert sdk.crons.search(select=["thread_id"]) == [{"thread_id": thread}]
    for refused, named in [({"on_run_completed": "keep"}, "on_run_completed"), ({"schedule": "x"}, "cron")]:
        with pytest.raises(UnprocessableEntityError, match=named):
            sdk.crons.update(cron["cron_id"], **refused)


def test_remote_graph_is_like_the_graph_itself(sdk):
    def play(graph):
        config = {"configurable": {"thread_id": "t"}}
        tokens = [each for each, _ in graph.stream(said("a send"), config, stream_mode="messages")]
        yield [each["content"] if isinstance(each, dict) else each.content for each in tokens]
        yield [each.value for each in graph.get_state(config).interrupts]
        yield len(graph.invoke(Command(resume="yes"), config)["messages"])
        yield graph.get_state(graph.update_state(config, said("b"), "approve")).metadata["source"]
        yield [(each.next, len(each.values["messages"])) for each in graph.get_state_history(config)]
        yield sorted(graph.get_graph().edges)

    local = chat.copy({"checkpointer": InMemorySaver()})
    assert list(play(RemoteGraph("chat", sync_client=sdk))) == list(play(local))


def test_remote_graph_is_a_subgraph_that_asks_its_questions(server, key):
    async def play():
        async with get_client(url=server.url, api_key=key) as client:
            outer = StateGraph(MessagesState).add_node("remote", RemoteGraph("chat", client=client))
            graph = outer.add_edge(START, "remote").compile(checkpointer=InMemorySaver())
            answered = await graph.ainvoke(said("a"), {"configurable": {"thread_id": "1"}})
            asked = await graph.ainvoke(said("send"), {"configurable": {"thread_id": "2"}})
            return [each.content for each in answered["messages"]], asked["__interrupt__"][0].value

    assert asyncio.run(play()) == (["a", "A"], {"question": "Send?"})


def test_langgraph_is_imported_only_at_the_first_request(monkeypatch):
    code = "import sys, orchestrator as o, orchestrator.server as s; s.create_app(o.Client.local()); "
    subprocess.run([sys.executable, "-c", code + "assert 'langgraph' not in sys.modules"], check=True)
    monkeypatch.setitem(
        sys.modules, f"orchestrator.integrations.{adapters.ROUTES['/langgraph'].module}", None
    )
    with Client.local() as client, serving(create_app(client)) as http:
        response = http.get("/langgraph/info")
    assert response.status_code == 501 and "pregel-orchestrator[langgraph]" in response.json()["detail"]
