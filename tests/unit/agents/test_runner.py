import asyncio
import threading

import pytest

from orchestrator import (
    Client,
    FileStore,
    GraphError,
    Interrupted,
    InvalidInput,
    NodeFailed,
    RunCancelled,
    Status,
)
from orchestrator.ai import (
    Agent,
    ChatModel,
    Media,
    Message,
    ModelError,
    Reasoning,
    Runner,
    ServerToolCall,
    ServerToolResult,
    ToolApproval,
    UnknownBlock,
    Usage,
    concat_messages,
)
from orchestrator.ai.testing import ScriptedModel, tool_call


def look(ctx):
    ctx.emit({"percent": 50})
    return "Seen."


def costing(tokens, *parts):
    return Message.assistant(*parts).model_copy(update={"usage": Usage(total_tokens=tokens)})


def told(events):
    return [(event.kind, event.text) for event in events if event.kind != "chunk"]


def test_events_tell_each_reply_and_result_once_with_the_usage_so_far(runner, streams):
    model = ScriptedModel([costing(7, "Looking.", tool_call("look")), costing(5, "All done.")])
    agents = runner(Agent("scout", model, [look]))
    events = list(run := agents.stream("Go") if streams else agents.run("Go"))
    assert told(events) == [
        ("started", ""),
        ("message", "Looking."),
        ("progress", ""),
        ("tool_result", "Seen."),
        ("message", "All done."),
        ("succeeded", ""),
    ]
    assert {(event.agent, event.path) for event in events} == {("scout", ("scout",))}
    assert [event.usage.total_tokens for event in events if event.kind == "message"] == [7, 12]
    assert run.usage() == events[-1].usage == Usage(total_tokens=12)
    assert "".join(event.text for event in events if event.kind == "chunk") == "Looking.All done." * streams
    assert run.partial() == []
    assert list(agents.attach(run.id, after=events[2].cursor)) == events[3:]


def test_chunks_carry_every_kind_of_block(runner):
    blocks = [
        Reasoning(summary="Think hard."),
        ServerToolCall(id="s", name="web_search"),
        ServerToolResult(call_id="s"),
        Media(url="https://example.com/a.png"),
        UnknownBlock(data={"type": "new"}),
        "Some text.",
        tool_call("look"),
    ]
    run = runner(Agent("a", ScriptedModel([blocks]), [look], return_directly=["look"])).stream("Go")
    joined = concat_messages(event.data for event in run if event.kind == "chunk")
    assert len(joined.blocks) == len(blocks) and joined.blocks == run.state().messages[1].blocks


def test_a_quick_result_is_told_while_its_sibling_still_runs(runner):
    seen = threading.Event()

    def slow():
        return seen.wait(20)

    model = ScriptedModel([[tool_call("slow"), tool_call("look")], "Done."])
    for event in runner(Agent("a", model, [slow, look])).run("Go"):
        if event.text == "Seen.":
            seen.set()
    assert [message.text for message in model.calls[1].messages[2:]] == ["true", "Seen."]


def test_a_pause_outlives_the_runner_and_the_resumed_events_begin_at_the_answer(tmp_path):
    model = ScriptedModel([tool_call("look"), "All done."])
    agent = Agent("a", model, [look], middleware=[ToolApproval()])
    with Runner(agent, store=FileStore(tmp_path)) as first:
        *_, asked, paused = run = first.stream("Go")
        assert (asked.kind, asked.data.info["tool"], paused.kind) == ("interrupt", "look", "paused")
        assert [each.id for each in run.interrupts()] == [asked.data.id]
    with Runner(agent, store=FileStore(tmp_path)) as second:
        events = list(second.resume(run.id, answers={asked.data.id: True}))
    assert [kind for kind, _ in told(events)] == ["progress", "tool_result", "message", "succeeded"]
    assert [call.stream for call in model.calls] == [True, True]


def test_after_a_requested_pause_the_resumed_events_repeat_nothing(runner):
    started, asked = threading.Event(), threading.Event()

    def slow():
        started.set()
        return asked.wait(20)

    agents = runner(Agent("a", ScriptedModel([tool_call("slow"), "Done."]), [slow]))
    run = agents.run("Go")
    assert started.wait(20)
    run.run.pause()
    asked.set()
    assert told(run)[-1] == ("paused", "")
    assert told(agents.resume(run.id)) == [("message", "Done."), ("succeeded", "")]


class Stalling(ChatModel):
    def __init__(self):
        super().__init__()
        self.over = threading.Event()

    def generate(self, messages, options, stream):
        yield Message.assistant(Reasoning(text="Hm."), "So far")
        yield Message.assistant(" so good", tool_call("look"))
        self.over.wait(20)


def test_the_text_shown_before_a_cancel_can_be_fetched_as_partial(runner):
    agents = runner(Agent("a", model := Stalling(), [look]))
    run = agents.stream("Go", thread="t")
    for event in run:
        if event.text == " so good":
            run.cancel()
    model.over.set()
    assert event.kind == "cancelled"
    with pytest.raises(RunCancelled):
        run.result()
    (partial,) = agents.attach(run.id).partial()
    assert (partial.reasoning, partial.text, partial.tool_calls) == ("Hm.", "So far so good", [])
    assert partial.finish_reason == "partial" and partial.extra == {"agent": "a", "partial": True}
    assert run.state().messages == [Message.user("Go")]


def test_so_can_the_text_shown_before_a_failure(runner):
    run = runner(Agent("a", ScriptedModel([["Half of it", ModelError("Gone.")]]))).stream("Go")
    *_, failed = run
    assert failed.kind == "failed" and "Gone." in failed.data["message"]
    assert [each.text for each in run.partial()] == ["Half of it"]
    with pytest.raises(NodeFailed, match="Gone"):
        run.result()


@pytest.mark.parametrize("values", [None, {"user": "Ada"}])
def test_an_input_that_is_no_conversation_is_refused(values, runner):
    with pytest.raises(InvalidInput, match="role: Input should be 'system'"):
        runner(Agent("a", ScriptedModel([]))).run([{"role": "usr"}], values=values).result()


def test_async_forms(runner):
    model = ScriptedModel([tool_call("look"), "Done."], by="turn")
    agents = runner(Agent("a", model, [look], middleware=[ToolApproval()]))

    async def main():
        with pytest.raises(Interrupted):
            await (await agents.arun("Go")).aresult()
        run = await agents.astream("Go")
        assert [event.kind async for event in run][-1] == "paused"
        run = await agents.aresume(run.id, True)
        return (await run.aresult()).text, run.status()

    assert asyncio.run(main()) == ("Done.", Status.SUCCEEDED)


def test_a_runner_leaves_a_given_client_open_and_refuses_a_mix():
    agent = Agent("a", ScriptedModel(["Hi."]))
    with Client.local(agent) as client:
        with Runner("a", client) as agents:
            run = agents.run("Go")
        assert run.result().text == "Hi."
        with pytest.raises(GraphError, match="slots= is for a Runner without a client"):
            Runner(agent, client, slots=1)
    with pytest.raises(GraphError, match="takes a Client"):
        Runner(agent, "redis://localhost")
    with pytest.raises(GraphError, match="needs the graph 'a' itself"):
        Runner("a")
