"""`Chain`: stages, parallels and branches."""

import pytest
from support import probe
from support.sketch import appends, held

from orchestrator import Chain, Each, InvalidBranch, Passthrough

a = appends("a")

parallel = Chain(str, dict[str, str]).append(a).append_parallel({"l": appends("l"), "r": Passthrough()})
parallel = parallel.compile("chain.parallel")


def test_a_parallel_stage_gives_a_dict(backend):
    assert backend.invoke(parallel) == {"l": "xal", "r": "xa"}


together = Chain(str, str).append_parallel({"l": held("l", "r"), "r": held("r", "l")})
together = together.append("{0[l]}+{0[r]}".format, key="join").compile("chain.together")


def test_parallel_members_run_side_by_side_under_default_keys(backend):
    run = backend.submit(together, "x")
    assert run.result() == "xl+xr"
    nodes = {event.node for event in run.events(kinds=["node_finished"])}
    assert nodes == {"node_0_parallel_0", "node_0_parallel_1", "join"}


branch = Chain(str, str).append_branch(lambda text: text, {"u": appends("1"), "v": appends("2")})
branch = branch.append(appends("z")).compile("chain.branch")


def test_the_chosen_arm_feeds_the_next_stage(backend):
    run = backend.submit(branch, "v")
    assert run.result() == "v2z"
    assert [event.node for event in run.events(kinds=["node_finished"])] == ["node_0_branch_v", "node_1"]


def test_an_unknown_arm_is_refused(backend):
    with pytest.raises(InvalidBranch, match="chose 'w', but its targets are 'u', 'v'"):
        backend.invoke(branch, "w")
    assert probe.calls() == []


arms = {name: Chain(str, dict[str, str]).append(appends(name), output_key=name) for name in "uvw"}
several = Chain(str, dict[str, str]).append_branch(list, arms).compile("chain.several")


def test_several_arms_are_merged(backend):
    assert backend.invoke(several, "wu") == {"u": "wuu", "w": "wuw"}


nested = Chain(str, str).append(str.split).append(Each(Chain(str, str).append(a).append(str.upper)))
nested = nested.append("-".join).compile("chain.nested")


def test_a_chain_is_a_node_of_another(backend):
    assert backend.invoke(nested, "x y") == "XA-YA"
