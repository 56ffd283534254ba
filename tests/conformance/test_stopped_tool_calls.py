"""The next turn of a thread knows what became of the tool calls of a turn that stopped."""

import pytest
from support.cluster import wait_until

from orchestrator import Chain, Context, NodeFailed
from orchestrator.ai import Agent, Runner, ToolApproval, ToolError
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
