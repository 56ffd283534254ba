"""examples/chat.py answers the requests that its page makes."""

import re
import runpy
from pathlib import Path

import pytest
from support.http_server import events_of, serving

from orchestrator import Client
from orchestrator.server import create_app

CHAT = Path(__file__).parents[2] / "examples" / "chat.py"
TURNS = "/api/v1/runs?graph=assistant&thread=chat&limit=20"


@pytest.fixture
def http(monkeypatch):
    monkeypatch.delenv("OPENAI_MODEL", raising=False)
    chat = runpy.run_path(str(CHAT))
    with (
        Client.local(chat["assistant"]) as client,
        serving(chat["site"](create_app(client, chat["auth"]))) as http,
    ):
        yield http


def say(http, text):
    body = {"input": text, "thread": "chat", "stream": True}
    run = "/api/v1/runs/" + http.post("/api/v1/graphs/assistant/runs", json=body).json()["id"]
    with http.stream("GET", f"{run}/agent-events?after=0") as response:
        return run, list(events_of(response))


def test_turns_share_a_thread_and_a_reply_that_breaks_off_is_retracted(http):
    http.get("/")
    first, _ = say(http, "<b>Café</b>")
    assert http.get(f"{first}/input").json() == {"value": "<b>Café</b>"}
    _, events = say(http, "stumble")
    [void] = [event.data["stream"] for event in events if event.event == "retracted"]
    chunks = [event.data for event in events if event.event == "chunk"]
    assert any(chunk["stream"] == void for chunk in chunks)
    kept = "".join(chunk["text"] for chunk in chunks if chunk["stream"] != void)
    assert kept == "Your message 2 was: stumble "
    assert [(each.event, each.data["text"]) for each in events[-2:]] == [("message", kept), ("succeeded", "")]


def test_each_browser_has_a_conversation_of_its_own(http):
    assert http.get(TURNS).status_code == 401
    assert http.get("/", headers={"Host": "other.example"}).status_code == 400
    page = http.get("/").text
    assert "EventSource" in page and not re.search(r"(inner|outer|Adjacent)HTML", page)
    run, _ = say(http, "mine")
    http.get("/")
    assert len(http.get(TURNS).json()["items"]) == 1
    assert http.cookies["visitor"] not in run

    http.cookies.clear()
    http.get("/")
    assert http.get(TURNS).json()["items"] == []
    assert http.get(f"{run}/agent-events").status_code == 404
