"""Agents on a real model, real MCP servers and a real cluster."""

from contextlib import ExitStack

import pytest
from live.servers import everything_server, free_port
from support import probe
from support.cluster import Cluster, wait_until

from orchestrator.ai import Message, Runner
from orchestrator.ai.testing import tool_call

ONE, BOTH = "What is the weather in Oslo?", "What is the weather in Oslo and Paris?"


class Everything(ExitStack):
    def __init__(self):
        super().__init__()
        self.port = free_port()

    def restart(self):
        self.close()
        self.enter_context(everything_server(self.port))


@pytest.fixture(scope="module")
def everything():
    with Everything() as server:
        server.restart()
        yield server


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def cluster(redis_url, llama, everything, files, probe_folder):
    env = {
        "LIVE_MODEL_URL": llama,
        "LIVE_MCP_URL": f"http://127.0.0.1:{everything.port}/mcp",
        "LIVE_FILES": files,
    }
    with Cluster("live.app", redis_url, "live", env=env, lease_seconds=5) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture
def runner(cluster):
    with probe.fresh():
        yield lambda name: Runner(name, cluster.client())


def replies(run):
    return [event.data for event in run if event.kind == "message"]


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
def test_parallel_calls_run_once_each(runner, protocol):
    run = runner(protocol).stream(BOTH)
    assert "rain" in run.result().text
    assert sorted(probe.calls()) == ["Oslo", "Paris"] and probe.values("Oslo") != probe.values("Paris")
    assert [len(reply.tool_calls) for reply in replies(run)] == [2, 0]


def test_a_typed_answer_comes_after_a_tool_call(runner):
    assert runner("typed").run(ONE).result() == {"city": "Oslo", "sky": "rain"}
    assert probe.calls() == ["Oslo"]


def test_a_call_waits_for_approval(runner):
    agents = runner("careful")
    run = agents.stream(ONE)
    (question,) = [event.data for event in run if event.kind == "interrupt"]
    assert (question.info["arguments"], probe.calls()) == ({"city": "Oslo"}, [])
    assert "rain" in agents.resume(run.id, True).result().text
    assert probe.calls() == ["Oslo"]


def test_a_thread_goes_on_after_an_overflow(runner):
    agents = runner("brief")
    run = agents.run(ONE, thread="t", options={"more": 4000})
    assert run.result().text
    assert "ContextOverflow" in next(event.data for event in run if event.kind == "retry")
    assert any("cut to fit" in message.text for message in run.state().messages)
    assert agents.run("Thanks. Say hi.", thread="t").result().text


def test_mcp_calls_go_on_after_the_server_restarts(cluster, runner, everything, files):
    (files / "note.txt").write_text("Thé.")
    calls = [tool_call("echo", message="hi"), tool_call("read_text_file", path=str(files / "note.txt"))]
    request = Message.assistant(*(call.model_copy(update={"id": call.name}) for call in calls))
    for _ in range(2):
        results = cluster.client().submit("tools", request).result()
        assert [Message.model_validate(each).text for each in results] == ["Echo: hi", "Thé."]
        everything.restart()
    assert runner("echoing").run('Call echo with the message "Rome".').result().text.startswith("Echo: ")


def test_a_killed_worker_repeats_only_the_unfinished_call(cluster, runner):
    run = runner("chat").stream(BOTH, options={"hold": "Paris"})
    next(event for event in run if event.kind == "tool_result")
    wait_until(lambda: probe.values("Paris"))
    next(node for node in cluster.nodes if node.id.startswith("worker") and node.alive).kill()
    probe.open_gate("go on")
    cluster.add_worker()
    assert "rain" in run.result().text
    first, again = probe.values("Paris")
    assert (first, len(probe.values("Oslo"))) == (again, 1)
    assert [len(reply.tool_calls) for reply in replies(run)] == [2, 0]
