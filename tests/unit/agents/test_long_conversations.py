"""What a turn costs for each message that the conversation already has, and what nodes see of edits."""

import sys
from collections import Counter

import pytest

from orchestrator import Context, LimitExceeded, NodeFailed, limits
from orchestrator.ai import Agent, ChatModel, Message, ModelRetry, Summarization, Text, ToolCall
from orchestrator.ai.agents.history import as_plain_text
from orchestrator.ai.agents.summarization import estimate_tokens
from orchestrator.ai.testing import ScriptedModel, tool_call
from orchestrator.execution.invocation import NodeInvocation
from orchestrator.values.reuse import BATCH

TURNS = 3


def history(length):
    calls = [ToolCall(id=f"old_{n}", name="look", arguments="{}") for n in range(length // 2)]
    return [
        each for call in calls for each in (Message.assistant(tool_calls=[call]), Message.tool(call, "x"))
    ]


def look() -> str:
    """Look."""
    return "x"


class Looker(ChatModel):
    """Calls `look` in each of `TURNS` replies, and first shows its messages to `on_call`."""

    def __init__(self, on_call):
        super().__init__()
        self.on_call, self.calls = on_call, 0

    def generate(self, messages, options, stream):
        self.on_call(messages)
        self.calls += 1
        yield Message.assistant(tool_calls=[ToolCall(name="look")] if self.calls <= TURNS else [])


@pytest.fixture
def calls(monkeypatch):
    """Counts by name the Python calls that nodes make, with those that read and write their state."""
    counted = Counter()

    def profile(frame, event, _argument):
        counted[frame.f_code.co_qualname] += event == "call"

    def profiled(method):
        def call(*arguments):
            sys.setprofile(profile)
            try:
                return method(*arguments)
            finally:
                sys.setprofile(None)

        return call

    for name in ("_begin", "_finish"):
        monkeypatch.setattr(NodeInvocation, name, profiled(getattr(NodeInvocation, name)))
    return counted


@pytest.mark.parametrize(
    "options",
    [{}, {"retry": ModelRetry(), "middleware": [Summarization(Looker(print))]}],
    ids=["plain", "middleware"],
)
def test_a_turn_does_little_for_each_earlier_message(calls, options):
    def last_turn(length):
        so_far = []
        Agent("a", Looker(lambda _: so_far.append(calls.copy())), [look], **options).invoke(history(length))
        return so_far[-1] - so_far[-2]

    short, long = last_turn(2 * BATCH), last_turn(12 * BATCH)
    assert long["Snapshot.unchanged"] - short["Snapshot.unchanged"] == 10  # Only the model's copy is checked.
    assert long["plain_text_bytes"] == short["plain_text_bytes"]
    assert long.total() - short.total() <= 3.5 * 10 * BATCH


def test_a_turn_stays_cheap_after_the_first_messages_were_removed(calls):
    def look(ctx: Context) -> str:
        """Look."""
        if model.calls == -1:
            del ctx.state.messages[:2]
        return "x"

    so_far = []
    model = Looker(lambda _: so_far.append(calls["Snapshot.unchanged"]))
    model.calls = -3
    Agent("a", model, [look]).invoke(history(12 * BATCH))
    assert so_far[-1] - so_far[-2] <= 12 + 8


def test_a_tools_edit_in_place_lasts_and_a_models_does_not():
    seen = []

    def look(ctx: Context) -> str:
        """Look."""
        ctx.state.messages[1].tool_results[0].content[0].text += "+"
        return "x"

    def scribble(messages):
        seen.append((messages[1].text, messages[BATCH + 1].text))
        messages[BATCH + 1].tool_results[0].content[0].text = "scribbled"

    Agent("a", Looker(scribble), [look]).invoke(history(3 * BATCH))
    assert seen == [("x" + "+" * turn, "x") for turn in range(TURNS + 1)]


@pytest.mark.parametrize("added", [0, 1, 3 * BATCH])
def test_the_whole_conversation_is_kept_whatever_a_tool_adds(added):
    def add(count: int, ctx: Context) -> str:
        """Add."""
        ctx.state.messages += [Message.user("note")] * count
        return "added"

    # The later calls read the notes too, after which the process can skip them.
    counts, old = [added, 0, 0, 0], history(4 * BATCH)
    model = ScriptedModel([[tool_call("add", count=count) for count in counts], "Done."])
    Agent("a", model, [add], sequential_tools=True).invoke(old)
    sent = model.calls[1].messages
    assert sent[: len(old)] == old
    assert [each.text for each in sent[len(old) :]] == ["", *["added"] * 4, *["note"] * added]


@pytest.mark.parametrize("place", [2, 2 * BATCH])
def test_an_early_call_whose_result_a_tool_has_removed_gets_a_pending_one(place):
    def look(ctx: Context) -> str:
        """Look."""
        if model.calls == TURNS - 1:
            del ctx.state.messages[place]
        seen.append(ctx.state.messages[place].extra)
        return "x"

    seen = []
    Agent("a", model := Looker(lambda _: None), [look]).invoke([Message.user("Go"), *history(6 * BATCH)])
    assert seen[-1] == {"pending": True}


@pytest.mark.parametrize("spare", [-1, 0])
def test_a_summary_begins_exactly_at_the_limit_even_after_an_edit_in_place(spare):
    def look(ctx: Context) -> str:
        """Look."""
        if len(sizes) == TURNS:
            ctx.state.messages[BATCH + 1].tool_results[0].content[0].text *= 1000
        return "x"

    sizes, writer = [], ScriptedModel(["Summary."])
    Agent("a", Looker(lambda messages: sizes.append(estimate_tokens(messages))), [look]).invoke(history(64))
    summarization = Summarization(writer, max_tokens=sizes[-1] + spare)
    sizes.clear()
    Agent("a", Looker(lambda _: sizes.append(0)), [look], middleware=[summarization]).invoke(history(64))
    assert len(writer.calls) == -spare


def test_the_earlier_messages_count_towards_the_limit_of_the_state(monkeypatch):
    def lower_the_limit(_messages):
        if model.calls == TURNS - 1:
            monkeypatch.setattr(limits, "MAX_STATE_BYTES", 15_000)

    with pytest.raises((LimitExceeded, NodeFailed), match="review"):
        Agent("a", model := Looker(lower_the_limit), [look]).invoke(history(12 * BATCH))
    assert model.calls == TURNS


@pytest.mark.parametrize("word", ["word ", "слово ", "\udcff"])
def test_the_estimate_follows_the_bytes_that_a_summarizing_model_would_get(word):
    call = ToolCall(name="look", arguments=word * 500)
    messages = [Message.user(word * 500), Message.assistant(tool_calls=[call])]
    messages.append(Message.tool(call, Text(text=word * 500)))
    size = sum(len(as_plain_text(message).encode(errors="replace")) for message in messages)
    assert estimate_tokens(messages) == pytest.approx(size / 4, abs=10)
