from dataclasses import dataclass

from orchestrator.graph.plan import END, START
from orchestrator.graph.state_graph import StateGraph


@dataclass
class State:
    topic: str


@dataclass
class Wider(State):
    pass


def step(state: State) -> State: ...
def edits(state: State) -> None: ...
def choose(state: State) -> str: ...


def graph_of(*keys, state=State):
    graph = StateGraph(state).add_edge(START, keys[0])
    for key in keys:
        graph.add_node(key, step)
    return graph


def links(graph):
    return [(edge.source, edge.target) for edge in graph.compile().plan.edges]


def test_a_node_without_an_exit_leads_to_end():
    graph = graph_of("a").add_node("b", edits).add_edge("a", "b")
    plan = graph.compile().plan
    assert (plan.on_state, plan.state_type, plan.dag, plan.check_output) == (True, State, False, False)
    assert links(graph) == [(START, "a"), ("a", "b"), ("b", END)]


def test_compiling_leaves_the_builder_as_it_was():
    graph = graph_of("a")
    graph.compile()
    assert links(graph.add_node("b", step).add_edge("a", "b")) == [(START, "a"), ("a", "b"), ("b", END)]


def test_a_parallel_makes_no_edges():
    graph = graph_of("a", "l", "r", "z").add_parallel("a", ["l", "r"], then="z")
    (parallel,) = graph.compile().plan.parallels
    assert (parallel.source, parallel.targets, parallel.then) == ("a", ("l", "r"), "z")
    assert links(graph) == [(START, "a"), ("z", END)]


def test_a_parallel_can_be_the_whole_graph():
    graph = StateGraph(State).add_node("l", step).add_node("r", step).add_parallel(START, ["l", "r"])
    assert links(graph) == []


def test_a_branch_may_choose_any_node_by_default():
    (branch,) = graph_of("a", "b").add_branch("a", choose).compile().plan.branches
    assert list(branch.targets) == ["a", "b", END]


def test_a_node_has_one_exit(problems):
    (problem,) = problems(graph_of("a", "b").add_edge("a", "b").add_branch("a", choose))
    assert "'a' has 2 exits" in problem


def test_nodes_take_and_give_the_state(problems):
    def other(text: str) -> int: ...

    takes, gives = problems(graph_of("a").add_node("b", other).add_edge("a", "b"))
    assert "'a' gives State, but 'b' takes str" in takes and "Node 'b' returns int" in gives
    keyed = StateGraph(dict).add_node("a", lambda state: state, output_key="k").add_edge(START, "a")
    assert "Remove input_key and output_key" in problems(keyed)[0]


def test_bad_parallels(problems):
    def merge(parent: State, branches: list[int]) -> State: ...

    assert "each once" in problems(graph_of("a").add_parallel("a", []))[0]
    assert "each once" in problems(graph_of("a", "l").add_parallel("a", ["l", "l"]))[0]
    assert "'z', which is not a node" in problems(graph_of("a", "l").add_parallel("a", ["l"], then="z"))[0]
    assert "list[State]" in problems(graph_of("a", "l").add_parallel("a", ["l"], merge=merge))[0]
    assert "(parent, branches)" in problems(graph_of("a", "l").add_parallel("a", ["l"], merge=step))[0]


def test_nesting(line, problems):
    def round_it(state, inner):
        return StateGraph(state).add_node("sub", inner).add_edge(START, "sub")

    inner = graph_of("a").compile()
    assert round_it(State, inner).compile().plan.nodes["sub"].body is inner.plan
    assert line(State, State, inner).compile().plan.nodes["a"].body is inner.plan
    assert "Build it on Wider" in problems(round_it(Wider, inner))[0]
    assert "only the outermost" in problems(round_it(State, graph_of("a").compile(cloner=step)))[0]
