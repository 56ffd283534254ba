"""What other code makes of a paused run, a finished one and a thread. test_restarts.py has a cluster."""

import pytest
from pydantic import BaseModel, create_model
from support.asking import answered, paused, snapshot
from support.releases import COMPATIBLE, INCOMPATIBLE, release
from support.sketch import sketch

from orchestrator import START, Client, IncompatibleGraph, MemoryStore, StateGraph, Status


@pytest.fixture(params=["any", "all"])
def deployed(request):
    """Gives a client of a release. The run "r" is paused under the first."""
    store = MemoryStore()

    def deployed(change=None):
        return Client.local(release("shop", change, request.param), store=store)

    with deployed() as client:
        paused(client.submit("deploy.shop", "pen", run_id="r"))
    return deployed


@pytest.mark.parametrize("change", COMPATIBLE)
def test_a_run_resumes_under_a_compatible_release(deployed, change):
    with deployed(change) as client:
        run = client.run("r")
        assert answered(run, "ok") == COMPATIBLE[change]
        assert (run.state().tries, run.state().items[0].note) == (1, "fragile")
        assert run.fork(2).result(timeout=30) == COMPATIBLE[change]


@pytest.mark.parametrize("change", INCOMPATIBLE)
def test_an_incompatible_release_names_what_it_lacks_and_leaves_the_run_to_the_old_one(deployed, change):
    with deployed(change) as client:
        run = client.run("r")
        before = snapshot(run)
        with pytest.raises(IncompatibleGraph, match=INCOMPATIBLE[change]):
            run.resume("ok")
        assert snapshot(run) == before
    with deployed() as client:
        assert answered(client.run("r"), "ok") == "sent 7 ok"


def test_a_dag_needs_the_edge_along_which_a_result_has_yet_to_travel():
    def deployed(paths, **nodes):
        graph = sketch(paths, a=lambda _: "a", b=lambda _, ctx: ctx.interrupt(), **nodes)
        return Client.local(graph.compile("join", trigger="all"), store=store)

    store = MemoryStore()
    with deployed("S>a*>E S>b*>E") as client:
        paused(client.submit("join", "x", run_id="r"))
    with (
        deployed("S>a*>new>E S>b*>E", new=lambda parts: parts) as client,
        pytest.raises(IncompatibleGraph, match="edge from 'a' to 'end'"),
    ):
        client.run("r").resume("b")
    with deployed("S>a*>E S>b*>new>E", new=lambda parts: {"new": parts}) as client:
        assert answered(client.run("r"), "b") == {"a": "a", "new": {"b": "b"}}


class Trail(BaseModel):
    visited: list[str] = []


@pytest.mark.parametrize(
    "paths", ["S>b*>E S>asks*>E", "S>a>b*>E S>asks*>E asks>new>b"], ids=["source gone", "source added"]
)
def test_a_dag_node_that_was_ready_keeps_the_ancestors_that_it_had(paths):
    def visit(value, ctx):
        ctx.state.visited.append(ctx.node)
        return ctx.interrupt() if ctx.node == "asks" else value

    def deployed(paths):
        nodes = {key: visit for key in ("a", "b", "asks", "new") if f">{key}>" in paths.replace("*", "")}
        graph = sketch(paths, state=Trail, **nodes).compile("trail", trigger="all", interrupt_before=["b"])
        return Client.local(graph, store=store)

    store = MemoryStore()
    with deployed("S>a>b*>E S>asks*>E") as client:
        questions = paused(client.submit("trail", "x", run_id="r"))
    with deployed(paths) as client:
        run = client.run("r").resume(answers={question.id: "y" for question in questions})
        assert run.result(timeout=5) == {"b": "x", "asks": "y"}
        assert sorted(run.state().visited) == ["a", "asks", "b"]


def test_a_run_that_does_not_fit_can_be_forked_from_an_earlier_step_and_cancelled(deployed):
    with deployed("node gone") as client:
        run = client.run("r")
        assert answered(run.fork(1), "ok") == "sent 7 ok"
        assert run.cancel().status() == Status.CANCELLED


@pytest.mark.parametrize(
    ("change", "step", "named"),
    [("class gone", 1, "'Quote'"), ("required field", 2, "'size'"), ("other trigger", 1, "graph 'deploy")],
)
def test_a_fork_that_does_not_fit_is_refused(deployed, change, step, named):
    with deployed() as client:
        answered(client.run("r"), "ok")
    with deployed(change) as client:
        with pytest.raises(IncompatibleGraph, match=named):
            client.run("r").fork(step)
        assert [run.id for run in client.runs()] == ["r"]


def test_a_thread_takes_new_fields_and_a_state_that_does_not_fit_can_be_replaced():
    store = MemoryStore()

    def deployed(**fields):
        state = create_model("Chat", lines=(list[str], []), **fields)
        graph = StateGraph(state).add_node("idle", lambda chat: None).add_edge(START, "idle")
        return Client.local(graph.compile("chat"), store=store)

    def say(client, **fields):
        return client.submit("chat", fields, thread="t").result(timeout=30).model_dump()

    with deployed() as client:
        say(client, lines=["a"])
    with deployed(tone=(str, "plain")) as client:
        assert say(client, lines=["b"]) == {"lines": ["a", "b"], "tone": "plain"}
    with deployed(user=(str, ...)) as client:
        with pytest.raises(IncompatibleGraph, match="'user'"):
            say(client, lines=["c"])
        thread = client.thread("chat", "t")
        thread.update({"lines": thread.state()["lines"], "user": "me"}, replace=True)
        assert say(client, lines=["c"]) == {"lines": ["a", "b", "c"], "user": "me"}
