import asyncio
import threading
from collections import Counter

import pytest
from pydantic import BaseModel

from orchestrator import END, START, Chain, Client, Graph, Interrupted, NodeFailed, Retry
from orchestrator.ai import Media, Message, Text, ToolCall, ToolError, ToolsNode, tool
from orchestrator.ai.testing import ScriptedModel, tool_call


def asking(*calls):
    return Message.assistant(*(call.model_copy(update={"id": f"c{n}"}) for n, call in enumerate(calls)))


def graph_of(*tools, state=None, **options):
    chain = Chain(Message, list[Message], state=state)
    return chain.append(ToolsNode(tools, **options), key="tools").compile("tools")


def texts(messages):
    return [message.text for message in messages]


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


@tool
async def shout(text: str) -> str:
    return text.upper()


@tool
def broken():
    raise ValueError("no luck")


@pytest.mark.parametrize("streams", [False, True])
def test_calls_run_side_by_side_and_results_keep_call_order(streams):
    second_ran = threading.Event()

    def first():
        assert second_ran.wait(10)
        return {"é": [1]}

    def second():
        second_ran.set()
        return ["Look:", Media(url="https://example.com/a.png")]

    message = asking(tool_call("first"), ToolCall(name="second"), tool_call("shout", text="a"))
    graph = graph_of(first, second, shout)
    (results,) = graph.stream(message) if streams else [graph.invoke(message)]
    calls = message.tool_calls
    assert results == [
        Message.tool(calls[0], '{"é":[1]}'),
        Message.tool(calls[1], "Look:", Media(url="https://example.com/a.png")),
        Message.tool(calls[2], "A"),
    ]


BAD_CALLS = [
    (tool_call("sub"), "no tool named 'sub'. The tools are: add, broken"),
    (tool_call("add", a="x"), "Invalid arguments for 'add'. a: Input should be a valid integer"),
    (ToolCall(name="add", arguments='{"a": 1'), "cut off"),
    (ToolCall(name="add", arguments='{"a": 1}', invalid=True), "cut off"),
    (tool_call("broken"), "ValueError: no luck"),
]


def test_errors_go_back_to_the_model():
    good, *bad = graph_of(add, broken).invoke(asking(tool_call("add", a=1), *(call for call, _ in BAD_CALLS)))
    assert (good.text, good.tool_results[0].is_error) == ("2", False)
    for n, (message, (call, said)) in enumerate(zip(bad, BAD_CALLS, strict=True), 1):
        (result,) = message.tool_results
        assert (result.call_id, result.name, result.is_error) == (f"c{n}", call.name, True)
        assert said in result.text


@pytest.mark.parametrize(("call", "said"), BAD_CALLS)
def test_errors_fail_the_run_by_option(call, said):
    with pytest.raises(NodeFailed, match=said):
        graph_of(add, broken, on_error="fail").invoke(asking(call))


def test_a_message_without_calls_is_a_mistake():
    with pytest.raises(NodeFailed, match=r"Branch on message\.tool_calls"):
        graph_of(add).invoke(Message.assistant("Hello"))


def test_each_tool_has_its_own_retry_and_timeout():
    tries = Counter()

    @tool(retry=Retry(attempts=3, delay=0))
    def flaky(kind: str, ctx):
        tries[kind] += 1
        if kind == "refuses":
            raise ToolError("No such city.")
        if kind == "never" or ctx.attempt < 2:
            raise OSError("down")
        return "up"

    @tool(timeout=0.05)
    async def slow():
        await asyncio.Event().wait()

    calls = [tool_call("flaky", kind=kind) for kind in ("mends", "never", "refuses")]
    assert texts(graph_of(flaky, slow).invoke(asking(*calls, tool_call("slow")))) == [
        "up",
        "Error: OSError: down",
        "Error: No such city.",
        "Error: TimeoutError: no result within 0.05 s",
    ]
    assert tries == {"mends": 2, "never": 3, "refuses": 1}


def test_approvals_are_listed_together_and_finished_siblings_never_run_again():
    ran = Counter()

    def pay(amount: int, ctx):
        approved = amount < 10 or ctx.interrupt(amount, type=bool)
        ran[amount] += 1
        return f"paid {amount}" if approved else "refused"

    graph = graph_of(pay)
    with Client.local(graph) as client:
        run = client.submit(graph, asking(*(tool_call("pay", amount=n) for n in (1, 20, 30, 40))))
        with pytest.raises(Interrupted) as paused:
            run.result(timeout=10)
        ids = {each.info: each.id for each in paused.value.interrupts}
        assert (sorted(ids), len(set(ids.values()))) == ([20, 30, 40], 3)
        for amount in (40, 20, 30):
            run.resume(answers={ids[amount]: amount != 30})
        assert texts(run.result(timeout=10)) == ["paid 1", "paid 20", "refused", "paid 40"]
    assert ran == {1: 1, 20: 1, 30: 1, 40: 1}


def test_only_the_call_that_asked_runs_again_with_its_arguments_and_keeps_its_place():
    started = []

    def gate(key: str, ctx):
        started.append(key)
        ctx.interrupt("Open?")
        return key

    def plain():
        started.append("plain")
        return "done"

    with pytest.raises(Interrupted) as paused:
        graph_of(gate, plain).invoke(asking(tool_call("gate", key="k"), tool_call("plain")))
    assert [each.node for each in paused.value.interrupts] == ["tools/calls/gate"]
    assert sorted(started) == ["k", "plain"]
    answers = paused.value.run.resume(None).result(timeout=10)
    assert [(each.tool_results[0].call_id, each.text) for each in answers] == [("c0", "k"), ("c1", "done")]
    assert started[2:] == ["k"]


class Notes(BaseModel):
    lines: list[str] = []


def test_sequential_calls_see_earlier_state_and_stop_at_an_interrupt_or_an_error():
    started = []

    def note(line: str, ctx):
        started.append(line)
        ctx.state.lines.append(ctx.interrupt("Which?") if line == "?" else line)
        return "".join(ctx.state.lines)

    graph = graph_of(note, broken, sequential=True, state=Notes)
    notes = [tool_call("note", line=line) for line in "a?cd"]
    with Client.local(graph) as client:
        run = client.submit(graph, asking(*notes[:3], tool_call("broken"), notes[3]))
        with pytest.raises(Interrupted):
            run.result(timeout=10)
        assert started == ["a", "?"]
        run.resume("b")
        assert texts(run.result(timeout=10)) == [
            "a",
            "ab",
            "abc",
            "Error: ValueError: no luck",
            "Error: Not run, because an earlier call failed.",
        ]
        assert (started, run.state().lines) == (["a", "?", "?", "c"], ["a", "b", "c"])


def test_a_streaming_tool_shows_its_pieces_and_gives_them_joined():
    def words():
        yield "a "
        yield Text(text="b")

    async def rows():
        yield {"n": 1}
        yield {"n": 2}

    graph = graph_of(words, rows, sequential=True)
    with Client.local(graph) as client:
        run = client.submit(graph, asking(tool_call("words"), tool_call("rows")), stream=True)
        assert texts(run.result(timeout=10)) == ["a b", '{"n":1}\n{"n":2}\n']
        shown = [
            (e.node, e.data.tool_results[0].call_id, e.data.text) for e in run.events(kinds=["progress"])
        ]
    assert shown[:3] == [
        ("tools/calls/words", "c0", "a "),
        ("tools/calls/words", "c0", "b"),
        ("tools/calls/rows", "c1", '{"n":1}\n'),
    ]


def test_a_tool_may_hand_back_a_coroutine_or_a_stream():
    def decorated():
        return shout("a")

    async def relayed():
        return ScriptedModel(["b c"]).astream("Hi")

    assert texts(
        graph_of(decorated, relayed).invoke(asking(tool_call("decorated"), tool_call("relayed")))
    ) == ["A", "b c"]


def test_fallback_and_allowed_tools():
    graph = graph_of(add, shout, fallback=lambda call: f"{call.name}({call.arguments})")
    message = asking(tool_call("add", a=1), tool_call("shout", text="a"), tool_call("other", x=1))
    assert texts(graph.invoke(message, options={"allowed_tools": ["add"]})) == [
        "2",
        "Error: There is no tool named 'shout'. The tools are: add.",
        'other({"x": 1})',
    ]


def test_the_fallback_may_be_async_and_allowed_tools_one_name():
    async def fallback(call):
        return call.name

    message = asking(tool_call("add", a=1), tool_call("other"))
    answers = graph_of(add, fallback=fallback).invoke(message, options={"allowed_tools": "add"})
    assert texts(answers) == ["2", "other"]


def test_a_result_may_hold_a_file_name_that_is_not_utf_8():
    def names():
        return ["caf\udce9", "café"]

    assert texts(graph_of(names).invoke(asking(tool_call("names")))) == ['["caf\udce9","café"]']


class Brackets:
    def wrap_tool(self, call, ctx, proceed):
        return f"[{proceed(call).text}]"


class Braces:
    async def wrap_tool(self, call, ctx, proceed):
        return f"{{{(await proceed(call)).text}}}"

    async def after_tool(self, call, result, ctx):
        return f"{result.text}!"


class Gate:
    def before_tool(self, call, ctx):
        arguments = call.parse_arguments()
        if arguments.get("text") == "ask":
            return call.model_copy(update={"arguments": ctx.interrupt("Edit it.")})
        return "Not allowed." if arguments.get("text") == "no" else None


def test_sync_and_async_middleware_nest_round_sync_and_async_tools():
    graph = graph_of(add, shout, broken, middleware=[Brackets(), Braces(), Brackets(), Gate()])
    calls = [tool_call("add", a=1), tool_call("broken"), *(tool_call("shout", text=t) for t in ("no", "ask"))]
    with Client.local(graph) as client:
        run = client.submit(graph, asking(*calls))
        with pytest.raises(Interrupted):
            run.result(timeout=10)
        run.resume('{"text": "edited"}')
        assert texts(run.result(timeout=10)) == [
            "[{[2]}!]",
            "Error: ValueError: no luck",
            "[{[Not allowed.]}!]",
            "[{[EDITED]}!]",
        ]


def test_a_timeout_cancels_an_async_tool_inside_sync_middleware():
    cancelled = threading.Event()

    @tool(timeout=0.3)
    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    graph = graph_of(slow, middleware=[Brackets()])
    with Client.local(graph) as client:
        assert "TimeoutError" in client.submit(graph, asking(tool_call("slow"))).result(timeout=10)[0].text
        assert cancelled.wait(10)


@pytest.mark.parametrize("streams", [False, True])
def test_a_graph_answers_a_call_on_one_slot(streams):
    def spell(text: str, ctx):
        if text == "fail":
            raise ValueError("inner")
        yield from (Message.assistant(f"{letter}-") for letter in text)

    inner = Graph(str, Message).add_node("spell", spell).add_edge(START, "spell").add_edge("spell", END)

    @tool(then=inner.compile())
    def delegate(text: str):
        return text

    graph = graph_of(delegate, middleware=[Braces(), Gate()])
    calls = [tool_call("delegate", text=text) for text in ("ab", "no", "fail")]
    with Client.local(graph, slots=1) as client:
        results = client.submit(graph, asking(*calls, tool_call("delegate")), stream=streams).result(
            timeout=10
        )
    assert texts(results) == [
        "a-b-!",
        "Not allowed.",
        "Error: ValueError: inner",
        "Error: Invalid arguments for 'delegate'. text: Field required",
    ]
