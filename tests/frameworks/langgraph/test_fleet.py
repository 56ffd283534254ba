"""What the fleet does for a LangGraph graph: recovery, questions, tenants, limits, usage and being a node."""

import subprocess

import pytest
from langchain_core.messages import AIMessage
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, SecretStr
from support import probe
from support.cluster import Cluster, clean_environment, wait_until
from support.langgraph_cases import CASES, IN, Log, asks, row, say, says, side_by_side
from support.langgraph_turns import questions

from orchestrator import (
    Budget,
    BudgetExceeded,
    Chain,
    Client,
    Each,
    InvalidInput,
    Limit,
    NodeFailed,
    RunFailed,
    Schedule,
)
from orchestrator.ai import register_price
from orchestrator.cli.process_group import ORCHESTRATOR
from orchestrator.integrations.langgraph import as_graph
from orchestrator.integrations.langgraph.reading import ThreadReader

register_price("scripted", input=1e6, output=2e6)


def counted(name):
    def node(state):
        get_stream_writer()(f"{name} {(calls := probe.record(name))}")
        if name in state["log"] and calls == 1:
            probe.wait("go")
        return {"log": [f"{name} ran"]}

    return node


class Refund(BaseModel):
    cents: int


class Login(BaseModel):
    user: str
    password: SecretStr


def log_in(state):
    return {"log": [len(interrupt("Who?", response_schema=Login).password.get_secret_value())]}


def remember(state):
    before = get_store().get(("users",), "ada")
    get_store().put(("users",), "ada", {"log": state["log"]})
    return {"log": [before and before.value["log"]]}


def flaky(state):
    if probe.record("flaky") == 1:
        raise ValueError("only once")
    return {"log": ["flaky ran"]}


def last_words(state: dict) -> str:
    assert isinstance(state["messages"][-1], AIMessage)
    return state["messages"][-1].content.strip()


_inner = row(x=counted("x"), y=counted("y")).compile()
steps = row(a=counted("a"), sub=_inner, z=counted("z")).compile(interrupt_before=["z"])
both = side_by_side(p=asks("p?"), q=asks("q?")).compile()
typed = row(ask=lambda state: {"log": [interrupt("How much?", response_schema=Refund).cents]}).compile()
secretive = row(log_in=log_in).compile()
remembering = row(remember=remember).compile()
failing = row(a=counted("a"), flaky=flaky).compile()
agent = CASES["limited_agent"][0].copy()
budgeted = as_graph(agent, "budgeted", budget=Budget(model_calls=1))
limited = as_graph(row(a=counted("a")).compile(), "limited", limits=[Limit("one", concurrency=1)])
outer = (
    Chain(str, str)
    .append(lambda text: say(text)["input"])
    .append(CASES["nested_agent"][0])
    .append(last_words)
)
outer = outer.compile("outer")
each = Chain(list, list).append(Each(row(a=counted("a"), ask=asks("sure?")).compile())).compile("each")
nightly = Schedule("nightly", "remembering", cron="0 3 1 1 *", input={"log": ["tick"]})


@pytest.fixture(scope="module")
def cluster(redis_url, probe_folder):
    with Cluster(__file__, redis_url, "fleet", lease_seconds=2) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture
def client(cluster, fresh_probe):
    return cluster.client()


def custom_parts(run):
    events = list(run.events(follow=False))
    void = {event.stream for event in events if event.kind == "attempt_retracted"}
    return {event.data["data"]: event.stream not in void for event in events if event.kind == "progress"}


def worker_of(cluster, run):
    return next(node for node in cluster.nodes if node.id == run.attempts()[0].worker)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_another_worker_goes_on_from_the_last_finished_node(cluster, client, fault):
    run = client.submit("steps", {"log": ["y"]}, thread=fault, stream=True)
    wait_until(lambda: "y 1" in custom_parts(run))
    reader = lambda: ThreadReader(client.thread("steps", fault).records, fault)  # noqa: E731
    wait_until(lambda: reader().state(subgraphs=True)["tasks"][0]["state"]["next"] == ["y"])
    getattr(worker := worker_of(cluster, run), fault)()
    assert list(questions(run)) == ['{"before": "z"}']
    history = reader().history()
    if fault == "freeze":
        probe.open_gate("go")
        worker.thaw()
        worker.terminate()  # It first lets its attempt run to the end.
        worker.wait()
        assert reader().history() == history
    cluster.add_worker()
    run.resume()
    assert run.result(60) == {"log": ["y", "a ran", "y", "a ran", "x ran", "y ran", "z ran"]}
    assert [name for name in probe.calls() if name != "go"] == ["a", "x", "y", "y", "z"]
    assert custom_parts(run) == {"a 1": True, "x 1": True, "y 1": False, "y 2": True, "z 1": True}
    shown = [(each.node, each.outcome) for each in run.attempts("graph/sub/y")]
    assert shown == [("graph/sub/y", "lost"), ("graph/sub/y", "finished")]


def test_a_retry_goes_on_from_the_node_that_failed(client):
    run = client.submit("failing", IN["input"])
    with pytest.raises(NodeFailed, match="only once"):
        run.result(60)
    assert [each.node for each in run.attempts(failed=True)] == ["graph", "graph/flaky"]
    run.retry()
    assert run.result(60) == {"log": ["in", "a ran", "flaky ran"]}
    assert probe.calls() == ["a", "flaky", "flaky"]


def test_a_cancelled_run_keeps_its_finished_nodes_unless_it_is_rolled_back(client):
    def turn(log, **request):
        options = {"langgraph": request | {"interrupt_after": ["a"]}}
        return client.submit("steps", {"log": log}, thread="undo", if_busy="cancel", options=options)

    first = client.submit("steps", {"log": ["y"]}, thread="undo")
    probe.wait("y")
    questions(second := turn(["kept"]))
    state = lambda: ThreadReader(client.thread("steps", "undo").records, "undo").state()  # noqa: E731
    assert state()["values"] == {"log": ["y", "a ran", "kept", "a ran"]}
    questions(turn(["alone"], rollback=[first.id, second.id]))
    assert state()["values"] == {"log": ["alone", "a ran"]}


def test_parallel_questions_are_all_listed_and_answered_through_our_api(cluster, client):
    run = client.submit("both", IN["input"], tenant="asker")
    asked = questions(run)
    assert asked.keys() == {'"p?"', '"q?"'}
    env = clean_environment(**cluster.settings.environment())
    shown = subprocess.run([*ORCHESTRATOR, "runs", "show", run.id], env=env, capture_output=True, text=True)
    assert all(word in shown.stdout for word in ("graph/p", "graph/q", "asked", "p?", "q?")), shown
    run.resume(answers={asked['"p?"']: None, asked['"q?"']: "Q"})
    assert run.result(60) == {"log": ["in", None, "Q", "join"]}
    assert run.attempts("graph/join")[0].output() == {"log": ["join"]}


def test_an_answer_is_checked_against_the_questions_schema(client):
    questions(run := client.submit("typed", {"log": []}))
    with pytest.raises(InvalidInput, match="cents"):
        run.resume({"cents": "many"})
    run.resume({"cents": 5})
    assert run.result(60) == {"log": [5]}


def test_a_secret_in_an_answer_shows_in_no_event_and_no_attempt(client):
    questions(run := client.submit("secretive", {"log": []}))
    assert run.resume({"user": "ada", "password": "hunter2"}).result(60) == {"log": [7]}
    run = client.as_json().run(run.id)
    (answered,) = run.events(kinds="interrupt_answered")
    assert answered.data["answer"] == {"user": "ada", "password": "**********"}
    shown = [each.output() for each in run.attempts("questions") if each.outcome == "finished"]
    shown += [each.input() for each in run.attempts("graph") if each.node == "graph"]
    assert len(shown) == 3 and "hunter2" not in repr([shown, list(run.events())])


def test_a_later_turn_ends_a_paused_one(client):
    questions(first := client.submit("typed", {"log": ["a"]}, thread="moved on"))
    request = {"langgraph": {"command": {"resume": {"cents": 1}}}}
    second = client.submit("typed", None, thread="moved on", if_busy="dismiss", options=request)
    assert second.result(60) == {"log": ["a", 1]}
    assert first.result(60)["__interrupt__"][0]["value"] == "How much?"


def test_tenants_share_no_checkpoints_or_items_and_can_be_erased(client):
    def turn(tenant, word):
        return client.submit("remembering", {"log": [word]}, thread="t", tenant=tenant).result(60)["log"]

    assert (turn("a", "1"), turn("b", "2")) == (["1", None], ["2", None])
    assert turn("a", "3") == ["1", None, "3", ["1"]]
    client.erase(tenant="a")
    assert (turn("a", "4"), turn("b", "5")) == (["4", None], ["2", None, "5", ["2"]])
    client.thread("remembering", "t", tenant="b").delete()
    assert turn("b", "6") == ["6", ["2", None, "5"]]


def test_usage_counts_and_a_budget_holds(client):
    (run := client.submit("agent", say("add")["input"])).result(60)
    assert (run.usage().calls, run.usage().total_tokens, run.usage().cost) == (2, 30, 40)
    with pytest.raises(BudgetExceeded):
        client.submit("budgeted", say("add")["input"]).result(60)


def test_a_limit_holds_whole_runs(client):
    first = client.submit("limited", {"log": ["a"]})
    probe.wait("a")
    second = client.submit("limited", {"log": []})
    wait_until(lambda: any("one" in each for each in second.obstacles()))
    probe.open_gate("go")
    assert [run.result(60)["log"][-1] for run in (first, second)] == ["a ran", "a ran"]


def test_a_schedule_starts_it(client):
    assert client.schedule("nightly").trigger().result(60)["log"][0] == "tick"


def test_clients_get_its_nodes_edges_and_schemas(client):
    graph = client.graph("steps")
    nodes = {node.path: node.kind for node in graph.nodes}
    assert (
        nodes.items()
        >= {"graph": "graph", "graph/a": "task", "graph/sub": "graph", "graph/sub/y": "task"}.items()
    )
    edges = {(edge.source, edge.target) for edge in graph.edges}
    assert edges >= {("graph/start", "graph/a"), ("graph/sub/x", "graph/sub/y"), ("graph/z", "graph/end")}
    assert "messages" in client.graph("agent").input_schema["properties"]
    assert "_inner" not in [each.name for each in client.graphs()]


def test_it_is_a_node_whose_result_keeps_its_classes(client):
    assert client.submit("outer", "add").result(60) == outer.invoke("add") == "I have read 6 messages"
    assert list(outer.stream("add")) == ["I have read 6 messages"]


def test_each_item_has_its_own_checkpoints_and_questions(client):
    run = client.submit("each", [{"log": [1]}, {"log": [2]}])
    questions(run)
    run.resume(answers={each.id: "yes" for each in run.interrupts()})
    assert run.result(60) == [{"log": [1, "a ran", "yes"]}, {"log": [2, "a ran", "yes"]}]
    assert probe.calls() == ["a", "a"]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"stream_mode": ["nope"]}, "langgraph.stream_mode.0"),
        ({"config": {"configurable": {"__pregel_resuming": True}}}, "cannot be set"),
        ({"checkpoint": {"checkpoint_id": "gone"}}, "no checkpoint 'gone'"),
        ({"command": {"resume": {"0" * 32: 1}}, "strict_resume": True}, "open interrupt"),
    ],
)
def test_a_bad_request_fails_its_run_by_name(request_, words):
    with pytest.raises(RunFailed, match=words):
        as_graph(typed, "typed").invoke({"log": []}, options={"langgraph": request_})


@pytest.mark.parametrize(("durability", "steps"), [(None, 19), ("sync", 60)])
def test_each_step_is_saved_before_the_next_begins(durability, steps):
    def step(state, config):
        thread = config["configurable"]["thread_id"]
        saved = ThreadReader(client.thread("loop", thread).records, thread).state()
        return {"log": [saved["values"] == state]}

    loop = StateGraph(Log).add_node(step).add_edge(START, "step")
    loop.add_conditional_edges("step", lambda state: "step" if len(state["log"]) < steps else "__end__")
    with Client.local(as_graph(loop, "loop")) as client:
        run = client.submit(
            "loop", {"log": []}, thread="t", options={"langgraph": {"durability": durability}}
        )
        assert run.result(60) == {"log": [True] * steps}


def test_a_value_that_cannot_be_saved_fails_the_run():
    graph = as_graph(row(a=lambda state: {"log": [object()]}, b=says("b")).compile(), "g")
    with pytest.raises(NodeFailed, match="not msgpack serializable"):
        graph.invoke({"log": []})


def test_the_mode_events_gives_langchains_events():
    graph = as_graph(CASES["chat"][0], "chat")
    with Client.local(graph) as client:
        run = client.submit(graph, say("hi")["input"], options={"langgraph": {"stream_mode": ["events"]}})
        assert len(run.result(60)["messages"]) == 2
        events = [
            part.data for each in run.events() if (part := ThreadReader(run.records, run.id).part(each))
        ]
        assert (events[0]["event"], events[-1]["data"]["output"]) == ("on_chain_start", run.result())
    tokens = [each["data"]["chunk"]["content"] for each in events if each["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == "I have read 1 messages "


def test_a_context_is_configurable_and_stays_out_of_checkpoints():
    graph = as_graph(row(a=lambda state, config: {"log": [len(config["configurable"]["pin"])]}), "g")
    request = {"context": {"pin": "1234"}, "config": {"configurable": {"plan": "pro"}}}
    with Client.local(graph) as client:
        run = client.submit(graph, {"log": []}, options={"langgraph": request})
        assert run.result(60) == {"log": [4]}
        metadata = ThreadReader(run.records, run.id).state()["metadata"]
    assert (metadata.get("plan"), metadata.get("pin")) == ("pro", None)
