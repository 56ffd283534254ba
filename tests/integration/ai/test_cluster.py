import threading
import uuid

import pytest
import redis
from support.ai_app import assistant, tools
from support.cluster import Cluster
from support.provider import Reply, Status

from orchestrator import Interrupted, NodeFailed
from orchestrator.ai import Message, ToolCall, concat_messages

KEY = "sk-only-the-worker-has-this"
DATES = {"start": "2026-01-01", "end": "2026-03-01"}


@pytest.fixture(scope="module")
def cluster(redis_url, server):
    with Cluster("support.ai_app", redis_url, f"ai-{uuid.uuid4().hex[:8]}") as cluster:
        cluster.add_coordinator(env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": ""}, wait=False)
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        cluster.general = cluster.add_worker(slots=1, env=env, wait=False)
        cluster.payments = cluster.add_worker(slots=1, queues="payments", env=env)
        yield cluster


@pytest.mark.parametrize("streams", [False, True])
def test_prompt_model_branch_tools_model(cluster, provider, streams):
    calls = [("days_between", DATES), ("days_between", {"start": "soon"})]
    provider.script(Reply("Counting.", "Use a tool.", calls), Status(429, retry_after=0.05), "It is 59 days.")
    run = cluster.client().submit(assistant, {"question": "Days in {these} months?"}, stream=streams)
    assert run.result(timeout=30).text == "It is 59 days."
    assert [bool(request.body.get("stream")) for request in provider.requests] == [streams] * 3
    _, question, reply, good, bad = provider.requests[2].body["messages"]
    assert (question["content"], reply["reasoning_content"]) == ("Days in {these} months?", "Use a tool.")
    assert [each["tool_call_id"] for each in (good, bad)] == [call["id"] for call in reply["tool_calls"]]
    assert good["content"] == "59" and "end: Field required" in bad["content"]
    tasks = [event.node for event in run.events(kinds=["node_finished"])]
    assert tasks == ["prompt", "model", *["tools/calls/days_between"] * 2, "model"]
    if streams:
        assert concat_messages(run.stream()) == run.result()


def test_words_reach_the_client_while_the_model_is_still_writing(cluster, provider):
    seen, in_time = threading.Event(), []
    provider.script(
        Reply("first second", on_event=lambda e: "second" in str(e) and in_time.append(seen.wait(20)))
    )
    run = cluster.client().submit(assistant, {"question": "Hi"}, stream=True)
    for event in run.events(nodes=["model"], kinds=["chunk"]):
        if event.data.text == "first ":
            seen.set()
    assert in_time == [True]


def test_each_call_runs_on_its_tools_queue_and_waits_for_approval_alone(cluster):
    calls = [{"name": "pay", "arguments": {"amount": 5}}, {"name": "here"}]
    asked = {"role": "assistant", "blocks": [{"type": "tool_call", "id": c["name"], **c} for c in calls]}
    run = cluster.client().submit("tools", asked)
    with pytest.raises(Interrupted):
        run.result(timeout=30)
    cluster.client().run(run.id).resume("paid")
    paid, here = (Message.model_validate(each) for each in run.result(timeout=30))
    assert (paid.text, here.text) == (f"paid on {cluster.payments.pid}", str(cluster.general.pid))
    assert [event.node for event in run.events(kinds=["node_started"])].count("tools/calls/here") == 1
    typed = cluster.client().submit(tools, Message.assistant(ToolCall(id="x", name="here")))
    assert typed.result(timeout=30)[0].tool_results[0].call_id == "x"


def test_the_key_reaches_neither_redis_nor_a_log(cluster, provider, redis_url):
    provider.script(Status(401, f"Incorrect API key provided: {KEY}"))
    with redis.Redis.from_url(redis_url) as connection, connection.monitor() as monitor:
        with pytest.raises(NodeFailed, match="Check OPENAI_API_KEY on the worker") as caught:
            cluster.client().submit(assistant, {"question": "Hi"}).result(timeout=30)
        connection.echo("the end")
        commands = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "Incorrect API key" in commands
    assert KEY not in commands + str(caught.value) + "".join(node.output() for node in cluster.nodes)
