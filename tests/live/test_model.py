"""A real model, in this process."""

from orchestrator import Chain
from orchestrator.ai import Agent, ChatTemplate, Message, ModelRetry, OpenAIChat, Runner, concat_messages


def test_a_real_model_streams_and_is_truncated(llama):
    model = OpenAIChat("m", base_url=f"{llama}/v1", api_key="none", temperature=0, max_tokens=60)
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


def test_an_agent_retracts_a_truncated_reply_and_tries_again(llama):
    model = OpenAIChat("m", base_url=f"{llama}/v1", api_key="none", temperature=0, max_tokens=2)
    with Runner(Agent("a", model, retry=ModelRetry.on_truncation([100]))) as runner:
        run = runner.stream("What is the capital of France? Answer in one sentence.")
        kinds = [event.kind for event in run if event.kind != "chunk"]
        assert kinds == ["started", "retracted", "retry", "message", "succeeded"]
        _, answer = run.state().messages
        assert "Paris" in answer.text and run.usage().output_tokens == answer.usage.output_tokens + 2
