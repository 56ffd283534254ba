"""`memory_tools`."""

import asyncio
import json

import pytest
from support.cluster import wait_until

from orchestrator import GraphError, testing
from orchestrator.ai import Agent, Runner, ToolError, memory_tools
from orchestrator.ai.memory import MAX_NOTE_CHARS, MAX_RECALLED, MAX_SEARCHED
from orchestrator.ai.testing import ScriptedModel, tool_call


def obey(messages, _):
    """Makes the call that the user spells out, and answers with its result."""
    if messages[-1].role == "tool":
        return messages[-1].text
    name, arguments = json.loads(messages[-1].text)
    return tool_call(name, **arguments)


keeper = Agent("keeper", ScriptedModel(obey), memory_tools(lambda ctx: f"users/{ctx.labels['user']}"))


def test_an_agent_keeps_each_users_notes_from_run_to_run(backend, namespace):
    runner = Runner(keeper, backend.client)

    def ask(user, name, **arguments):
        run = runner.run(json.dumps([name, arguments]), tenant=namespace, labels={"user": user})
        return run.result().text

    assert ask("ada", "remember", key="coffee", text="Black") == "Saved."
    ask("adam", "remember", key="coffee", text="White")
    assert json.loads(ask("ada", "recall", after="!")) == {"notes": {"coffee": "Black"}}
    assert ask("ada", "forget", key="coffee") == "Deleted."
    assert "No note has the key 'coffee'" in ask("ada", "recall", key="coffee")
    assert backend.client.memory(namespace).list() == {"users/adam#coffee": "White"}


def caller(ctx, prefix="p", **options):
    tools = {each.name: each for each in memory_tools(prefix, **options)}
    return lambda name, **arguments: asyncio.run(tools[name].arun(tool_call(name, **arguments), ctx))


def test_no_prefix_reaches_the_notes_of_another_however_alike_they_are():
    ctx = testing.context(memory={"a": "not a note", "b#k": "nor this"})
    prefixes = ["a", "ab", "a/", "a/b", "a#", "a#b", "a%23b"]
    keys = ["k", "b#k", "#k", "/b#k", "../b#k"]
    for prefix in prefixes:
        for key in keys:
            caller(ctx, prefix)("remember", key=key, text=f"of {prefix}")
    for prefix in prefixes:
        for arguments in ({}, {"words": "of not nor"}):
            assert caller(ctx, prefix)("recall", **arguments) == {
                "notes": dict.fromkeys(keys, f"of {prefix}")
            }


def test_a_listing_comes_in_pages_and_keeps_to_the_prefix_that_the_model_gives():
    names = [f"k/{number:02}" for number in range(MAX_RECALLED + 1)]
    call = caller(testing.context(memory={f"p#{name}": "x" for name in ["a", *names, "z"]}))
    first = call("recall", prefix="k/", after="a")
    assert list(first["notes"]) == names[:-1]
    assert call("recall", prefix="k/", after=first["more_notes_after"]) == {"notes": {names[-1]: "x"}}


def test_a_search_ranks_notes_by_the_words_in_their_keys_and_texts():
    notes = {"a": "Tea at five", "b": "Nothing", "drinks/tea": "From the CAFE\u0301", "z": "喜欢咖啡"}
    call = caller(testing.context(memory={f"p#{key}": text for key, text in notes.items()}))
    assert list(call("recall", words="café, tea?")["notes"]) == ["drinks/tea", "a"]
    assert list(call("recall", words="咖啡")["notes"]) == ["z"]
    assert call("recall", words="zebra", key=None, prefix=None, after="") == {"notes": {}}


def test_a_search_reads_and_returns_only_so_much_and_says_where_to_go_on():
    notes = {f"p#{number:04}": "hay" for number in range(MAX_SEARCHED)}
    call = caller(testing.context(memory=notes | {"p#last": {"needle": "x" * 9999}}))
    hay = call("recall", words="hay")
    assert (len(hay["notes"]), hay["weaker_matches_left_out"]) == (MAX_RECALLED, MAX_SEARCHED - MAX_RECALLED)
    assert call("recall", words="needle") == {"notes": {}, "more_notes_after": "0999"}
    note = call("recall", words="needle", after="0999")["notes"]["last"]
    assert note.startswith('{"needle"') and len(note) == MAX_NOTE_CHARS


def test_a_note_expires():
    ctx = testing.context()
    caller(ctx)("remember", key="lasting", text="x")
    caller(ctx, ttl=0.01)("remember", key="brief", text="x")
    wait_until(lambda: list(ctx.memory.list()) == ["p#lasting"])
    assert caller(ctx)("forget", key="brief") == "No note has the key 'brief'."


def test_mistakes_are_refused_by_name():
    ctx = testing.context()
    for arguments, cause in [({"key": "", "text": "x"}, "key"), ({"key": "k", "text": "x" * 2001}, "2000")]:
        with pytest.raises(ToolError, match=cause):
            caller(ctx)("remember", **arguments)
    with pytest.raises(GraphError, match="came to None"):
        caller(ctx, lambda ctx: ctx.thread)("remember", key="k", text="x")
    with pytest.raises(GraphError, match="came to ''"):
        memory_tools("")
    with pytest.raises(GraphError, match="needs a ttl"):
        memory_tools("p", ttl=0)
    assert ctx.memory.list() == {}
