"""A run's usage has every model call, and a budget holds across sub-agents and workers."""

import pytest
from support import probe
from support.asking import paused

from orchestrator import Budget, BudgetExceeded, Chain, Context, Each, GraphError, Meter, Retry, Usage
from orchestrator.ai import (
    Agent,
    ChatModel,
    Failover,
    Message,
    ModelRetry,
    ParallelAgent,
    RateLimited,
    ToolApproval,
    register_price,
)
from orchestrator.ai.testing import tool_call

HUNDRED = Usage(input_tokens=60, cached_tokens=10, output_tokens=40, total_tokens=100)
register_price("priced", input=1000, cached_input=100, output=2000)
COST = 0.131


class Model(ChatModel):
    """Calls each tool that it is offered, for ever, and otherwise says "ok"."""

    def generate(self, messages, options, stream):
        if messages[-1].text == "refuse once" and not probe.values("refused"):
            probe.record("refused")
            raise RateLimited("Later.", retry_after=0)
        probe.record("model")
        calls = [tool_call(each.name, request="Go") for each in options.get("tools") or ()]
        reply = Message.assistant(tool_calls=calls) if calls else Message.assistant("ok")
        yield reply.model_copy(update={"usage": None if options["model"] == "mute" else HUNDRED})


class Router(ChatModel):
    def generate(self, messages, options, stream):
        priced.invoke("Which model?")
        yield from priced.stream(messages)


priced, unpriced = Model(model="priced"), Model(model="unpriced")


def in_a_failed_attempt(text: str, ctx: Context) -> str:
    priced.invoke(text, ctx)
    if ctx.attempt == 1 + (text == "refuse once"):
        raise ConnectionError
    return text


async def without_ctx(text: str) -> str:
    return (await priced.ainvoke(text)).text


def in_a_graph_that_the_node_calls(text: str) -> str:
    return Chain(str, Message).append(priced).compile().invoke(text).text


def through_a_router(text: str) -> str:
    return Router().invoke(text).text


def through_another_library(text: str) -> str:
    (meter := Meter.of()).begin_model_call()
    meter.end_model_call("other", Usage(input_tokens=5, total_tokens=5), 0.5)
    return text


def everywhere(name, budget):
    chain = Chain(str, str).append(in_a_failed_attempt, retry=Retry(delay=0)).append(without_ctx)
    chain.append(in_a_graph_that_the_node_calls).append(through_a_router).append(through_another_library)
    return chain.compile(f"spending.{name}", budget=budget)


just_enough, one_short = (
    everywhere("enough", Budget(model_calls=7)),
    everywhere("short", Budget(model_calls=6)),
)


def test_usage_has_every_call_by_model_with_its_cost(backend):
    (run := backend.submit(just_enough, "refuse once")).result()
    usage = run.usage()
    assert (usage.calls, usage.total_tokens, usage.cached_tokens) == (7, 605, 60)
    assert {name: (each.calls, each.cost) for name, each in usage.by_model.items()} == {
        "other": (1, 0.5),
        "priced": (6, pytest.approx(6 * COST)),
    }
    assert usage.cost == pytest.approx(0.5 + 6 * COST)
    assert usage == sum([HUNDRED] * 6, Usage(input_tokens=5, total_tokens=5))
    with pytest.raises(BudgetExceeded, match="model_calls=6"):
        backend.invoke(one_short, "Hi")


def act(request: str) -> str:
    """Act."""
    probe.record("tool")
    return "done"


def boss(name, budget, model=priced):
    helper = Agent("helper", model, description="Helps.")
    options = {"retry": ModelRetry(3, delay=0), "failover": Failover([priced])}
    return Agent(f"spending.{name}", model, [helper, act], budget=budget, **options)


bosses = {
    "tokens=450": boss("tokens", Budget(tokens=450)),
    "cost=0.3": boss("cost", Budget(cost=0.3)),
    "model_calls=4": boss("model_calls", Budget(model_calls=4)),
    "tool_calls=2": boss("tool_calls", Budget(tool_calls=2)),
    "cost is unknown": boss("unpriced", Budget(cost=100), unpriced),
    "did not report": boss("mute", Budget(tokens=1000), Model(model="mute")),
}


@pytest.mark.parametrize(("said", "calls"), [*zip(bosses, [5, 3, 4, 3, 1, 1], strict=True)])
def test_a_budget_covers_sub_agents_and_no_retry_gets_round_it(backend, said, calls):
    with pytest.raises(BudgetExceeded, match=said):
        (run := backend.submit(bosses[said], "Go")).result()
    assert len(probe.values("model")) == run.usage().calls == calls
    assert (run.usage().cost is None) == (calls == 1)


def racing(name, **budgets):
    items = Each(Chain(str, Message).append(priced).compile(budget=budgets.get("item")), on_error="collect")
    return Chain(list[str], list).append(items).compile(f"spending.{name}", budget=budgets.get("run"))


shared, separate = racing("shared", run=Budget(model_calls=7)), racing("separate", item=Budget(model_calls=1))
team = ParallelAgent("spending.team", [Agent(name, priced) for name in "abc"], budget=Budget(model_calls=2))


def test_tasks_that_race_for_a_budget_get_exactly_what_it_has(backend):
    results = backend.invoke(shared, ["Hi"] * 30)
    assert sum(isinstance(each, Message) for each in results) == len(probe.values("model")) == 7
    with pytest.raises(BudgetExceeded):
        backend.invoke(team, "Hi")


def test_each_run_of_a_subgraph_has_a_budget_of_its_own(backend):
    assert [each.text for each in backend.invoke(separate, ["Hi"] * 3)] == ["ok"] * 3


def asks(request: str, ctx: Context) -> str:
    """Ask."""
    return ctx.interrupt("Sure?")


asking = Agent(
    "spending.asking",
    priced,
    [asks],
    return_directly=["asks"],
    middleware=[ToolApproval()],
    budget=Budget(tool_calls=1),
)


def test_a_tool_call_counts_once_however_often_its_task_runs(backend):
    paused(run := backend.submit(asking, "Go"))
    paused(run.resume(True))
    assert run.resume("yes").result().text == "yes"


@pytest.mark.parametrize(
    "limits", [{"tokens": -1}, {"model_calls": 1.5}, {"cost": float("nan")}, {"cost": "1"}], ids=str
)
def test_a_senseless_budget_is_refused(limits):
    with pytest.raises(GraphError, match="needs whole counts"):
        Budget(**limits)
