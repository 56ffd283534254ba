"""What a turn costs for each message that the conversation already has, and what nodes see of edits."""

import sys
from collections import Counter

import pytest

from orchestrator import Context
from orchestrator.ai import Agent, ChatModel, Message, ModelRetry, Summarization, Text, ToolCall
from orchestrator.ai.agents.history import as_plain_text
from orchestrator.ai.agents.summarization import estimate_tokens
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
    ("options", "checks", "calls_per_message"),
    [
        ({}, 5, 5),
        ({"retry": ModelRetry(), "middleware": [Summarization(Looker(print))]}, 7, 6),
    ],
    ids=["plain", "middleware"],
)
def test_a_turn_does_little_for_each_earlier_message(calls, options, checks, calls_per_message):
    def last_turn(length):
        so_far = []
        Agent("a", Looker(lambda _: so_far.append(calls.copy())), [look], **options).invoke(history(length))
        return so_far[-1] - so_far[-2]

    short, long = last_turn(2 * BATCH), last_turn(12 * BATCH)
    assert 0 < long["Snapshot.unchanged"] - short["Snapshot.unchanged"] <= checks * 10
    assert long.total() - short.total() <= calls_per_message * 10 * BATCH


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


@pytest.mark.parametrize("word", ["word ", "слово ", "\udcff"])
def test_the_estimate_follows_the_bytes_that_a_summarizing_model_would_get(word):
    call = ToolCall(name="look", arguments=word * 500)
    messages = [Message.user(word * 500), Message.assistant(tool_calls=[call])]
    messages.append(Message.tool(call, Text(text=word * 500)))
    size = sum(len(as_plain_text(message).encode(errors="replace")) for message in messages)
    assert estimate_tokens(messages) == pytest.approx(size / 4, abs=10)
