"""The next turn of a thread knows what became of the tool calls of a turn that stopped."""

import pytest
from support.cluster import wait_until

from orchestrator import Chain, Context, NodeFailed
from orchestrator.ai import Agent, LoopAgent, ParallelAgent, Runner, SequentialAgent, ToolApproval, ToolError
from orchestrator.ai.testing import ScriptedModel, tool_call

NEVER = "Error: This call never started: the run was stopped first. The tool has not acted."
UNKNOWN = "This call has no result: the run was stopped first. The tool may or may not have acted."


def pay(to: str) -> str:
    return f"paid {to}"


def mail() -> str:
    return "sent"


def refuse() -> str:
    raise ToolError("No funds.")


def crash() -> str:
    raise ValueError("Broken.")


def quote() -> str:
    return "quoted"


def ask(ctx: Context) -> str:
    return ctx.interrupt("Half done. Go on?")


def agent(name, calls, **options):
    def report(messages, _):
        return "\n".join(message.text for message in messages if message.role == "tool")

    helper = Agent("helper", ScriptedModel([tool_call("pay", to="cy"), "Helped."], by="turn"), [pay])
    tools = [pay, mail, refuse, crash, quote, ask, helper.as_tool(description="Helps.")]
    model = ScriptedModel([calls, report], by="turn")
    return Agent(name, model, tools, middleware=[ToolApproval(["mail"])], **options)


ANN, BOB, MAIL = tool_call("pay", to="ann"), tool_call("pay", to="bob"), tool_call("mail")
HELP = tool_call("helper", request="Go")
side_by_side = agent(
    "side_by_side",
    [ANN, MAIL, *map(tool_call, ["refuse", "crash", "quote", "ask"]), HELP],
    return_directly=["quote"],
)
one_by_one = agent("one_by_one", [ANN, HELP, MAIL, BOB], sequential_tools=True)
strict = agent("strict", [ANN, tool_call("crash"), BOB], sequential_tools=True, on_tool_error="fail")


def payer(name, **options):
    """Pays, then pays again beside a mail that needs approval. In later turns it only answers."""
    script = [[tool_call("pay", to=name), tool_call("typo")], [tool_call("pay", to=f"{name} again"), MAIL]]

    def reply(messages, _):
        stop = any(message.text == "Stop." for message in messages)
        return "Stopped." if stop else script[sum(message.role == "assistant" for message in messages)]

    return Agent(name, ScriptedModel(reply), [pay, mail], middleware=[ToolApproval(["mail"])], **options)


def paid(name):
    typo = "Error: There is no tool named 'typo'. The tools are: pay, mail."
    return [f"paid {name}", typo, f"paid {name} again", NEVER]


def quoter():
    def reply(messages, _):
        return "Quoted." if any(message.role == "tool" for message in messages) else tool_call("quote")

    return Agent("quoter", ScriptedModel(reply), [quote])


in_a_row = SequentialAgent("in_a_row", [quoter(), payer("di")])
nested = LoopAgent("nested", [SequentialAgent("inner", [quoter(), payer("di")])], max_iterations=1)
abreast = ParallelAgent("abreast", [quoter(), payer("di"), payer("ed")])
delegating = Agent(
    "delegating",
    ScriptedModel([tool_call("di", request="Go"), lambda messages, _: messages[2].text], by="turn"),
    [payer("di", description="Pays.")],
)
failing = SequentialAgent(
    "failing",
    [
        Agent(
            "member",
            ScriptedModel([[ANN, tool_call("crash")], "Sorry."], by="turn"),
            [pay, crash],
            sequential_tools=True,
            on_tool_error="fail",
        )
    ],
)


def count_starts(run_id: str, ctx: Context) -> int:
    return len(list(ctx.turn_events(run_id, ["node_started"])))


reader = Chain(str, int).append(count_starts).compile("reader")


@pytest.mark.parametrize(
    ("graph", "told"),
    [
        (
            side_by_side,
            [
                "paid ann",
                NEVER,
                "Error: No funds.",
                "Error: ValueError: Broken.",
                "quoted",
                UNKNOWN,
                "Helped.",
            ],
        ),
        (one_by_one, ["paid ann", "Helped.", NEVER, NEVER]),
    ],
    ids=["side by side", "one by one"],
)
def test_after_a_cancel(backend, graph, told):
    runner = Runner(graph, backend.client)
    first = runner.run("Go", thread="t")
    wait_until(lambda: first.status() == "paused")
    assert runner.run("Stop.", thread="t", if_busy="cancel").result(30).text.splitlines() == told


@pytest.mark.parametrize(("team", "payers"), [(in_a_row, ["di"]), (nested, ["di"]), (abreast, ["di", "ed"])])
def test_a_stopped_members_calls_join_the_conversation_once(backend, team, payers):
    runner = Runner(team, backend.client)
    first = runner.run("Go", thread="t")
    wait_until(lambda: first.status() == "paused")
    for _ in range(2):
        (run := runner.run("Stop.", thread="t", if_busy="cancel")).result(30)
        messages = run.state().messages
        results = [(each.extra["agent"], each.text) for each in messages if each.role == "tool"]
        for name, told in {"quoter": ["quoted"], **{name: paid(name) for name in payers}}.items():
            assert [text for agent, text in results if agent == name] == told
        later = messages[[each.text for each in messages].index("Stop.") :]
        assert not any(each.tool_results for each in later)


def test_a_failed_members_calls_join_the_conversation(backend):
    runner = Runner(failing, backend.client)
    with pytest.raises(NodeFailed):
        runner.run("Go", thread="t").result(30)
    (run := runner.run("And?", thread="t")).result(30)
    told = [each.text for each in run.state().messages]
    assert told == ["Go", "", "paid ann", "Error: ValueError: Broken.", "And?", "Sorry."]


def test_a_stopped_sub_agents_calls_are_in_its_result(backend):
    runner = Runner(delegating, backend.client)
    first = runner.run("Go", thread="t")
    wait_until(lambda: first.status() == "paused")
    told = runner.run("Stop.", thread="t", if_busy="cancel").result(30).text
    assert told.startswith(UNKNOWN) and '[di] called pay with {"to": "di again"}' in told
    assert [line.split(": ", 1)[1] for line in told.splitlines() if " got from " in line] == paid("di")


def test_after_a_failure(backend):
    runner = Runner(strict, backend.client)
    with pytest.raises(NodeFailed):
        runner.run("Go", thread="t").result(30)
    told = runner.run("And?", thread="t").result(30).text.splitlines()
    assert told == ["paid ann", "Error: ValueError: Broken.", NEVER]


def test_nothing_is_claimed_about_a_turn_that_is_gone(backend):
    runner = Runner(strict, backend.client)
    first = runner.run("Go", thread="gone")
    wait_until(lambda: first.status() == "failed")
    first.run.delete()
    assert runner.run("And?", thread="gone").result(30).text.splitlines() == [UNKNOWN] * 3


def test_a_node_reads_only_the_turns_of_its_own_thread(backend):
    first = backend.client.submit(reader, "none", thread="mine")
    assert first.result(30) == 0
    threads = ["mine", "other", None]
    assert [backend.client.submit(reader, first.id, thread=each).result(30) for each in threads] == [1, 0, 0]
