import os
import threading

import pytest
from pydantic import BaseModel
from support.cluster import wait_until

from orchestrator import (
    END,
    START,
    Chain,
    FileStore,
    Graph,
    GraphError,
    Interrupted,
    Limit,
    MaxStepsExceeded,
    NodeFailed,
    RunCancelled,
)
from orchestrator.ai import (
    Agent,
    AgentInput,
    Message,
    ServerToolCall,
    ToolApproval,
    ToolError,
    concat_messages,
    exit_tool,
)
from orchestrator.ai.testing import ScriptedModel, tool_call


class Place(BaseModel):
    city: str = ""


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def echo(text: str) -> str:
    if text == "bad":
        raise ToolError("Not that.")
    return text


def said(messages):
    return [(message.role, message.text) for message in messages]


def test_it_calls_tools_until_a_reply_asks_for_none(streams):
    calls = [tool_call("add", a=1, b=2), tool_call("echo", text="bad"), tool_call("nothing")]
    model = ScriptedModel([["Let me see.", *calls], [ServerToolCall(name="web_search"), "It is 3."]])
    agent = Agent("sums", model, [add, echo], "Be brief.")
    answer = concat_messages(agent.stream("1 + 2?")) if streams else agent.invoke("1 + 2?")
    assert answer.text == "It is 3."
    assert [call.stream for call in model.calls] == [streams] * 2
    assert [spec.name for spec in model.calls[0].options["tools"]] == ["add", "echo"]
    assert said(model.calls[1].messages) == [
        ("system", "Be brief."),
        ("user", "1 + 2?"),
        ("assistant", "Let me see."),
        ("tool", "3"),
        ("tool", "Error: Not that."),
        ("tool", "Error: There is no tool named 'nothing'. The tools are: add, echo."),
    ]


@pytest.mark.parametrize(
    "given", ["Hi", Message.user("Hi"), [Message.user("Hi")], [{"role": "user", "content": "Hi"}]], ids=str
)
def test_it_takes_text_or_messages(given, runner):
    model = ScriptedModel(["Hello."])
    assert runner(Agent("a", model)).run(given).result().text == "Hello."
    assert said(model.calls[0].messages) == [("user", "Hi")]


class Idle:
    def before_model(self, turn, ctx):
        pass


@pytest.mark.parametrize("middleware", [[], [Idle()]], ids=["bare", "hooked"])
def test_the_step_limit_follows_from_max_iterations(middleware, streams, runner):
    def agent(script):
        return Agent("a", ScriptedModel(script), [add], max_iterations=4, middleware=middleware)

    ask = tool_call("add", a=1, b=1)
    assert runner(agent([ask] * 3 + ["Done."])).run("Go", stream=streams).result().text == "Done."
    run = runner(endless := agent([ask] * 9)).run("Go", stream=streams)
    with pytest.raises(MaxStepsExceeded, match="'a' made 4 model calls"):
        run.result()
    assert len(endless.model.calls) == 4
    assert said(run.state().messages)[-1] == ("tool", "2")


def test_the_count_of_iterations_survives_a_pause(runner):
    model = ScriptedModel([tool_call("add", a=1, b=1)] * 9)
    agents = runner(Agent("a", model, [add], max_iterations=2, middleware=[ToolApproval()]))
    run = agents.run("Go")
    for _ in range(2):
        with pytest.raises(Interrupted):
            run.result()
        run = agents.resume(run.id, True)
    with pytest.raises(MaxStepsExceeded):
        run.result()
    assert len(model.calls) == 2


def test_the_last_direct_result_is_the_answer_and_the_last_event(runner, streams):
    texts = ["first", "second", "bad"]
    calls = [*(tool_call("echo", text=text) for text in texts), tool_call("add", a=1, b=2)]
    agent = Agent("a", ScriptedModel([calls]), [echo, add], return_directly=["echo"], max_iterations=1)
    run = runner(agent).run("Go", stream=streams)
    results = [event.text for event in run if event.kind == "tool_result"]
    assert run.result().text == results[-1] == "second"
    assert sorted(results) == ["3", "Error: Not that.", "first", "second"]


def test_a_direct_tool_that_fails_goes_back_to_the_model():
    model = ScriptedModel([tool_call("echo", text="bad"), tool_call("exit", final_result="I give up.")])
    assert Agent("a", model, [echo, exit_tool], return_directly=["echo"]).invoke("Go").text == "I give up."


def test_session_values_fill_the_instruction_once_and_tools_change_them(runner):
    def rename(name: str, ctx):
        ctx.state.values["user"] = name

    model = ScriptedModel([tool_call("rename", name="{role}"), "Done."])
    agent = Agent("a", model, [rename], 'Help {user}, a {role}. {unset} {"json": 1}', output_key="answer")
    run = runner(agent).run("Go", values={"user": "Ada", "role": "guest"})
    run.result()
    assert [call.messages[0].text for call in model.calls] == [
        'Help Ada, a guest. {unset} {"json": 1}',
        'Help {role}, a guest. {unset} {"json": 1}',
    ]
    assert run.state().values == {"user": "{role}", "role": "guest", "answer": "Done."}


def test_typed_output(runner, streams):
    model = ScriptedModel([tool_call("add", a=1, b=2), '{"city": "Oslo"}', "Oslo"])
    agents = runner(Agent("a", model, [add], output=Place, output_key="place"))
    run = agents.run("Where?", stream=streams)
    assert run.result() == run.state().values["place"] == Place(city="Oslo")
    with pytest.raises(NodeFailed, match="'Oslo' is not a Place"):
        agents.run("Where?", stream=streams).result()


def test_it_is_a_node_whose_output_has_its_type(streams):
    def city(place: Place) -> str:
        return place.city

    finder = Agent("finder", ScriptedModel(['{"city": "Oslo"}']), output=Place)
    writer = Agent("writer", ScriptedModel(lambda messages, _: f"To {messages[-1].text}!"), output=str)
    graph = Chain(str, str).append(finder).append(city).append(writer).compile()
    assert ("".join(graph.stream("Where?")) if streams else graph.invoke("Where?")) == "To Oslo!"
    with pytest.raises(GraphError, match="Place"):
        Chain(str, int).append(finder).compile()


def test_a_thread_keeps_its_conversation_and_values(runner):
    model = ScriptedModel(lambda messages, _: f"{len(messages)} for {messages[0].text}")
    agents = runner(Agent("a", model, instruction="{user}", max_iterations=1))
    assert (
        agents.run(AgentInput(messages="Hi", values={"user": "Ada"}), thread="t").result().text == "2 for Ada"
    )
    assert agents.run("Again", thread="t").result().text == "4 for Ada"
    assert agents.run("Hi", thread="other").result().text == "2 for {user}"


def test_a_cancel_in_a_tool_leaves_each_call_with_a_result(runner):
    started, over = threading.Event(), threading.Event()

    def hang():
        started.set()
        over.wait(30)

    model = ScriptedModel([[tool_call("hang"), tool_call("hang")], "Fine."])
    agents = runner(Agent("a", model, [hang]))
    run = agents.run("Go", thread="t")
    assert started.wait(30)
    with pytest.raises(RunCancelled):
        run.cancel().result()
    over.set()
    assert agents.run("Never mind", thread="t").result().text == "Fine."
    _, asked, *results, last = model.calls[1].messages
    assert [each.tool_results[0].call_id for each in results] == [call.id for call in asked.tool_calls]
    assert all("was stopped" in each.text for each in results) and last.text == "Never mind"


def test_a_failed_tool_leaves_a_valid_history_and_a_retry_puts_the_real_result_in(runner):
    outcomes = iter([None, "mended"])
    model = ScriptedModel([tool_call("flaky"), "Fine."])

    def flaky():
        return next(outcomes).upper()

    run = runner(Agent("a", model, [flaky], on_tool_error="fail")).run("Go")
    with pytest.raises(NodeFailed, match="upper"):
        run.result()
    assert run.state().messages[-1].tool_results[0].is_error
    run.run.retry()
    assert run.result().text == "Fine."
    assert said(run.state().messages)[2:] == [("tool", "MENDED"), ("assistant", "Fine.")]


def test_an_open_call_in_the_input_gets_a_result():
    model = ScriptedModel(["Fine."])
    asked = Message.assistant(tool_call("add").model_copy(update={"id": "old"}))
    Agent("a", model).invoke([Message.user("Go"), asked, Message.user("Well?")])
    assert [each.role for each in model.calls[0].messages] == ["user", "assistant", "tool", "user"]


def test_sequential_tools_and_a_handler_of_unknown_ones():
    def count(ctx):
        ctx.state.values["n"] = ctx.state.values.get("n", 0) + 1
        return ctx.state.values["n"]

    model = ScriptedModel([[tool_call("count"), tool_call("cuont"), tool_call("count")], "Done."])
    Agent("a", model, [count], sequential_tools=True, unknown_tool=lambda call: f"{call.name}?").invoke("Go")
    assert [each.text for each in model.calls[1].messages[2:]] == ["1", "cuont?", "2"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": ""}, "needs a name"),
        ({"model": "gpt-5"}, "needs a chat model"),
        ({"tools": add}, "a list for tools="),
        ({"tools": [add, add]}, "Two tools are named 'add'"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"max_steps": 3}, "no option 'max_steps'"),
        ({"return_directly": ["ad"]}, "no tool 'ad'"),
        ({"middleware": [ToolApproval(["ad"])]}, "no tool 'ad'"),
        ({"middleware": [Idle]}, "Pass an instance"),
        ({"middleware": [object()]}, "has none of before_agent"),
        ({"retry": 3}, "needs a ModelRetry"),
        ({"failover": [ScriptedModel([])]}, "needs Failover"),
    ],
)
def test_mistakes_are_named_when_it_is_made(options, complaint):
    with pytest.raises(GraphError, match=complaint):
        Agent(**{"name": "a", "model": ScriptedModel([]), "tools": [add], **options})


def test_as_a_node_it_leaves_the_enclosing_graphs_state_alone():
    def note(answer: Message, ctx) -> str:
        return f"{answer.text} in {ctx.state.city}"

    def settle(question: str, state: Place) -> str:
        state.city = "Oslo"
        return question

    graph = Graph(str, str, state=Place).add_node("note", note)
    graph.add_node("agent", Agent("a", ScriptedModel(["Rain"]), output_key="said"), before=settle)
    graph.add_edge(START, "agent").add_edge("agent", "note").add_edge("note", END)
    assert graph.compile().invoke("Weather?") == "Rain in Oslo"


def test_a_long_input_is_not_stored_again_for_each_model_call(runner, tmp_path):
    model = ScriptedModel([*[tool_call("add", a=1, b=1)] * 10, "Done."])
    agents = runner(Agent("a", model, [add]), store=FileStore(tmp_path))
    agents.run(question := os.urandom(400_000).hex()).result()
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert len(question) / 2 < stored < 5 * len(question)


def test_a_limit_holds_back_model_calls_and_not_tools(runner):
    once = Limit("provider", rate=1, per=3600)
    model = ScriptedModel([tool_call("add", a=1, b=1), "Done."])
    run = runner(Agent("a", model, [add], limits=[once])).run("Go")
    wait_until(lambda: said(run.state().messages)[-1:] == [("tool", "2")])
    with pytest.raises(TimeoutError):
        run.result(timeout=0.2)
    assert len(model.calls) == 1
