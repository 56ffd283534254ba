import pytest
from support.cluster import Cluster, wait_until
from support.mcp_http import ScriptedServer

from orchestrator import GraphError
from orchestrator.ai import Runner, mcp_tools

APP = "support.mcp_waiting_app"


@pytest.fixture
def server():
    with ScriptedServer() as server:
        server.down = True
        yield server


@pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")
def test_graphs_wait_for_their_server_while_the_others_are_served(server, redis_url, namespace):
    with Cluster(APP, redis_url, namespace, env={"MCP_URL": f"{server.url}?key=hunter2"}) as cluster:
        nodes = [cluster.add_coordinator(wait=False), cluster.add_worker()]
        client = cluster.client()
        agents = {name: Runner(name, client).run("Hi") for name in ("whole", "picked", "healthy")}
        by_hand = client.submit("by_hand", "Hi")
        assert agents["healthy"].result(60).text == "local_tool"
        assert not any(run.status().finished for run in (agents["whole"].run, agents["picked"].run, by_hand))
        for node in nodes:
            (line,) = node.logs("graphs wait for a missing part")
            assert line["graphs"] == ["whole", "picked"] and "HTTP 503" in line["reason"]

        server.down = False
        assert agents["whole"].result(60).text == "local_tool plain"
        assert agents["picked"].result(60).text == "plain"
        assert by_hand.result(60) == "plain"
        for node in nodes:
            node.terminate()
        assert [node.wait() for node in nodes] == [0, 0]
        assert not any("hunter2" in node.output() for node in nodes)


def test_a_process_that_waits_still_stops_when_told(server, redis_url, namespace):
    with Cluster(APP, redis_url, namespace, env={"MCP_URL": server.url}) as cluster:
        node = cluster.add_coordinator()
        wait_until(lambda: node.logs("coordinator ready"))
        node.terminate()
        server.down = False
        assert node.wait() == 0


def test_a_script_is_told_at_once(server):
    with pytest.raises(GraphError, match=r"did not list its tools.*503"):
        mcp_tools(server.url)
