import base64
import json
import threading

import pytest
from support.mcp_http import PLAIN, ScriptedServer

from orchestrator import Chain, Client, GraphError, Retry
from orchestrator.ai import Message, ToolsNode, mcp_tools
from orchestrator.ai.testing import tool_call


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


def graph_of(server, **options):
    node = ToolsNode(mcp_tools(server.url, **options))
    return Chain(Message, list[Message]).append(node).compile("mcp")


def call(graph, **arguments):
    with Client.local(graph) as client:
        run = client.submit(graph, Message.assistant(tool_call("plain", **arguments)))
        return run.result(60)[0].tool_results[0]


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.parametrize("status", [400, 404])
def test_the_first_call_after_a_restart_opens_a_new_session_and_runs_once(server, status):
    server.lost_session_status = status
    graph = graph_of(server)
    server.sessions.clear()
    with Client.local(graph) as client:
        for round in (1, 2, 3):
            (answer,) = client.submit(graph, Message.assistant(tool_call("plain"))).result(timeout=60)
            assert (answer.text, len(server.calls), len(server.sessions)) == ("ok", round, 1)
            server.sessions.clear()


@pytest.mark.parametrize("status", [429, 500, 502, 503])
def test_a_passing_http_failure_is_a_connection_error_and_is_repeated_only_by_a_retry(server, status):
    server.statuses = [status]
    result = call(graph_of(server))
    assert result.is_error and "ConnectionError" in result.text and f"HTTP {status}" in result.text
    assert not server.calls
    server.statuses = [status]
    assert call(graph_of(server, retry=Retry(2, delay=0, on=ConnectionError))).text == "ok"


def test_one_failed_call_does_not_end_the_others_of_its_session(server):
    entered, release = threading.Event(), threading.Event()

    def slow(arguments):
        entered.set()
        release.wait(60)
        return {"content": [text("ok")]}

    server.answer = slow
    graph = graph_of(server)
    with Client.local(graph) as client:
        first = client.submit(graph, Message.assistant(tool_call("plain")))
        assert entered.wait(60)
        server.statuses = [502]
        assert "HTTP 502" in client.submit(graph, Message.assistant(tool_call("plain"))).result(60)[0].text
        release.set()
        assert first.result(60)[0].text == "ok"


def test_headers_go_with_every_request_and_no_error_quotes_them(server):
    graph = graph_of(server, headers={"Authorization": "Bearer hush\n"})
    server.statuses = [401]
    refused = call(graph).text
    assert "PermissionError" in refused and "hush" not in refused
    assert {each["Authorization"] for each in server.headers} == {"Bearer hush"}
    with pytest.raises(GraphError, match=r"^The header 'X-Key' must be one line of ASCII text\.$"):
        mcp_tools(server.url, headers={"X-Key": "hush\nhush"})
    with pytest.raises(GraphError, match="need a URL"):
        mcp_tools(["server"], headers={"X-Key": "hush"})


def test_a_result_of_several_megabytes_arrives_whole(server):
    server.answer = lambda arguments: {"content": [text("x" * 5_000_000)]}
    assert call(graph_of(server)).text == "x" * 5_000_000


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        (["Found 2 rows."], {"rows": [1, 2]}, 'Found 2 rows.\n{"rows": [1, 2]}'),
        ([""], {"left": 41}, '{"left": 41}'),
        ([], {"result": []}, '{"result": []}'),
        (["Done."], {"result": 41}, 'Done.\n{"result": 41}'),
        (['{"left":41}'], {"left": 41}, '{"left":41}'),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        (["0.5"], {"result": 0.5}, "0.5"),
        (["notes"], {"content": "notes"}, "notes"),
    ],
)
def test_structured_content_reaches_the_model_once(server, texts, structured, expected):
    server.answer = lambda arguments: {"content": [*map(text, texts)], "structuredContent": structured}
    assert call(graph_of(server)).text == expected


def test_a_blob_of_text_is_text(server):
    blob = {"uri": "file:///a", "mimeType": "text/plain", "blob": base64.b64encode("Åse".encode()).decode()}
    server.answer = lambda arguments: {"content": [{"type": "resource", "resource": blob}]}
    assert call(graph_of(server)).text == "Åse"


def page(*names, **more):
    return {"tools": [{**PLAIN, "name": name} for name in names], **more}


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        ({None: page("a", nextCursor="2"), "2": page(nextCursor="3"), "3": page("b")}, "ab"),
        ({None: page("a", nextCursor=""), "": page("b")}, "ab"),
        ({None: page("a", nextCursor="")}, "a"),
        ({None: page("a", nextCursor=""), "": page("a", nextCursor="")}, "a"),
        (
            {None: page("a", nextCursor="2"), "2": page("b", nextCursor=""), "": page("a", nextCursor="2")},
            "ab",
        ),
    ],
)
def test_every_page_is_listed(server, pages, expected):
    server.pages = pages
    assert [each.name for each in mcp_tools(server.url)] == list(expected)


@pytest.mark.parametrize("second", [{}, {"2": page("b", nextCursor="2")}])
def test_a_list_that_breaks_off_is_an_error_and_not_a_shorter_list(server, second):
    server.pages = {None: page("a", nextCursor="2"), **second}
    with pytest.raises(GraphError, match="did not list its tools"):
        mcp_tools(server.url)


def test_patterns_are_read_as_javascript_reads_them(server):
    letters = {"type": "object", "properties": {"s": {"type": "string", "pattern": r"^\p{L}+$"}}}
    server.pages = {None: {"tools": [{**PLAIN, "inputSchema": letters, "outputSchema": letters}]}}
    server.answer = lambda arguments: {"content": [], "structuredContent": arguments}
    graph = graph_of(server)
    assert json.loads(call(graph, s="Åse").text) == {"s": "Åse"}
    assert "does not match" in call(graph, s="R2").text
    assert len(server.calls) == 1


def test_tools_get_properties_and_default_hints_and_those_that_need_tasks_are_left_out(server):
    tools = [
        PLAIN,
        {**PLAIN, "name": "read", "annotations": {"readOnlyHint": True}},
        {**PLAIN, "name": "add", "annotations": {"destructiveHint": False}},
        {**PLAIN, "name": "research", "execution": {"taskSupport": "required"}},
    ]
    server.pages = {None: {"tools": tools}}
    listed = mcp_tools(server.url)
    destructive = {each.name: each.annotations["destructiveHint"] for each in listed}
    assert destructive == {"plain": True, "read": False, "add": False}
    assert listed[0].spec.parameters == {"type": "object", "properties": {}}
