import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, Literal, TypedDict

import pytest
from pydantic import BaseModel

from orchestrator.errors import GraphError, Interrupted, LimitExceeded
from orchestrator.graph.chain import Chain
from orchestrator.graph.each import Each, Failure, Route
from orchestrator.graph.graph import Graph
from orchestrator.graph.nodes import Passthrough
from orchestrator.graph.plan import END, START
from orchestrator.graph.policies import Limit, Retry


class Tally(BaseModel):
    count: int = 0


@dataclass
class Note:
    text: str


class Both(TypedDict):
    a: str
    b: int


def echo(text: str) -> str: ...
def size(text: str) -> int: ...
def double(number: int) -> int: ...
def maybe(text: str) -> str | None: ...
def note(text: str) -> Note: ...
def counted(text: str, state: Tally) -> str: ...
def untyped(value): ...


def test_nodes_and_edges_come_in_any_order():
    graph = Graph(str, int).add_edge("b", END).add_edge("a", "b").add_edge(START, "a")
    plan = graph.add_node("b", size).add_node("a", echo).compile("words").plan
    assert (plan.name, list(plan.nodes), plan.max_steps, plan.dag) == ("words", ["b", "a"], 12, False)
    assert not plan.check_output and not any(node.check_input for node in plan.nodes.values())


def test_later_changes_do_not_reach_a_compiled_graph(line):
    handlers, targets = [SimpleNamespace(on_start=print)], [END]
    graph = line(str, str, (echo, {"handlers": handlers})).add_branch("a", echo, targets)
    compiled = graph.compile()
    drawing = compiled.to_mermaid()
    handlers.clear()
    targets.append("a")
    graph.add_node("b", echo).add_edge("a", "b")
    assert list(graph.compile().plan.nodes) == ["a", "b"]
    assert compiled.to_mermaid() == drawing and len(compiled.plan.nodes["a"].handlers) == 1


def test_every_mistake_is_reported_at_once(problems):
    graph = Graph(str, str).add_node("first", size).add_node("second", echo).add_node("lost", echo)
    graph.add_node("first", echo).add_node(END, echo).add_node("a/b", echo)
    graph.add_edge(START, "first").add_edge("first", "second").add_edge("first", "second")
    graph.add_edge("secnod", END).add_edge(END, "first").add_edge("first", START)
    expected = [
        "The graph name 'my graph' is not allowed",
        "Two nodes have the key 'first'",
        "'end' is reserved",
        "'a/b' cannot be a node's key",
        "'first' -> 'second' is added twice",
        "'secnod', which is not a node. Did you mean 'second'?",
        "Nothing can leave END",
        "Nothing can enter START",
        "No path from START reaches 'lost', 'a/b'",
        "'first' gives int, but 'second' takes str",
        "interrupt_before names 'frist', which is not a node of this graph. Did you mean 'first'?",
    ]
    found = problems(graph, name="my graph", interrupt_before=["frist"])
    assert [part in problem for part, problem in zip(expected, found, strict=True)] == [True] * len(expected)


def test_an_empty_graph_has_no_way_in_or_out(problems):
    assert [each.split(".")[0] for each in problems(Graph(str, str))] == [
        "Nothing leaves START",
        "Nothing enters END",
    ]


def test_a_dead_end_is_allowed():
    graph = Graph(str, str).add_node("a", echo).add_branch(START, echo, ["a", END])
    assert graph.compile().plan.successors["a"] == []


def test_a_dag_has_no_loop_and_no_step_limit(line, problems):
    graph = line(str, str, echo, echo).add_branch("b", echo, ["a"])
    assert graph.compile(max_steps=3).plan.max_steps == 3
    limit, loop = problems(graph, trigger="all", max_steps=3)
    assert "Remove max_steps" in limit and "'a' -> 'b' -> 'a'" in loop


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue": "a b"}, "the queue name 'a b'"),
        ({"queue": "cpu\n"}, "the queue name"),
        ({"retry": 3}, "Pass a Retry"),
        ({"timeout": 0}, "above 0"),
        ({"timeout": float("nan")}, "above 0"),
        ({"limits": ["api"]}, "Pass Limits"),
        ({"limits": Limit("api", rate=1)}, "Pass a list"),
        ({"handlers": object()}, "Pass a list"),
        ({"handlers": [print]}, "print is no handler. Give it one of the methods on_start"),
        ({"handlers": [Note]}, "Pass an instance"),
        ({"output_key": 1}, "Pass a string"),
        ({"before": "text"}, "is not a function"),
        ({"retries": 3}, "Did you mean 'retry'?"),
    ],
)
def test_bad_node_options(line, problems, options, message):
    (problem,) = problems(line(Any, Any, (echo, options)))
    assert "'a'" in problem and message in problem


@pytest.mark.parametrize(
    ("options", "message"),
    [({"trigger": "some"}, "'any' or 'all'"), ({"max_steps": 0}, "at least 1"), ({"name": ""}, "name")],
)
def test_bad_compile_options(line, problems, options, message):
    assert message in problems(line(str, str, echo), **options)[0]


def test_what_cannot_be_decided_is_checked_in_the_run(line):
    plan = line(str, str, maybe, echo, untyped, echo, untyped).compile().plan
    assert [key for key, node in plan.nodes.items() if node.check_input] == ["b", "d"]
    assert plan.check_output


def test_the_graph_s_own_types_are_checked(line, problems):
    first, last = problems(line(int, str, size))
    assert "START gives int, but 'a' takes str" in first
    assert "'a' gives int, but the graph's output is str" in last


def test_types_go_through_passthroughs(line, problems):
    assert line(str, int, Passthrough(), Passthrough(), size).compile().plan.nodes["b"].output_type is str
    (problem,) = problems(line(str, int, Passthrough(), Passthrough(), double))
    assert "'b' gives str, but 'c' takes int" in problem


def test_a_loop_of_passthroughs_compiles(line):
    graph = line(str, str, Passthrough(), Passthrough()).add_branch("b", echo, ["a"])
    assert graph.compile().plan.nodes["a"].body is None


def test_a_stream_is_checked_by_its_chunks(line, problems):
    def words(text: str) -> Iterator[str]: ...

    assert not line(str, int, words, size).compile().plan.nodes["b"].check_input
    assert "'a' gives str, but 'b' takes int" in problems(line(str, int, words, double))[0]


def test_keys_are_followed(line, problems):
    keyed = (size, {"output_key": "n"})
    assert not line(str, int, keyed, (double, {"input_key": "n"})).compile().plan.nodes["b"].check_input
    assert "Use a key that is there" in problems(line(str, int, keyed, (double, {"input_key": "m"})))[0]
    assert "key 'n' from 'a' gives int" in problems(line(str, str, keyed, (echo, {"input_key": "n"})))[0]
    assert "has no such key" in problems(line(str, str, (echo, {"input_key": "n"})))[0]
    assert "{'n': int}" in problems(line(str, int, keyed))[0]


def fan_in(output, **nodes):
    graph = Graph(str, output).add_node("join", Passthrough()).add_edge("join", END)
    for key, node in nodes.items():
        graph.add_node(key, node, output_key=key).add_edge(START, key).add_edge(key, "join")
    return graph


def test_a_fan_in_fills_a_typed_dict_together(problems):
    assert not fan_in(Both, a=echo, b=size).compile().plan.check_output
    assert fan_in(Both, a=echo, b=untyped).compile().plan.check_output
    assert "Nothing gives the keys ['b']" in problems(fan_in(Both, a=echo, c=size))[0]


def test_an_input_key_needs_only_one_source_of_a_fan_in():
    graph = fan_in(Any, a=echo, b=size).add_node("c", double, input_key="b")
    assert not graph.add_edge("a", "c").add_edge("b", "c").compile().plan.nodes["c"].check_input


def test_a_fan_in_that_may_get_a_merge_function_later_compiles(line):
    graph = line(str, str, echo).add_node("b", echo).add_edge(START, "b").add_edge("b", END)
    assert graph.compile().plan.predecessors[END] == ["a", "b"]


def test_branches_are_checked(line, problems):
    def wrong(text: str) -> Literal["elsewhere"]: ...
    def several(text: str) -> list[Literal["again"]]: ...
    def on_numbers(number: int) -> str: ...

    def branch(condition, targets):
        return line(str, str, echo).add_branch("a", condition, targets)

    assert dict(branch(several, {"again": "a"}).compile().plan.branches[0].targets) == {"again": "a"}
    assert "returns Literal['elsewhere']" in problems(branch(wrong, [END]))[0]
    assert "returns int" in problems(branch(size, [END]))[0]
    assert "the condition of the branch from 'a' takes int" in problems(branch(on_numbers, [END]))[0]
    assert "'b', which is not a node" in problems(branch(echo, ["b"]))[0]
    assert "has no targets" in problems(branch(echo, []))[0]
    assert "Pass a list" in problems(branch(echo, "a"))[0]
    assert "Use strings" in problems(branch(untyped, {True: "a"}))[0]
    assert "'a' gives str, but 'b' takes int" in problems(branch(echo, ["b"]).add_node("b", double))[0]


def test_a_stream_condition_is_checked_by_the_type_of_its_chunks(line, problems):
    def words(text: str) -> Iterator[str]: ...
    def on_words(chunks: Iterator[str]) -> str: ...
    def on_numbers(chunks: Iterator[int]) -> str: ...

    def branch(source, condition):
        return line(str, Any, source).add_branch("a", condition, [END])

    for source in (words, echo):
        condition = branch(source, on_words).compile().plan.branches[0].condition
        assert condition.takes_stream and condition.expects is Any
        (problem,) = problems(branch(source, on_numbers))
        assert "'a' gives str, but the condition of the branch from 'a' takes int" in problem
    assert branch(untyped, on_numbers).compile().plan.branches[0].condition.expects is int


def test_handlers_may_change_the_type(line, problems):
    def measure(text: str, state: Tally) -> int: ...
    def forgets(text: str, state: Tally) -> None: ...

    graph = line(str, int, (double, {"before": measure}), state=Tally)
    assert graph.compile().plan.nodes["a"].before.takes_state
    (problem,) = problems(line(str, str, (echo, {"after": measure}), state=Tally))
    assert "The after handler of 'a' gives int" in problem
    (problem,) = problems(line(str, str, (echo, {"before": forgets}), state=Tally))
    assert "The before handler of 'a' gives None" in problem


def test_a_subgraph_without_state_uses_the_nearest_one(line, problems):
    inner = line(str, str, (echo, {"before": counted})).compile()
    middle = line(str, str, inner).compile()
    assert line(str, str, middle, state=Tally).compile().plan.state_uses == ()
    (problem,) = problems(line(str, str, middle, state=dict))
    assert "before handler of 'a' takes a state of type Tally, but the graph's is dict" in problem
    with pytest.raises(GraphError, match="takes the state, but the graph has none"):
        middle.invoke("x")


def test_the_state_needs_defaults(line, problems):
    assert "give each of its fields a default" in problems(line(str, str, echo, state=Note))[0]


def test_the_codec_knows_the_types_of_subgraphs(line):
    codec = line(str, Any, line(str, Any, note).compile()).compile().plan.codec
    values = [Note("x"), Failure(0, "ValueError", "bad")]
    assert codec.decode(codec.encode(values)) == values


def test_as_node_stands_for_what_it_returns(line, problems):
    class Sizes:
        def as_node(self):
            return Each(size)

        def invoke(self, value): ...

    assert line(list[str], Any, Sizes()).compile().plan.nodes["a"].output_type == list[int]
    assert problems(line(str, str, line(str, str, size)))[0].startswith("Node 'a': 'a' gives int")
    graph = Graph(str, str).add_edge(START, "a").add_edge("a", END)
    assert "cannot contain itself" in problems(graph.add_node("a", graph))[0]


def test_each_gives_its_policy_to_its_routes(line):
    limit = Limit("api", rate=1)
    each = Each({"x": size, "y": Route(note, queue="gpu")}, route=echo, on_error="collect", max_failures=0)
    options = {"queue": "cpu", "retry": Retry(), "limits": [limit]}
    node = line(list[str], Any, (each, options)).compile().plan.nodes["a"]
    assert (node.input_type, node.output_type) == (list[str] | tuple[str, ...], list[int | Note | Failure])
    assert [(each.queue, each.retry, each.limits) for each in node.body.routes.values()] == [
        ("cpu", Retry(), (limit,)),
        ("gpu", Retry(), (limit,)),
    ]


def test_each_nests(line):
    plan = line(list[list[str]], list[list[int]], (Each(Each(size)), {"timeout": 5})).compile().plan
    assert plan.trail(["a", "", ""])[-1].timeout == 5 and not plan.check_output


@pytest.mark.parametrize(
    ("each", "message"),
    [
        (Each(double), "takes list[int]"),
        (Each(size, max_concurrency=0), "at least 1"),
        (Each(size, on_error="skip"), "'fail' or 'collect'"),
        (Each(size, max_failures=1), "Pass on_error='collect'"),
        (Each(size, route=echo), "together with route="),
        (Each({"x": size}), "together with route="),
        (Each({"x/y": size}, route=echo), "has no '/'"),
        (Each({"x": double}, route=echo), "its route 'x' takes int"),
        (Each({"x": size}, route=size), "returns int"),
    ],
)
def test_bad_each(line, problems, each, message):
    (problem,) = problems(line(list[str], Any, each))
    assert message in problem


@pytest.mark.parametrize("trigger", ["any", "all"])
@pytest.mark.parametrize("node", [echo, Passthrough()])
def test_a_long_graph_needs_no_recursion(trigger, node):
    graph, keys = Graph(str, str), [f"n{place}" for place in range(2000)]
    for key in reversed(keys):
        graph.add_node(key, node)
    for source, target in pairwise([START, *keys, END]):
        graph.add_edge(source, target)
    plan = graph.compile(trigger=trigger).plan
    assert len(list(plan.walk())) == 2000 and not plan.check_output


def test_shape_follows_links_and_state_but_not_bodies(line):
    def shape(*nodes, state=None):
        return line(Any, Any, line(Any, Any, *nodes, state=state)).compile().plan.shape

    looped = line(Any, Any, line(Any, Any, echo).add_edge("a", "a")).compile().plan.shape
    assert shape(echo) == shape(size)
    assert len({shape(echo), shape(echo, echo), shape(echo, state=Tally), looped}) == 4


def test_shape_is_the_same_in_every_process():
    script = """
from dataclasses import dataclass
from typing import Annotated
from orchestrator.graph.state_graph import StateGraph

@dataclass
class State:
    count: Annotated[int, lambda: 0, object()] = 0

graph = StateGraph(State).add_branch("start", str, set("abcdef"))
for key in "abcdef":
    graph.add_node(key, lambda state: state)
print(graph.compile().plan.shape)
"""
    command = [sys.executable, "-c", script]
    assert len({subprocess.check_output(command, env={"PYTHONHASHSEED": seed}) for seed in "12"}) == 1


def test_mermaid_draws_subgraphs_and_keeps_names_as_text(line):
    hostile = '"] --> <b>#x\n'
    graph = Graph(list[str], list[str]).add_node(hostile, Each(line(str, str, echo)))
    graph.add_edge(START, hostile).add_branch(hostile, untyped, {"done": END})
    assert graph.compile().to_mermaid().splitlines() == [
        "flowchart TD",
        "    n0([START])",
        '    subgraph n1 ["#34;#93; --#62; #60;b#62;#35;x#10; (each)"]',
        "        n1_0([START])",
        '        n1_1["a"]',
        "        n1_2([END])",
        "        n1_0 --> n1_1",
        "        n1_1 --> n1_2",
        "    end",
        "    n2([END])",
        "    n0 --> n1",
        '    n1 -.->|"done"| n2',
    ]


def test_a_misspelt_call_option_is_refused(line):
    with pytest.raises(TypeError, match="no option 'max_step'"):
        line(str, str, echo).compile().invoke("x", max_step=1)


def test_members_of_a_string_enum_are_keys():
    step = Enum("Step", {"A": "a", "B": "b"}, type=str)
    graph = Graph(str, str).add_node(step.A, str.upper).add_node(step.B, str.strip).add_edge(START, step.A)
    graph.add_branch(step.A, lambda text: step.B, [step.B, END]).add_edge(step.B, END)
    assert graph.compile().invoke(" x") == "X"
    with pytest.raises(Interrupted, match="at 'b'"):
        graph.compile(interrupt_before=[step.B]).invoke("x")


def test_end_in_quotes_is_explained(problems):
    graph = Graph(str, str).add_node("a", echo).add_edge(START, "a").add_edge("a", "END")
    assert "Import END, and drop the quotes" in problems(graph)[0]


def test_each_takes_a_tuple(line, problems):
    assert line(tuple[tuple[str, str], ...], list, Each(Each(len))).compile().invoke([["a", "bc"]]) == [
        [1, 2]
    ]
    assert "gives tuple[int, ...]" in problems(line(tuple[int, ...], list, Each(size)))[0]


def test_a_generator_before_each_is_told_to_return_a_list(line, problems):
    def split(text: str) -> Iterator[str]: ...

    assert "Return a list instead" in problems(line(str, list, split, Each(size)))[0]


def test_keys_that_nest_a_value_too_deep_fail_the_run():
    chain = Chain(int, Any)
    for _ in range(600):
        chain.append(Passthrough(), output_key="k")
    with pytest.raises(LimitExceeded, match="nested over 100 deep"):
        chain.compile().invoke(1)


@pytest.mark.parametrize("streams", [False, True])
def test_a_long_loop_of_keyed_passthroughs_keeps_its_value(streams):
    passes = iter(range(600, -1, -1))
    graph = Graph(dict, dict).add_node("a", Passthrough(), input_key="k", output_key="k").add_edge(START, "a")
    loop = graph.add_branch("a", lambda _: "a" if next(passes) else END, ["a", END]).compile(max_steps=601)
    assert (list(loop.stream({"k": 1})) if streams else [loop.invoke({"k": 1})]) == [{"k": 1}]


def test_mermaid_draws_subgraphs_at_any_depth(line):
    graph = echo
    for _ in range(400):
        graph = line(str, str, graph).compile()
    assert graph.to_mermaid().count("subgraph ") == 399
