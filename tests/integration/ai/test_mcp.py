import os
import signal
import socket
import subprocess
import sys

import pytest
from support.cluster import TESTS, wait_until

from orchestrator import Chain, Client, GraphError, Interrupted, InvalidInput
from orchestrator.ai import Media, Message, ToolsNode, mcp_tools
from orchestrator.ai.testing import tool_call

COMMAND = [sys.executable, TESTS / "support" / "mcp_server.py"]


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def graph_of(tools):
    return Chain(Message, list[Message]).append(ToolsNode(tools)).compile("mcp")


def test_a_stdio_server_is_shared_by_calls_started_again_after_a_crash_and_stopped():
    tools = mcp_tools(COMMAND, timeout=30)
    assert [each.name for each in tools] == ["math_divide", "pid", "picture", "crash", "count", "empty"]
    assert (tools[0].description, tools[0].parameters["required"]) == ("Divide a by b.", ["a", "b"])
    graph = graph_of(tools)
    with Client.local(graph) as client:

        def answers(*calls):
            messages = client.submit(graph, Message.assistant(*calls)).result(timeout=60)
            return [message.tool_results[0] for message in messages]

        divisions = [tool_call("math_divide", a=1, b=b) for b in (2, 0, "x")]
        half, zero, wrong, picture, *pids = answers(*divisions, tool_call("picture"), *[tool_call("pid")] * 2)
        assert (half.text, half.is_error) == ("0.5", False)
        assert zero.is_error and "Cannot divide by zero." in zero.text
        assert wrong.text == "Error: Invalid arguments for 'math.divide'. $.b: 'x' is not of type 'integer'"
        assert (picture.text.strip(), picture.content[1]) == ("A dot.", Media.from_bytes(b"png", "image/png"))
        assert pids[0].text == pids[1].text != str(os.getpid())

        assert "connection to the MCP server" in answers(tool_call("crash"))[0].text
        restarted = int(answers(tool_call("pid"))[0].text)
        assert restarted != int(pids[0].text)

        os.kill(restarted, signal.SIGKILL)
        wait_until(lambda: is_gone(restarted))
        (after_idle_death,) = answers(tool_call("pid"))
        assert not after_idle_death.is_error
    assert is_gone(int(after_idle_death.text))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_progress_becomes_events_and_a_question_becomes_an_interrupt_of_its_own_run(mode, tmp_path):
    graph = graph_of(mcp_tools(COMMAND, elicitation=True, mode=mode))
    with Client.local(graph) as client:
        counting = client.submit(graph, Message.assistant(tool_call("count")))
        assert [event.data for event in counting.events() if event.kind == "progress"] == [
            {"tool": "count", "progress": done, "total": 2, "message": f"Step {done}"} for done in (1, 2)
        ]

        def start(name):
            (tmp_path / name).write_text(name)
            return client.submit(graph, Message.assistant(tool_call("empty", path=str(tmp_path / name))))

        def question(run):
            with pytest.raises(Interrupted) as pause:
                run.result(60)
            return pause.value.interrupts[0].info["message"]

        inbox, bin = start("inbox"), start("bin")
        assert (question(inbox), question(bin)) == ("Empty inbox?", "Empty bin?")
        with pytest.raises(InvalidInput):
            inbox.resume({"keep": "all"})
        bin.resume("decline")
        assert bin.result(60)[0].text == "decline"

        (tmp_path / "inbox").write_text("everything")
        inbox.resume({"keep": 1})
        assert question(inbox) == "Empty everything?"
        inbox.resume({"keep": 2})
        assert inbox.result(60)[0].text == "keep 2"
    assert {path.stem: path.read_text() for path in tmp_path.glob("*.done")} == {
        "inbox": "keep 2",
        "bin": "decline",
    }


def test_an_http_server_with_chosen_tools():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        with subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()]) as process:
            try:
                (pid,) = mcp_tools(url, only=["pid"], prefix="remote_")
                (answer,) = graph_of([pid]).invoke(Message.assistant(tool_call("remote_pid")))
                assert answer.text == str(process.pid)
                with pytest.raises(GraphError, match=r"no tool 'pdi'\. It has: math\.divide, pid"):
                    mcp_tools(url, only=["pdi"])
            finally:
                process.kill()


def test_a_server_that_cannot_start_is_named(tmp_path):
    with pytest.raises(GraphError, match=r"absent' did not list its tools\. FileNotFoundError"):
        mcp_tools([tmp_path / "absent"])
    with pytest.raises(GraphError, match="a command as a list"):
        mcp_tools("python server.py")
