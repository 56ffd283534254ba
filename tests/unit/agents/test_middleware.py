import pytest
from support.cluster import wait_until

from orchestrator import GraphError, Interrupted, InvalidInput, NodeFailed
from orchestrator.ai import (
    Agent,
    Approval,
    Message,
    ModelError,
    ModelRetry,
    ModelUnavailable,
    Summarization,
    Text,
    ToolApproval,
    Usage,
)
from orchestrator.ai.testing import ScriptedModel, tool_call


def pay(amount: int) -> str:
    return f"Paid {amount}."


def ping() -> str:
    return "pong"


def texts(messages):
    return [message.text for message in messages]


def middleware(**hooks):
    return type("Middleware", (), {name: staticmethod(hook) for name, hook in hooks.items()})()


def tracing(name, log):
    def noting(hook):
        return lambda *_: log.append(f"{hook} {name}")

    def wrap_model(request, ctx, proceed):
        log.append(f"<model {name}")
        yield from proceed(request)
        log.append(f"model> {name}")

    def wrap_tool(call, ctx, proceed):
        log.append(f"<tool {name}")
        result = proceed(call)
        log.append(f"tool> {name}")
        return result

    plain = ["before_agent", "before_model", "after_model", "after_agent"]
    return middleware(**{hook: noting(hook) for hook in plain}, wrap_model=wrap_model, wrap_tool=wrap_tool)


def test_hooks_run_in_order_and_only_wrap_model_runs_again_for_a_retry(runner, streams):
    log = []
    model = ScriptedModel([ModelError("Lost."), tool_call("ping"), "Done."])
    hooks = [tracing("a", log), tracing("b", log)]
    agent = Agent("a", model, [ping], middleware=hooks, retry=ModelRetry(delay=0))
    runner(agent).run("Go", stream=streams).result()
    call = "<model a, <model b, model> b, model> a, after_model a, after_model b"
    assert ", ".join(log) == (
        f"before_agent a, before_agent b, before_model a, before_model b, <model a, <model b, {call}, "
        f"<tool a, <tool b, tool> b, tool> a, before_model a, before_model b, {call}, "
        "after_agent a, after_agent b"
    )


def test_after_agent_is_for_success_alone_and_can_change_the_answer():
    async def after_agent(turn, ctx):
        answers.append(turn.answer.text)
        turn.answer = Message.assistant(turn.answer.text.upper())

    answers = []
    agent = Agent(
        "a", ScriptedModel(["hi", ModelError("Down.")]), middleware=[middleware(after_agent=after_agent)]
    )
    assert agent.invoke("Go").text == "HI"
    with pytest.raises(NodeFailed, match="Down"):
        agent.invoke("Go")
    assert answers == ["hi"]


def test_before_agent_sets_the_instruction_the_tools_and_what_returns_directly():
    def before_agent(turn, ctx):
        turn.instruction += " Spend nothing."
        turn.tools.remove("pay")
        turn.return_directly.append("ping")

    hooks = middleware(before_agent=before_agent)
    hooks.tools, hooks.instruction = [ping], "Use ping."
    model = ScriptedModel([tool_call("pay", amount=5), tool_call("ping")])
    assert Agent("a", model, [pay], "Help.", middleware=[hooks]).invoke("Go").text == "pong"
    assert [[spec.name for spec in call.options["tools"]] for call in model.calls] == [["ping"]] * 2
    system, *_, refusal = texts(model.calls[1].messages)
    assert system == "Help.\n\nUse ping. Spend nothing."
    assert refusal == "Error: There is no tool named 'pay'. The tools are: ping."


def test_state_hooks_change_the_history_and_wrap_model_only_its_request(runner, streams):
    def before_model(turn, ctx):
        turn.messages[0] = Message.user("My card is ****")

    def wrap_model(request, ctx, proceed):
        request.messages[0].blocks.append(Text(text=" (today)"))
        request.options["temperature"] = 0
        return proceed(request)

    def after_model(turn, ctx):
        if turn.iteration == 1:
            turn.messages.append(Message.user("Shorter."))

    model = ScriptedModel(["A long answer.", "Short."])
    hooks = middleware(before_model=before_model, wrap_model=wrap_model, after_model=after_model)
    run = runner(Agent("a", model, middleware=[hooks])).run("My card is 1234", stream=streams)
    assert run.result().text == "Short."
    assert texts(run.state().messages) == ["My card is ****", "A long answer.", "Shorter.", "Short."]
    assert (model.calls[1].messages[0].text, model.calls[1].options) == (
        "My card is **** (today)",
        {"temperature": 0},
    )


def test_after_model_can_take_a_call_out_or_drop_the_reply():
    def after_model(turn, ctx):
        if turn.iteration == 1:
            turn.messages.pop()
        else:
            turn.messages[-1].blocks.pop()

    model = ScriptedModel(["Dropped.", ["I would pay.", tool_call("pay", amount=5)]])
    agent = Agent("a", model, [pay], middleware=[middleware(after_model=after_model)])
    assert agent.invoke([Message.user("Hi"), Message.assistant("Old.")]).text == "I would pay."


def test_wrap_model_can_be_async_and_can_answer_by_itself(runner):
    async def shout(request, ctx, proceed):
        async for chunk in proceed(request):
            yield Message.assistant(chunk.text.upper())

    def cached(request, ctx, proceed):
        return "known" if request.messages[-1].text == "Old" else proceed(request)

    model = ScriptedModel(["new words"])
    agents = runner(
        Agent("a", model, middleware=[middleware(wrap_model=shout), middleware(wrap_model=cached)])
    )
    assert agents.run("Old").result().text == "KNOWN" and not model.calls
    assert [event.text for event in agents.stream("New") if event.kind == "chunk"] == ["NEW ", "WORDS", ""]


def test_a_hook_can_ask_a_person_without_a_second_model_call(runner):
    def after_model(turn, ctx):
        turn.messages[-1] = Message.assistant(ctx.interrupt(turn.messages[-1].text))

    agents = runner(Agent("a", ScriptedModel(["Draft."]), middleware=[middleware(after_model=after_model)]))
    *_, asked, _ = run = agents.stream("Go")
    assert asked.data.info == "Draft."
    assert agents.resume(run.id, "Final.").result().text == "Final."
    assert run.partial() == []


@pytest.mark.parametrize(
    ("hooks", "complaint"),
    [
        ({"before_model": lambda turn, ctx: turn.messages[:1]}, "Change the turn in place"),
        ({"before_agent": lambda turn, ctx: turn.tools.append("pya")}, "named 'pya', which is not"),
        ({"wrap_model": lambda request, ctx, proceed: None}, "wrap_model hook returned None"),
        ({"after_agent": lambda turn, ctx: setattr(turn, "answer", "text")}, "Give a Message"),
    ],
)
def test_a_hooks_mistake_is_named(hooks, complaint):
    with pytest.raises(NodeFailed, match=complaint):
        Agent("a", ScriptedModel(["Hi."]), middleware=[middleware(**hooks)]).invoke("Go")


def test_calls_are_approved_edited_or_rejected(runner):
    answers = {
        10: Approval.approve(),
        20: {"action": "edit", "arguments": {"amount": 2}},
        30: Approval.reject("Too much."),
        40: False,
        50: "approve",
        60: Approval.edit({"amount": "lots"}),
    }
    model = ScriptedModel(
        [[tool_call("ping"), *(tool_call("pay", amount=n) for n in (1, *answers))], "Done."]
    )
    approval = ToolApproval([pay], when=lambda call: call.parse_arguments()["amount"] > 5)
    agents = runner(Agent("a", model, [pay, ping], middleware=[approval]))
    run = agents.run("Go")
    with pytest.raises(Interrupted) as paused:
        run.result()
    asked = {each.id: each.info["arguments"]["amount"] for each in paused.value.interrupts}
    with pytest.raises(InvalidInput):
        agents.resume(run.id, answers={next(iter(asked)): "maybe"})
    agents.resume(run.id, answers={id: answers[amount] for id, amount in asked.items()}).result()
    *results, invalid = texts(model.calls[1].messages[2:])
    assert results == [
        "pong",
        "Paid 1.",
        "Paid 10.",
        'Paid 2.\n(The user changed the arguments to {"amount": 2}.)',
        "Error: The user rejected this call, and it did not run. Too much.",
        "Error: The user rejected this call, and it did not run.",
        "Paid 50.",
    ]
    assert invalid.startswith("Error: Invalid arguments for 'pay'")
    assert invalid.endswith('(The user changed the arguments to {"amount": "lots"}.)')


def test_an_approved_call_is_not_repeated_when_the_next_reply_breaks_off(runner):
    paid = []

    async def charge(amount: int):
        paid.append(amount)

    async def large(call):
        return call.parse_arguments()["amount"] > 5

    calls = [tool_call("charge", amount=amount) for amount in (1, 9)]
    model = ScriptedModel([calls, ["It is", ModelError("Timed out.")], "Paid."])
    agents = runner(Agent("a", model, [charge], middleware=[ToolApproval(when=large)]))
    run = agents.stream("Go")
    assert [event.data.info["arguments"] for event in run if event.kind == "interrupt"] == [{"amount": 9}]
    with pytest.raises(NodeFailed, match="Timed out"):
        agents.resume(run.id, True).result()
    run.run.retry()
    assert (run.result().text, paid) == ("Paid.", [1, 9])


def test_a_call_that_nobody_approves_in_time_is_rejected(runner):
    model = ScriptedModel([tool_call("pay", amount=5), "Sorry."])
    run = runner(Agent("a", model, [pay], middleware=[ToolApproval(timeout=0.01)])).run("Go")
    wait_until(lambda: run.status() == "succeeded")
    assert model.calls[1].messages[-1].text.endswith("Nobody answered in time.")


def test_a_long_history_is_summarized_without_parting_a_call_from_its_result(runner):
    summary = Message.assistant("They pinged.").model_copy(update={"usage": Usage(total_tokens=1000)})
    writer = ScriptedModel([summary])
    model = ScriptedModel([*[tool_call("ping")] * 3, "Done."])
    shorten = Summarization(writer, max_tokens=6, keep=3, count=len)
    agents = runner(Agent("a", model, [ping], middleware=[shorten]))
    run = agents.run([Message.system("Rules."), Message.user("Go")], options={"max_tokens": 5})
    assert run.result().text == "Done."
    assert [len(call.messages) for call in model.calls] == [2, 4, 6, 4]
    kept = ["Rules.", "A summary of the conversation so far:\nThey pinged.", "", "pong"]
    assert texts(model.calls[3].messages) == kept and texts(run.state().messages) == [*kept, "Done."]
    assert writer.calls[0].options == {}
    assert writer.calls[0].messages[1].text == "[user] said: Go" + (
        "\n[a] called ping with {}\n[a] got from ping: pong" * 2
    )
    assert run.usage().total_tokens > 1000


def test_an_agent_with_retries_asks_again_for_a_summary_after_an_outage():
    shorten = Summarization(ScriptedModel([ModelUnavailable("503"), "Short."]), max_tokens=10, keep=1)
    model = ScriptedModel(["Yes."])
    agent = Agent("a", model, middleware=[shorten], retry=ModelRetry(1, delay=0))
    agent.invoke([Message.user("A long question. " * 9), Message.assistant("Yes."), Message.user("Sure?")])
    assert texts(model.calls[0].messages) == ["A summary of the conversation so far:\nShort.", "Sure?"]


def test_a_summarizer_that_is_no_model_is_refused_before_the_history_is_long():
    with pytest.raises(GraphError, match="needs a chat model"):
        Summarization("gpt-4.1-mini")


def test_an_empty_summary_loses_no_history(runner):
    shorten = Summarization(ScriptedModel([" "]), max_tokens=10, keep=1)
    history = [Message.user("A long question. " * 9), Message.assistant("Yes."), Message.user("Sure?")]
    run = runner(Agent("a", ScriptedModel(["Sure."]), middleware=[shorten])).run(history)
    assert run.result().text == "Sure."
    assert run.state().messages[:-1] == history
    assert ["summary was empty" in event.data for event in run if event.kind == "retry"] == [True]
