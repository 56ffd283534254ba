"""Nothing that a model refuses leaves a thread stuck."""

import pytest

from orchestrator import GraphError, NodeFailed
from orchestrator.ai import (
    Agent,
    ContextOverflow,
    Failover,
    Filesystem,
    LocalFiles,
    Media,
    Message,
    ModelError,
    ModelRetry,
    ModelUnavailable,
    ParallelAgent,
    Reasoning,
    Summarization,
)
from orchestrator.ai.testing import ScriptedModel, tool_call

PAGE = "Head. " + "word " * 40_000 + "Tail."
GOOD, BAD = (Media.from_bytes(name.encode(), "image/png", f"{name}.png") for name in ("good", "bad"))


def fetch() -> str:
    return PAGE


def size(messages):
    return sum(len(message.text) for message in messages)


def small(window, said="Done."):
    """A model that takes `window` characters, and calls `fetch` as often as it is told to."""

    def reply(messages, options):
        if size(messages) > window:
            return ContextOverflow("Too long.", status=400)
        calls = messages[-1].text.count("Fetch!") if "tools" in options else 0
        return [tool_call("fetch")] * calls or said

    return ScriptedModel(reply)


def media_of(call):
    parts = [part for m in call.messages for b in m.blocks for part in getattr(b, "content", [b])]
    return [part.name for part in parts if isinstance(part, Media)]


@pytest.mark.parametrize(
    ("options", "length"),
    [({}, 100_000), ({"max_result_chars": 300}, 300), ({"max_result_chars": None}, len(PAGE))],
)
def test_a_long_result_is_cut_for_the_model_and_kept_whole(runner, options, length):
    model = small(10**6)
    run = runner(Agent("a", model, [fetch], **options)).run("Fetch!")
    run.result()
    sent = model.calls[1].messages[-1].text
    assert len(sent) == length and sent.startswith("Head.") and sent.endswith("Tail.")
    assert (f"it has {len(PAGE):,} characters" in sent) == (length < len(PAGE))
    assert run.state().messages[2].text == PAGE


def test_a_result_is_offloaded_whole_before_it_is_cut(tmp_path):
    model = small(10**6)
    Agent("a", model, [fetch], middleware=[Filesystem(LocalFiles(tmp_path))]).invoke("Fetch!")
    assert [file.read_text() for file in tmp_path.rglob("*.txt")] == [PAGE]
    assert "cut to fit" not in model.calls[1].messages[-1].text


@pytest.mark.parametrize("first", ["Fetch!", PAGE], ids=["result", "input"])
def test_an_overflow_fails_its_own_turn_and_no_later_one(runner, first):
    model = small(5000)
    agents = runner(Agent("a", model, [fetch]))
    with pytest.raises(NodeFailed, match=r"ContextOverflow: Too long\. .*Summarization"):
        agents.run(first, thread="t").result()
    for text in "Never mind.", "Hello?":
        run = agents.run(text, thread="t")
        assert run.result().text == "Done."
        assert any("cut to fit" in message.text for message in model.calls[-1].messages)
    assert PAGE in [message.text for message in run.state().messages]


@pytest.mark.parametrize("max_tokens", [1000, 160_000])
@pytest.mark.parametrize("calls", [1, 3])
def test_summarization_recovers_from_oversized_results(runner, streams, max_tokens, calls):
    summaries = Summarization(small(5000, "Summary."), max_tokens=max_tokens)
    model = small(5000)
    agents = runner(Agent("a", model, [fetch], middleware=[summaries], retry=ModelRetry(0)))
    for text in "Fetch!" * calls, "Thanks.", "Fetch!", "Bye.":
        run = agents.run(text, thread="t", stream=streams)
        assert run.result().text == "Done."
    assert size(run.state().messages) < 5100


def test_a_conversation_that_overflows_the_summarizer_too_is_summarized_in_parts(runner):
    history = [Message.user(f"Fact {n}. " + "x" * 400) for n in range(60)]
    summarizer = small(5000, "Summary.")
    run = runner(Agent("a", small(5000), middleware=[Summarization(summarizer)])).run(history)
    assert run.result().text == "Done."
    read = "".join(call.messages[-1].text for call in summarizer.calls if size(call.messages) <= 5000)
    summary, *kept, _ = run.state().messages
    assert summary.extra["summary"] and kept == history[-6:]
    assert all(message.text in read for message in history[:-6])


def test_an_input_that_cannot_fit_fails_even_with_summarization(runner):
    agents = runner(Agent("a", small(5000), middleware=[Summarization(small(5000, "Summary."))]))
    with pytest.raises(NodeFailed, match="ContextOverflow"):
        agents.run(PAGE, thread="t").result()
    assert agents.run("Never mind.", thread="t").result().text == "Done."


def test_a_summarizers_outage_during_an_overflow_is_retried():
    summaries = Summarization(ScriptedModel([ModelUnavailable("Down."), "Summary."]))
    agent = Agent("a", small(5000), middleware=[summaries], retry=ModelRetry(1, delay=0))
    assert agent.invoke([Message.user(PAGE), Message.user("And?")]).text == "Done."


@pytest.mark.parametrize("obeys", [True, False])
def test_a_summary_that_is_cut_off_is_asked_for_again_and_then_stands(runner, obeys):
    def summarize(messages, _):
        if obeys and "at most 11 words" in messages[0].text:
            return "Short."
        return Message.assistant("word " * 20).model_copy(update={"finish_reason": "length"})

    summaries = Summarization(ScriptedModel(summarize), max_tokens=200, keep=1)
    agents = runner(Agent("a", small(5000), middleware=[summaries]))
    for _ in range(3):
        assert (run := agents.run("Hello. " * 70, thread="t")).result().text == "Done."
    assert run.state().messages[0].text.endswith("Short." if obeys else "the rest is lost.]")


@pytest.mark.parametrize("text", ["word ", '"\\'])
def test_the_arguments_of_earlier_calls_are_cut_too(runner, text):
    def reply(messages, _):
        calls = [call for message in messages for call in message.tool_calls]
        if sum(len(call.arguments) for call in calls if call.parse_arguments()) > 3000:
            return ContextOverflow("Too long.")
        return "Done." if calls else tool_call("fetch", text=text * 5000)

    agents = runner(Agent("a", ScriptedModel(reply), [fetch]))
    with pytest.raises(NodeFailed, match="ContextOverflow"):
        agents.run("Write.", thread="t").result()
    assert agents.run("Never mind.", thread="t").result().text == "Done."
    with pytest.raises(NodeFailed, match="ContextOverflow"):  # Cutting comes to an end.
        always = Agent("b", ScriptedModel(lambda *_: ContextOverflow("Too long.")))
        always.invoke([Message.assistant(tool_call("fetch", text=text * 5000)), Message.user("Hi")])


def test_a_thread_of_many_short_messages_loses_its_oldest_turns(runner):
    agents = runner(Agent("a", model := small(1000), instruction="Be brief."))
    texts = [f"{number} " + "." * 120 for number in range(9)]
    for text in texts:
        run = agents.run(text, thread="t")
        assert run.result().text == "Done."
    instruction, note, *rest = (message.text for message in model.calls[-1].messages)
    assert (instruction, rest[::2]) == ("Be brief.", texts[-4:]) and "left out" in note
    assert len(run.state().messages) == 18
    with pytest.raises(NodeFailed, match="ContextOverflow"):  # Without a thread, all messages are the input.
        agents.run(run.state().messages).result()


def filtering(messages, _):
    if any("Head." in message.text for message in messages):
        return ModelError("Filtered.", status=400, code="content_filter")
    return tool_call("fetch") if messages[-1].text == "Fetch!" else "Done."


@pytest.mark.parametrize("summaries", [[], [Summarization(ScriptedModel(filtering), max_tokens=9, keep=1)]])
@pytest.mark.parametrize("first", ["Fetch!", PAGE], ids=["result", "input"])
def test_a_content_filter_fails_its_own_turn_and_no_later_one(runner, first, summaries):
    agents = runner(Agent("a", model := ScriptedModel(filtering), [fetch], middleware=summaries))
    with pytest.raises(NodeFailed, match="Filtered"):
        agents.run(first, thread="t").result()
    for text in "Never mind.", "Hello?":
        assert agents.run(text, thread="t").result().text == "Done."
    told = [message.text for message in model.calls[-1].messages]
    assert told[-3:] == ["Never mind.", "Done.", "Hello?"] and "content filter" in told[-4]


def test_without_a_thread_nothing_is_kept_from_a_content_filter():
    with pytest.raises(NodeFailed, match="Filtered"):
        Agent("a", ScriptedModel(filtering)).invoke([Message.user(PAGE), Message.user("Translate it.")])


@pytest.mark.parametrize("empty", [Message.assistant(), " ", Reasoning(text="Hm.")])
def test_an_empty_reply_goes_back_as_a_note(runner, empty):
    agents = runner(Agent("a", model := ScriptedModel([empty, "Yes."])))
    assert [agents.run("Hi", thread="t").result().text.strip() for _ in range(2)] == ["", "Yes."]
    assert [message.text for message in model.calls[1].messages] == ["Hi", "[No reply.]", "Hi"]


@pytest.mark.parametrize("name", ["multi_tool_use.parallel", "", "x" * 65])
def test_a_call_with_a_name_that_no_tool_can_have_goes_back_renamed(name):
    Agent("a", model := ScriptedModel([[tool_call(name), tool_call("fetch")], "Sorry."]), [fetch]).invoke(
        "Hi"
    )
    _, reply, result, _ = model.calls[1].messages
    assert [call.name for call in reply.tool_calls] == ["invalid_name", "fetch"]
    assert result.tool_results[0].name in ("invalid_name", "") and name in result.text


def test_parallel_agents_recover_apart():
    members = [Agent(n, small(5000), [fetch], middleware=[Summarization(small(5000))]) for n in "ab"]
    assert ParallelAgent("both", members).invoke("Fetch!").text == "Done.\n\nDone."


def picky(*replies):
    replies = list(replies)

    def reply(messages, options):
        return ModelError("No.", status=400) if "bad.png" in media_of(model.calls[-1]) else replies.pop(0)

    return (model := ScriptedModel(reply))


def test_refused_media_becomes_a_note_once_in_a_run_and_hides_no_later_media(runner):
    def show(good: bool) -> Media:
        return GOOD if good else BAD

    model = picky(tool_call("show", good=False), tool_call("show", good=True), "Seen.", "Again.")
    agents = runner(Agent("a", model, [show], failover=Failover([ScriptedModel([])])))
    assert agents.run("Show.", thread="t").result().text == "Seen."
    assert [media_of(call) for call in model.calls] == [[], ["bad.png"], [], ["good.png"]]
    assert "The image (bad.png, image/png) is left out" in model.calls[2].messages[-1].text
    assert agents.run("More.", thread="t").result().text == "Again."
    assert [media_of(call) for call in model.calls[4:]] == [["bad.png", "good.png"], ["good.png"]]


def test_a_refusal_that_is_not_about_media_still_fails():
    model = ScriptedModel(lambda *_: ModelError("Bad temperature.", status=400))
    with pytest.raises(NodeFailed, match="Bad temperature"):
        Agent("a", model).invoke(Message.user("See:", GOOD))
    assert len(model.calls) == 2


def test_a_model_can_say_which_media_it_takes():
    model = ScriptedModel(["Yes."], accepted_media=["image"])
    files = [Media.from_bytes("thé".encode(), kind) for kind in ("text/csv", "audio/ogg")]
    model.invoke([Message.user(GOOD, *files)])
    assert media_of(model.calls[0]) == ["good.png"] and model.calls[0].options == {}
    assert model.calls[0].messages[0].text.startswith("thé[The audio (audio/ogg) is left out")


def test_mistakes_are_named():
    with pytest.raises(GraphError, match="max_result_chars must be a whole number"):
        Agent("a", small(1), max_result_chars=0)
    with pytest.raises(ValueError, match="a list of image, audio, video, file"):
        ScriptedModel([], accepted_media="image")
