import asyncio
import threading

import pytest
from pydantic import BaseModel

from orchestrator import GraphError, MaxStepsExceeded, NodeFailed
from orchestrator.ai import (
    Agent,
    DeepAgent,
    LoopAgent,
    Message,
    ModelError,
    ParallelAgent,
    PlanExecuteAgent,
    SequentialAgent,
    Summarization,
    SupervisorAgent,
    ToolApproval,
    break_loop_tool,
    exit_tool,
)
from orchestrator.ai.testing import ScriptedModel, tool_call


class Order(BaseModel):
    item: str
    count: int


def ping() -> str:
    return "pong"


def agent(name, *script, tools=(), instruction="", **options):
    return Agent(name, ScriptedModel(script), tools, instruction, description=f"The {name}.", **options)


def heard(agent, call=-1):
    return [message.text for message in agent.model.calls[call].messages]


def replies(run):
    return [("/".join(event.path), event.text) for event in run if event.kind == "message" and event.text]


def test_an_agent_as_a_tool_has_a_fresh_history_and_shares_session_values(runner, streams):
    def sign(ctx):
        ctx.state.values["signed"] = True

    clerk = agent("clerk", tool_call("sign"), "Filed.", tools=[sign], instruction="Serve {user}.")
    boss = agent("boss", tool_call("clerk", request="File it."), "Done.", tools=[clerk])
    run = runner(boss, slots=1).run("Go", values={"user": "Ada"}, stream=streams)
    assert replies(run) == [("boss/clerk", "Filed."), ("boss", "Done.")]
    assert heard(clerk, 0) == ["Serve Ada.", "File it."] and heard(boss) == ["Go", "", "Filed."]
    assert run.state().values == {"user": "Ada", "signed": True}
    results = [(event.agent, event.data.name) for event in run if event.kind == "tool_result"]
    assert results == [("clerk", "sign"), ("boss", "clerk")]


def test_an_agent_as_a_tool_with_typed_input_and_output():
    clerk = agent("the.clerk", '{"item": "tea", "count": 3}', output=Order)
    calls = [tool_call("the_clerk", item="tea", count="2"), tool_call("the_clerk", item="tea")]
    boss = agent("boss", calls, "Done.", tools=[clerk.as_tool(input=Order)])
    boss.invoke("Go")
    assert heard(clerk) == ['{"item":"tea","count":2}']
    assert heard(boss)[2:] == [
        '{"item":"tea","count":3}',
        "Error: Invalid arguments for 'the_clerk'. count: Field required",
    ]


def test_a_sub_agents_error_goes_to_its_caller_and_its_exit_does_not():
    broken = agent("broken", ModelError("Down."), ModelError("Down."))
    endless = agent("endless", tool_call("ping"), tools=[ping], max_iterations=1)
    quitter = agent("quitter", tool_call("exit", final_result="I quit."), tools=[exit_tool])
    calls = [tool_call(name, request="Go") for name in ("broken", "endless", "quitter")]
    boss = agent("boss", calls, "Noted.", tools=[broken, endless, quitter])
    assert SequentialAgent("row", [boss, agent("last", "Still here.")]).invoke("Go").text == "Still here."
    down, spent, left = heard(boss)[2:]
    assert "Down." in down and "'endless' made 1 model calls" in spent and left == "I quit."
    with pytest.raises(NodeFailed, match="Down"):
        agent("boss", calls[0], tools=[broken], on_tool_error="fail").invoke("Go")


def test_sequential_agents_hear_each_other_as_a_users_report(runner, streams):
    first = agent("first", tool_call("ping"), "Draft.", tools=[ping], output_key="draft")
    second = agent("second", "Final.", instruction="Mend {draft}")
    run = runner(SequentialAgent("row", [first, second])).run("Go", stream=streams)
    assert run.result().text == "Final."
    assert replies(run) == [("row/first", "Draft."), ("row/second", "Final.")]
    assert {message.role for message in second.model.calls[0].messages[1:]} == {"user"}
    assert heard(second) == [
        "Mend Draft.",
        "Go",
        "For context: [first] called ping with {}",
        "For context: [first] got from ping: pong",
        "For context: [first] said: Draft.",
    ]


def test_an_exit_ends_every_team_round_it():
    quitter = agent("quitter", tool_call("exit", final_result="Enough."), tools=[exit_tool])
    both = ParallelAgent("both", [quitter, agent("other", "Fine.")])
    team = SequentialAgent("row", [LoopAgent("loop", [both, agent("never")]), agent("nor_this")])
    assert team.invoke("Go").text == "Enough.\n\nFine."


def test_parallel_agents_overlap_and_join_in_declared_order(runner, streams):
    met = threading.Barrier(2, timeout=20)

    def meet():
        met.wait()

    left, right = (
        agent(n, tool_call("meet"), f"{n}.", tools=[meet], output_key=n) for n in ("left", "right")
    )
    judge = agent("judge", "Both.")
    run = runner(SequentialAgent("row", [ParallelAgent("both", [left, right]), judge])).run(
        "Go", stream=streams
    )
    assert run.result().text == "Both."
    assert heard(left) == heard(right) == ["Go", "", "null"]
    assert [m.extra.get("agent") for m in run.state().messages] == [
        None,
        *["left"] * 3,
        *["right"] * 3,
        "judge",
    ]
    assert run.state().values == {"left": "left.", "right": "right."}


def test_a_parallel_agent_that_summarizes_disturbs_no_other(runner):
    shorten = Summarization(ScriptedModel(["Short."]), max_tokens=2, keep=1, count=len)
    left, right = agent("left", "Left.", middleware=[shorten]), agent("right", "Right.")
    history = [Message.user("One"), Message.user("Two"), Message.user("Three")]
    run = runner(ParallelAgent("both", [left, right])).run(history)
    assert run.result().text == "Left.\n\nRight."
    assert len(heard(left)) == 2 and heard(right) == ["One", "Two", "Three"]
    assert [message.text for message in run.state().messages] == ["One", "Two", "Three", "Left.", "Right."]


def test_a_loop_ends_at_a_break_a_condition_or_its_limit(runner, streams):
    def counter():
        return Agent("counter", ScriptedModel(["1", "2", "3", "4"]))

    critic = agent("critic", "More.", tool_call("break_loop", final_result="Good."), tools=[break_loop_tool])
    after = agent("after", "The end.")
    team = SequentialAgent("row", [LoopAgent("loop", [counter(), critic], max_iterations=None), after])
    assert [text for _, text in replies(runner(team).run("Go", stream=streams))] == [
        "1",
        "More.",
        "2",
        "The end.",
    ]
    assert LoopAgent("loop", [counter()], max_iterations=3).invoke("Go").text == "3"
    assert LoopAgent("loop", [counter()], until=lambda answer, _: answer.text == "2").invoke("Go").text == "2"
    inner = LoopAgent("inner", [counter()], max_iterations=2)
    assert LoopAgent("outer", [inner], max_iterations=2).invoke("Go").text == "4"


def transfer(name):
    return tool_call("transfer_to_agent", agent_name=name)


def test_a_supervisor_hands_over_and_gets_the_conversation_back(runner, streams):
    boss = agent("boss", transfer("nobody"), transfer("writer"), transfer("checker"), "Shipped.")
    team = SupervisorAgent("team", boss, [agent("checker", "Checked."), agent("writer", "Written.")])
    run = runner(team).run("Go", stream=streams)
    assert replies(run) == [
        ("team/writer", "Written."),
        ("team/checker", "Checked."),
        ("team/boss", "Shipped."),
    ]
    assert "- writer: The writer." in boss.model.calls[0].options["tools"][0].description
    assert (
        "Invalid arguments" in heard(boss)[2] and heard(boss)[-1] == "For context: [checker] said: Checked."
    )


def test_a_supervisor_has_a_limit():
    boss = agent("boss", *[transfer("worker")] * 3)
    with pytest.raises(MaxStepsExceeded, match="2 transfers"):
        SupervisorAgent("team", boss, [agent("worker", "A", "B")], max_transfers=2).invoke("Go")


def test_plan_execute_does_the_first_step_and_plans_again(runner, streams):
    planner = ScriptedModel([tool_call("plan", steps=["Find", "Guess"])])
    again = ScriptedModel([tool_call("plan", steps=["Check"]), tool_call("respond", response="It is so.")])
    doer = agent("doer", "Found.", "Checked.")
    run = runner(PlanExecuteAgent("job", planner, doer, replanner=again)).run("Go", stream=streams)
    assert run.result().text == "It is so."
    assert [heard(doer, n)[-1].rpartition(": ")[2] for n in (0, 1)] == ["Find", "Check"]
    assert again.calls[1].messages[-1].text == "For context: [doer] said: Checked."
    endless = ScriptedModel(lambda *_: tool_call("plan", steps=["More"]))
    with pytest.raises(MaxStepsExceeded, match="carried out 2 steps"):
        PlanExecuteAgent("job", endless, agent("doer", "A", "B"), max_iterations=2).invoke("Go")


def test_a_deep_agent_keeps_todos_and_hands_out_tasks(runner, streams):
    def script(messages, options):
        names, turn = [spec.name for spec in options["tools"]], sum(m.role == "assistant" for m in messages)
        todos = tool_call("write_todos", todos=[{"content": messages[1].text, "status": "in_progress"}])
        if "task" not in names:
            return [[todos, tool_call("ping")], f"I got {messages[-1].text}."][turn]
        tasks = [tool_call("task", subagent_type=n, description="Dig") for n in ("general-purpose", "expert")]
        return [[todos, *tasks], " ".join(message.text for message in messages[-2:])][turn]

    deep = DeepAgent("deep", ScriptedModel(script), [ping], agents=[agent("expert", "Expertly.")])
    run = runner(deep, slots=1).run("Go", stream=streams)
    assert run.result().text == "I got pong. Expertly."
    assert [(todo.content, todo.status) for todo in run.state().todos] == [("Go", "in_progress")]
    assert {path for path, _ in replies(run)} == {"deep", "deep/expert", "deep/general-purpose"}


def under_a_tool(inner):
    return agent(
        "outer", tool_call(inner.name, request="Go"), "Over.", tools=[inner.as_tool(description="It.")]
    )


def under_a_deep_agent(inner):
    model = ScriptedModel([tool_call("task", subagent_type=inner.name, description="Go"), "Over."])
    return DeepAgent("outer", model, agents=[inner], general_purpose=False)


def under_a_planner(inner):
    model = ScriptedModel([tool_call("plan", steps=["Go"]), tool_call("respond", response="Over.")])
    return PlanExecuteAgent("outer", model, inner)


@pytest.mark.parametrize(
    "enclose",
    [
        under_a_tool,
        under_a_deep_agent,
        under_a_planner,
        lambda inner: SequentialAgent("outer", [inner]),
        lambda inner: ParallelAgent("outer", [inner, agent("other", "Over.")]),
        lambda inner: LoopAgent("outer", [inner], max_iterations=1),
        lambda inner: SupervisorAgent("outer", agent("boss", transfer(inner.name), "Over."), [inner]),
    ],
    ids=["tool", "deep", "plan", "sequential", "parallel", "loop", "supervisor"],
)
def test_interrupts_and_chunks_pass_through_every_level(enclose, runner):
    leaf = agent("leaf", tool_call("ping"), "Two words", tools=[ping], middleware=[ToolApproval()])
    agents = runner(enclose(SequentialAgent("row", [leaf])), slots=1)
    run = agents.stream("Go")
    assert [event.path for event in run if event.kind == "interrupt"] == [("outer", "row", "leaf")]
    events = list(agents.resume(run.id, True))
    chunks = [(event.path, event.text) for event in events if event.kind == "chunk" and event.text]
    assert [each for each in chunks if each[1] != "Over."] == [
        (("outer", "row", "leaf"), word) for word in ("Two ", "words")
    ]
    assert (events[-1].kind, events[-1].path, len(leaf.model.calls)) == ("succeeded", ("outer",), 2)
    assert run.partial() == []


def test_a_failed_team_keeps_the_finished_members_turns_and_a_retry_goes_on_within_the_other(runner):
    second = agent(
        "second", ["Let me see.", tool_call("ping")], ["Half", ModelError("Down.")], "B", tools=[ping]
    )
    run = runner(SequentialAgent("row", [agent("first", "A"), second])).stream("Go")
    assert replies(run) == [("row/first", "A"), ("row/second", "Let me see.")]
    assert [message.text for message in run.state().messages] == ["Go", "A"]
    assert [(each.extra["agent"], each.text) for each in run.partial()] == [("second", "Half")]
    run.run.retry()
    assert run.result().text == "B" and run.partial() == []
    assert [message.text for message in run.state().messages] == ["Go", "A", "Let me see.", "pong", "B"]


def test_a_team_keeps_its_conversation_on_a_thread(runner):
    first, second = agent("first", "A", "C"), agent("second", "B", "D")
    agents = runner(LoopAgent("loop", [first, second], max_iterations=1))
    assert [agents.run(text, thread="t").result().text for text in ("One", "Two")] == ["B", "D"]
    assert heard(first) == ["One", "A", "For context: [second] said: B", "Two"]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: SequentialAgent("row", []), "at least one agent"),
        (lambda: LoopAgent("a", [SequentialAgent("row", [agent("a")])]), "are named 'a'"),
        (lambda: LoopAgent("loop", [agent("a")], until=asyncio.sleep), "cannot be async"),
        (lambda: SupervisorAgent("team", ScriptedModel([]), [agent("a")]), "must be an Agent"),
        (lambda: PlanExecuteAgent("job", agent("a"), agent("b")), "needs a chat model"),
        (lambda: DeepAgent("deep", ScriptedModel([]), agents=[agent("a"), agent("a")]), "are named 'a'"),
        (lambda: agent("a", tools=[Agent("b", ScriptedModel([]))]), "needs a description"),
    ],
)
def test_mistakes_are_named_when_a_team_is_made(make, complaint):
    with pytest.raises(GraphError, match=complaint):
        make()
