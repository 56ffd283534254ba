from decimal import Decimal

import pytest
from pydantic import BaseModel

from orchestrator import GraphError, NodeFailed
from orchestrator.ai import Agent, Failover, Message, ModelRetry, PlanExecuteAgent, SequentialAgent
from orchestrator.ai.testing import ScriptedModel, tool_call


class Place(BaseModel):
    city: str


class Unsure(BaseModel):
    why: str = ""


class Boxed(BaseModel):
    value: int


OSLO = Place(city="Oslo")


def look() -> str:
    return "Oslo"


def answer(**arguments):
    return tool_call("final_answer", **arguments)


def offered(call):
    return [spec.name for spec in call.options.get("tools", ())]


def test_with_tools_the_answer_is_a_call_that_is_never_forced(runner, streams):
    model = ScriptedModel([tool_call("look"), ["Here it is.", answer(city="Oslo")]])
    run = runner(Agent("a", model, [look], output=Place)).run("Where?", stream=streams)
    assert run.result() == OSLO
    assert [(offered(call), list(call.options)) for call in model.calls] == [
        (["look", "final_answer"], ["tools"])
    ] * 2
    last = run.state().messages[-1]
    assert (last.text, last.tool_calls, last.finish_reason) == ('{"city": "Oslo"}', [], "stop")


def test_the_native_and_prompt_modes():
    model = ScriptedModel(lambda *_: '```json\n{"city": "Oslo"}\n```')
    assert Agent("a", model, output=Place).invoke("Where?") == OSLO
    assert Agent("a", model, [look], output=Place, output_mode="native").invoke("Where?") == OSLO
    assert Agent("a", model, [look], "Be brief.", output=Place, output_mode="prompt").invoke("Where?") == OSLO
    assert [call.options.get("output_schema") for call in model.calls] == [Place, Place, None]
    assert [offered(call) for call in model.calls] == [[], ["look"], ["look"]]
    instruction = model.calls[2].messages[0].text
    assert instruction.startswith("Be brief.\n\n") and '"required": ["city"]' in instruction


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (list[Place], answer(value=[{"city": "Oslo"}]), [OSLO]),
        (list[Place], '[{"city": "Oslo"}]', [OSLO]),
        (Unsure | Place, answer(value={"city": "Oslo"}), OSLO),
        (Boxed | Place, '{"value": 3}', Boxed(value=3)),
        (Boxed, answer(value=3), Boxed(value=3)),
        (dict[str, int], answer(value=3), {"value": 3}),
        (Decimal, answer(value="0.10"), Decimal("0.10")),
        (Place | None, answer(value=None), None),
    ],
)
def test_any_type_travels_as_an_object(output, reply, value):
    model = ScriptedModel([reply])
    assert Agent("a", model, [look], output=output).invoke("Go") == value
    assert model.calls[0].options["tools"][-1].parameters["type"] == "object"


def test_an_invalid_answer_goes_back_with_the_reason(runner, streams):
    model = ScriptedModel(["In Oslo.", answer(town="Oslo"), answer(city="Oslo")])
    run = runner(Agent("a", model, [look], output=Place, max_iterations=1)).run("Where?", stream=streams)
    assert run.result() == OSLO
    _, prose, reminder, call, result = model.calls[2].messages
    assert prose.text == "In Oslo." and "by calling final_answer" in reminder.text
    assert result.tool_results[0].call_id == call.tool_calls[0].id and "city: Field required" in result.text
    assert [message.role for message in run.state().messages] == ["user", "assistant"]


@pytest.mark.parametrize("mode", [None, "tool"])
def test_a_model_that_stays_with_prose_loses_its_tools_and_then_gets_the_schema(mode):
    model = ScriptedModel([tool_call("look"), "In Oslo.", "Oslo, I said.", '{"city": "Oslo"}'])
    assert Agent("a", model, [look], output=Place, output_mode=mode).invoke("Where?") == OSLO
    assert [(offered(call), call.options.get("output_schema")) for call in model.calls[2:]] == [
        (["final_answer"], None),
        (["final_answer"], None) if mode else ([], Place),
    ]


@pytest.mark.parametrize(
    ("options", "requests", "error"),
    [
        ({}, 3, "InvalidOutput"),
        ({"retry": ModelRetry(1, delay=0)}, 2, "RetriesExhausted"),
        ({"retry": ModelRetry(0), "output_mode": "tool"}, 1, "RetriesExhausted"),
        ({"retry": ModelRetry.on_truncation()}, 1, "InvalidOutput"),
        ({"retry": ModelRetry.on_truncation(), "output_mode": "tool"}, 3, "InvalidOutput"),
        ({"failover": Failover([])}, 1, "InvalidOutput"),
    ],
)
def test_how_often_an_invalid_answer_goes_back(options, requests, error):
    model = ScriptedModel(lambda *_: '{"city": 1}')
    with pytest.raises(NodeFailed) as caught:
        Agent("a", model, output=Place, **options).invoke("Where?")
    assert (len(model.calls), caught.value.type.rpartition(".")[2]) == (requests, error)
    assert all("city: Input should be a valid string" in call.messages[-1].text for call in model.calls[1:])


def test_an_answer_beside_other_calls_does_not_count(runner):
    model = ScriptedModel([[answer(city="Guess"), tool_call("look")], answer(city="Oslo")])
    assert runner(Agent("a", model, [look], output=Place)).run("Where?").result() == OSLO
    _, reply, result = model.calls[1].messages
    assert ([call.name for call in reply.tool_calls], result.text) == (["look"], "Oslo")


def test_the_answer_tool_gives_way_to_a_namesake_and_is_always_allowed():
    def final_answer() -> str:
        return "mine"

    model = ScriptedModel([tool_call("final_answer"), tool_call("final_answer_", city="Oslo")])
    agent = Agent("a", model, [look, final_answer], output=Place)
    assert agent.invoke("Where?", options={"allowed_tools": ["final_answer"]}) == OSLO
    assert (offered(model.calls[1]), model.calls[1].messages[-1].text) == (
        ["final_answer", "final_answer_"],
        "mine",
    )


def test_a_member_answers_through_the_tool(runner):
    finder = Agent("finder", ScriptedModel([answer(city="Oslo")]), [look], output=Place, output_key="place")
    echo = Agent("echo", ScriptedModel(lambda messages, _: messages[-1].text))
    run = runner(SequentialAgent("team", [finder, echo])).run("Where?")
    assert run.result().text == 'For context: [finder] said: {"city": "Oslo"}'
    assert run.state().values == {"place": OSLO}


@pytest.mark.parametrize("choice", ["required", "look"])
def test_a_forced_call_is_forced_once_in_each_turn(runner, choice):
    model = ScriptedModel([tool_call("look"), "Oslo."] * 2, tool_choice=choice)
    agents = runner(Agent("a", model, [look]))
    for text in "Where?", "And now?":
        agents.run(text, thread="t").result()
    assert [call.options["tool_choice"] for call in model.calls] == [choice, "auto"] * 2


@pytest.mark.parametrize(("bound", "sent"), [(None, "required"), ("auto", "auto")])
def test_an_agent_that_answers_by_a_call_stays_forced(bound, sent):
    model = ScriptedModel([tool_call("plan", steps=[]), tool_call("respond", response="Done.")])
    team = PlanExecuteAgent("team", model.bind(tool_choice=bound), Agent("doer", ScriptedModel([])))
    assert team.invoke("Go").text == "Done."
    assert [call.options["tool_choice"] for call in model.calls] == [sent] * 2


def test_a_reply_of_any_type_is_not_unwrapped():
    assert Message.assistant('{"value": 1}').parse(object) == {"value": 1}


def test_mistakes_are_named():
    model = ScriptedModel([])
    with pytest.raises(GraphError, match="Pass 'tool', 'native' or 'prompt'"):
        Agent("a", model, output=Place, output_mode="json")
    with pytest.raises(GraphError, match="Pass output="):
        Agent("a", model, output_mode="tool")
    with pytest.raises(GraphError, match="no JSON Schema"):
        Agent("a", model, [look], output=ScriptedModel)
