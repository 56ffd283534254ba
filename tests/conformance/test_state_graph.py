"""`StateGraph`: one state through nodes, routers and parallels."""

import threading
from dataclasses import dataclass, field, replace
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel
from support import probe
from support.sketch import appends, held

from orchestrator import (
    END,
    START,
    Context,
    InvalidBranch,
    InvalidInput,
    MaxStepsExceeded,
    Merge,
    MergeConflict,
    NodeFailed,
    StateGraph,
    UnencodableValue,
)


def letters(keys, **nodes):
    """A graph whose state is a string, and which starts at its first node."""
    graph = StateGraph(str).add_edge(START, keys[0])
    for key in keys:
        graph.add_node(key, nodes.get(key) or appends(key))
    return graph


line = letters("ab").add_edge("a", "b").compile("state_graph.line")


def test_a_node_without_an_exit_finishes_and_finishing_costs_no_step(backend):
    assert backend.invoke(line, max_steps=2) == "xab"
    run = backend.submit(line, "x", max_steps=1)
    with pytest.raises(MaxStepsExceeded):
        run.result()
    assert run.state() == "xa"


def joins(parent: str, branches: list[str]) -> str:
    probe.record("merge", [parent, branches])
    return "+".join(branches)


fork = letters("arlzq", l=held("l", "r")).add_parallel("a", ["l", "r"], then="z", merge=joins)
fork = fork.add_edge("l", "q").compile("state_graph.fork")


def test_a_merge_gets_the_parent_and_the_branches_in_the_parallel_s_order(backend):
    assert backend.invoke(fork, max_steps=3) == "xal+xarz"
    assert probe.values("merge") == [["xa", ["xal", "xar"]]] and "q" not in probe.calls()


def fails(text: str) -> str:
    probe.wait("l")
    raise ValueError(text)


failing = letters("alr", l=held("l", "never"), r=fails).add_parallel("a", ["l", "r"], merge=joins)
failing = failing.compile("state_graph.failing")


def test_a_failed_branch_skips_the_merge(backend):
    run = backend.submit(failing, "x")
    with pytest.raises(NodeFailed, match="'r'"):
        run.result()
    assert run.state() == "xa" and probe.values("merge") == []


router = letters("ab").add_branch("a", lambda text: text[:-1]).compile("state_graph.router")


def test_a_router_may_name_any_node_or_end(backend):
    assert [backend.invoke(router, text) for text in ("b", END)] == ["bab", "enda"]


def test_an_unknown_name_fails_the_run(backend):
    with pytest.raises(InvalidBranch, match="chose 'x'"):
        backend.invoke(router, "x")
    assert probe.calls() == ["a"]


class Report(BaseModel):
    topic: str
    rounds: int = 0
    cost: Annotated[int, Merge.sum] = 0
    language: Annotated[str, Merge.same] = ""
    best: Annotated[int, Merge(lambda base, values: max(base, *values))] = 0
    found: dict[str, list[dict[str, str]]] = {"all": []}


def plans(report: Report) -> None:
    report.rounds += 1


def searches(report: Report, ctx: Context) -> Report:
    assert ctx.state is report
    report.found["all"].append({"by": ctx.node})
    report.found[ctx.node] = [{"saw": str(len(report.found["all"]))}]
    report.cost += 2
    report.best = len(ctx.node)
    report.language = ctx.node if report.topic == "babel" else "en"
    probe.wait("changed", (probe.record("changed") + 1) // 2 * 2)
    return report


research = StateGraph(Report).add_node("plan", plans).add_node("web", searches).add_node("books", searches)
research.add_node("judge", lambda report: report).add_edge(START, "plan")
research.add_parallel("plan", ["books", "web"], then="judge")
research.add_branch("judge", lambda report: "plan" if report.rounds < 2 else END)
research = research.compile("state_graph.research")


def test_parallel_branches_change_their_own_copies_and_merge_by_the_rules(backend):
    given = Report(topic="owls")
    found = {"all": [{"by": "books"}, {"by": "web"}] * 2, "books": [{"saw": "3"}], "web": [{"saw": "3"}]}
    assert backend.invoke(research, given) == Report(
        topic="owls", rounds=2, cost=8, language="en", best=5, found=found
    )
    assert given == Report(topic="owls")


def test_a_rule_can_refuse_a_merge(backend):
    with pytest.raises(MergeConflict, match="language"):
        backend.invoke(research, {"topic": "babel"})


def test_the_input_must_be_a_state(backend):
    with pytest.raises(InvalidInput, match="topic"):
        backend.invoke(research, {"rounds": 1})


def spends(report: Report) -> None:
    report.cost += 1
    report.rounds = 1


both = StateGraph(Report).add_node("a", spends).add_node("b", spends)
overruled = both.add_parallel(START, ["a", "b"], merge=lambda parent, branches: branches[0])
overruled = overruled.compile("state_graph.overruled")


def test_a_merge_function_replaces_all_rules(backend):
    assert backend.invoke(overruled, {"topic": "t"}) == Report(topic="t", cost=1, rounds=1)


@dataclass(frozen=True)
class Trip:
    stops: list[str] = field(default_factory=list)


def visits(trip: Trip, ctx: Context) -> Trip:
    return replace(trip, stops=[*trip.stops, ctx.node])


leg = StateGraph(Trip).add_node("a", visits).add_node("b", visits).add_edge(START, "a").add_edge("a", "b")
tour = StateGraph(Trip).add_node("l", leg).add_node("r", leg).add_node("home", visits)
tour = tour.add_parallel(START, ["l", "r"], then="home").compile("state_graph.tour")


def test_state_graphs_nest_on_one_state_which_may_be_frozen(backend):
    assert backend.invoke(tour, Trip()) == Trip(["l/a", "l/b", "r/a", "r/b", "home"])


class Basket(TypedDict):
    items: list[str]
    total: int


def adds(basket):
    return {"items": [*basket["items"], "tea"], "total": basket["total"] or "nothing"}


shopping = StateGraph(Basket).add_node("add", adds).add_edge(START, "add").compile("state_graph.shopping")


def test_a_node_must_return_a_state(backend):
    assert backend.invoke(shopping, {"items": [], "total": 1}) == {"items": ["tea"], "total": 1}
    with pytest.raises(InvalidInput, match="total") as caught:
        backend.invoke(shopping, {"items": [], "total": 0})
    assert caught.value.node == "add"


@dataclass
class Session:
    lock: object
    log: list[str]


def test_only_a_cloner_lets_the_state_hold_what_cannot_be_stored():
    lock = threading.Lock()

    def uses(session: Session, ctx: Context) -> None:
        assert session.lock is lock and session.log == []
        session.log.append(ctx.node)

    graph = StateGraph(Session).add_node("a", uses).add_node("b", uses).add_parallel(START, ["a", "b"])
    cloning = graph.compile(cloner=lambda session: Session(session.lock, list(session.log)))
    assert cloning.invoke(Session(lock, [])) == Session(lock, ["a", "b"])
    with pytest.raises(UnencodableValue, match="lock"):
        graph.compile().invoke(Session(lock, []))
