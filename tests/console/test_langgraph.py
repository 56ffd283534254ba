"""A LangGraph graph's nodes, questions and conversation."""

import re

import pytest
from playwright.sync_api import expect
from support.cluster import TESTS, Cluster
from support.http_server import start_server
from support.langgraph_cases import say

REPLIES = ".message[data-role=assistant] > .said"


@pytest.fixture(scope="module")
def served(redis_url):
    with Cluster("support.langgraph_cases", redis_url, "console-langgraph", cwd=TESTS) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster.client(), start_server(cluster)[1]


def test_its_nodes_are_drawn_and_its_question_is_answered(visit, served):
    client, url = served
    run = client.submit("subgraph_questions", {"log": []})
    tab = visit(f"runs/{run.id}", None, at=url)
    expect(tab.node("graph/sub")).to_have_attribute("data-status", "asking")
    expect(tab.node("graph/z")).to_have_attribute("data-status", "idle")
    for question in ("first?", "second?"):
        tab.shows(question)
        run.resume(answers={run.interrupts()[0].id: "yes"})
    expect(tab.node("graph/z")).to_have_attribute("data-status", "finished")
    expect(tab.node("graph/sub")).to_have_attribute("data-status", "finished")
    expect(tab('[data-edge="graph/z graph/end"]')).to_have_attribute("data-look", "taken")
    tab.node("graph/z").click()
    expect(tab(".inspector")).to_contain_text(re.compile("log.*z"))


def test_its_thread_is_a_conversation_without_a_lost_attempts_tokens(visit, served):
    client, url = served
    request = {"langgraph": {"assistant_id": "a", "stream_mode": ["values", "messages-tuple"]}}
    client.submit("chat", say("one")["input"], thread="t", options=request).result(60)
    run = client.submit("agent", say("add")["input"], thread="t", options=request, labels={"crash": "2"})
    tab = visit("threads/chat/t", None, at=url)
    expect(tab(REPLIES)).to_have_text(["I have read 1 messages"])
    tab.go(f"runs/{run.id}?tab=conversation").shows("Tool execution requires approval")
    expect(tab(".message[data-role=assistant]")).to_have_count(1)
