from orchestrator.graph.chain import Chain
from orchestrator.graph.each import Route
from orchestrator.graph.nodes import Passthrough
from orchestrator.graph.plan import END, START


def echo(text: str) -> str: ...
def size(text: str) -> int: ...


PAIR = {"u": echo, "v": echo}


def test_a_parallel_stage_gives_a_dict():
    chain = Chain(str, dict[str, str]).append(echo)
    plan = (
        chain.append_parallel({"l": Route(echo, queue="gpu"), "r": Passthrough()}, queue="cpu").compile().plan
    )
    assert [(key, node.output_key, node.queue) for key, node in plan.nodes.items()] == [
        ("node_0", None, None),
        ("node_1_parallel_0", "l", "gpu"),
        ("node_1_parallel_1", "r", "cpu"),
    ]
    assert plan.predecessors[END] == plan.successors["node_0"] and not plan.check_output


def test_the_arms_of_a_branch_all_feed_the_next_stage():
    plan = Chain(str, int).append_branch(echo, PAIR).append(size, key="z").compile().plan
    (branch,) = plan.branches
    assert (branch.source, dict(branch.targets)) == (START, {"u": "node_0_branch_u", "v": "node_0_branch_v"})
    assert plan.predecessors["z"] == ["node_0_branch_u", "node_0_branch_v"]


def test_a_chain_can_grow_after_it_is_compiled():
    chain = Chain(str, str).append(echo)
    first, second = chain.compile().plan, chain.append(echo).compile().plan
    assert (first.predecessors[END], second.predecessors[END]) == (["node_0"], ["node_1"])


def test_mistakes(problems):
    def only(chain, **options):
        (problem,) = problems(chain, **options)
        return problem

    assert "no stages" in only(Chain(str, str))
    assert "at least two" in only(Chain(str, dict).append_parallel({"u": echo}))
    assert "directly follows" in only(Chain(str, dict).append_parallel(PAIR).append_parallel(PAIR))
    assert "directly follows" in only(Chain(str, str).append_branch(echo, PAIR).append_branch(echo, PAIR))
    assert "'node_0' gives int" in only(Chain(str, str).append(size).append(echo))
    assert "A Chain cannot have trigger='all'" in only(Chain(str, str).append(echo), trigger="all")
