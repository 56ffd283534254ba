"""Opt-in: a real model on a server of yours. docs/reference/models.md says how to start one."""

import os

import pytest

from orchestrator import Chain
from orchestrator.ai import Agent, ChatTemplate, Message, ModelRetry, OpenAIChat, Runner, concat_messages

URL = os.environ.get("LIVE_MODEL_URL")
MODEL = os.environ.get("LIVE_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")

pytestmark = [
    pytest.mark.skipif(not URL, reason="Set LIVE_MODEL_URL to a Chat Completions server."),
    pytest.mark.timeout(600),
]


def test_a_real_model_streams_and_is_truncated():
    model = OpenAIChat(MODEL, base_url=URL, temperature=0, max_tokens=60)
    graph = Chain(dict, Message).append(ChatTemplate(("user", "{question}"))).append(model).compile()

    chunks = list(graph.stream({"question": "What is the capital of France? Answer in one sentence."}))
    reply = concat_messages(chunks)
    assert sum(bool(chunk.text) for chunk in chunks) > 1
    assert "Paris" in reply.text
    assert reply.finish_reason == "stop" and reply.usage.output_tokens > 1

    story = {"question": "Tell me a long story."}
    whole = graph.invoke(story, options={"max_tokens": 5})
    streamed = concat_messages(graph.stream(story, options={"max_tokens": 5}))
    assert whole.truncated and streamed.truncated
    assert whole.text and whole.usage.output_tokens == 5


def test_an_agent_retracts_a_truncated_reply_and_tries_again():
    model = OpenAIChat(MODEL, base_url=URL, temperature=0, max_tokens=2)
    with Runner(Agent("a", model, retry=ModelRetry.on_truncation([100]))) as runner:
        run = runner.stream("What is the capital of France? Answer in one sentence.")
        kinds = [event.kind for event in run if event.kind != "chunk"]
        assert kinds == ["started", "retracted", "retry", "message", "succeeded"]
        _, answer = run.state().messages
        assert "Paris" in answer.text and run.usage().output_tokens == answer.usage.output_tokens + 2
