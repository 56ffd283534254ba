"""Unedited Pydantic AI agents, served by name and as nodes, on a real cluster."""

from collections import Counter

import pytest
from support import probe
from support.asking import paused
from support.cluster import Cluster, wait_until
from support.http_server import events_of, serving

from orchestrator import RunFailed
from orchestrator.ai import Approval, Runner
from orchestrator.server import Caller, create_app

APP = "support.pydantic_ai_app"


@pytest.fixture(scope="module")
def cluster(redis_url, probe_folder):
    with Cluster(APP, redis_url, "pydantic-ai", lease_seconds=2) as cluster:
        cluster.add_coordinator(wait=False)
        for _ in range(3):
            cluster.add_worker(wait=False)
        cluster.wait_ready()
        yield cluster


@pytest.fixture
def client(cluster, fresh_probe):
    return cluster.client()


def counted():
    return Counter(probe.calls())


def story(events):
    """The agent events, without those that only say how the run stands."""
    told = [(event.kind, event.text) for event in events]
    return [each for each in told if each[0] in ("chunk", "message", "tool_result", "retracted")]


def failed(run, match):
    with pytest.raises(RunFailed, match=match):
        run.result(30)
    return run


def test_agents_are_served_by_name_unless_they_are_only_parts(client):
    names = {graph.name for graph in client.graphs()}
    assert {"busy", "chat", "billing", "retried", "limited"} <= names
    assert not names & {"payer", "kinds_of_toolset", "_helper", "_asking"}


def test_a_retried_node_pays_for_nothing_twice(client):
    run = client.submit("retried", "Pay.")
    assert run.result(30) == "DONE"
    assert counted() == {"request 0": 1, "pay": 1, "request 1": 2, "outage": 2}
    usage = run.usage()
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (2, 20, 2)
    assert usage.cost == pytest.approx(0.04)


def test_a_tool_that_fails_lets_the_calls_beside_it_finish(client):
    run = failed(client.submit("siblings", "Go."), "down")
    assert counted() == {"request 0": 1, "slow": 1, "flaky": 1}
    assert run.retry().result(30) == "Go.|slow|flaky"
    assert counted() == {"request 0": 1, "slow": 1, "flaky": 2, "request 1": 1}


def test_a_failure_that_a_hook_has_handled_is_replayed(client):
    assert failed(client.submit("handled", "Go."), "down").retry().result(30) == "done"
    assert counted()["flaky"] == 1
    assert probe.values("request 1") == [["Go.", "ConnectionError down"]] * 2


def test_a_fallback_models_reply_is_kept_when_the_first_model_is_back(client):
    assert failed(client.submit("falling_back", "Go."), "down").retry().result(30) == "done"
    assert [counted()[name] for name in ("first model", "request 100", "pay")] == [1, 1, 1]


def test_each_deferred_call_is_an_interrupt_to_approve_edit_or_reject(client):
    runner = Runner("cautious", client)
    run = runner.stream("Go.")
    asked = {each.info["arguments"]["amount"]: each for each in paused(run.run)}
    assert asked[1].info == {"tool": "refund", "arguments": {"amount": 1}, "call_id": "call-0-0"}
    assert asked[300].info["metadata"] == {"why": "large"}
    assert counted() == {"request 0": 1, "pay": 1}

    answers = {1: Approval.edit({"amount": 9}), 2: {"action": "reject", "reason": "Too late."}, 300: True}
    runner.resume(run.id, answers={asked[amount].id: answer for amount, answer in answers.items()})
    heard = run.result(30).removesuffix("!").split("|")
    rejected = "The user rejected this call, and it did not run. Too late."
    assert sorted(heard[1:-1]) == [rejected, "paid 4", "refunded 9", "wired 300"]
    assert heard[-1] == '(I changed the arguments of the call to refund to {"amount": 9}.)'
    assert counted() == {"request 0": 1, "pay": 1, "refund": 1, "wire": 1, "request 1": 1}
    told = [each for each in story(runner.attach(run.id)) if each != ("chunk", "")]
    assert [kind for kind, _ in told] == ["message", *["tool_result"] * 4, "chunk", "message"]


def test_an_external_call_gets_its_result_from_a_person_and_the_agents_own_handler_goes_first(client):
    run = client.submit("deferring", "Go.")
    asked = {each.info["tool"]: each for each in paused(run)}
    assert asked["locate"].info["external"] and asked["refund"].info["arguments"] == {"amount": 50}
    run.resume(answers={asked["locate"].id: "Oslo", asked["refund"].id: "approve"})
    assert sorted(run.result(30).split("|")) == ["Go.", "Oslo", "refunded 1", "refunded 50"]
    assert probe.values("refund") == [1, 50]


def test_a_person_is_asked_only_about_what_the_agents_own_handler_leaves(client):
    run = client.submit("partly_handled", "Go.")
    assert [each.info["arguments"] for each in paused(run)] == [{"amount": 50}]
    assert run.resume(True).result(30) == "Go.|refunded 1|refunded 50"


def test_usage_limits_hold_across_approvals_and_silence_rejects(client):
    run = client.submit("limited", "Go.")
    wait_until(lambda: run.status() == "failed")
    failed(run, "request_limit of 2")
    assert probe.calls() == ["request 0", "request 1"]
    assert "Nobody answered in time." in probe.values("request 1")[0][-1]


def test_a_thread_keeps_the_conversation(client):
    runner = Runner("chat", client)
    assert runner.run("One.", thread="t").result(30) == "Be brief.|One."
    second = runner.run("Two.", thread="t")
    assert second.result(30) == "Be brief.|One.|Two."
    assert [(each.role, each.text) for each in second.state().messages] == [
        ("user", "One."),
        ("assistant", "Be brief.|One."),
        ("user", "Two."),
        ("assistant", "Be brief.|One.|Two."),
    ]
    assert {event.agent for event in second} == {"chat"}


def test_the_http_api_gives_its_agent_events(client):
    run = client.submit("chat", "Hi.", stream=True)
    with (
        serving(create_app(client, lambda request: Caller(name="ada", role="viewer"))) as http,
        http.stream("GET", f"/v1/runs/{run.id}/agent-events") as response,
    ):
        told = [
            (each.event, each.data["agent"], each.data["text"]) for each in events_of(response) if each.id
        ]
    assert told[:3] == [
        ("started", "chat", ""),
        ("chunk", "chat", "Be brief.|Hi."),
        ("message", "chat", "Be brief.|Hi."),
    ]


def test_the_next_turn_knows_what_a_failed_turn_did(client):
    failed(client.submit("stopped", "Pay five.", thread="t"), "down")
    assert client.submit("stopped", "Well?", thread="t").result(30) == "done"
    assert probe.values("request 1")[-1] == ["Pay.", "Pay five.", "paid 5", "Well?"]
    assert counted()["pay"] == 1


def test_the_next_turn_goes_on_after_one_that_was_cancelled_at_an_approval(client):
    paused(client.submit("cautious", "Go.", thread="t"))
    heard = client.submit("cautious", "Never mind.", thread="t", if_busy="cancel").result(30).split("|")
    assert [each for each in heard if "has no result" not in each] == ["Go.", "paid 4", "Never mind.!"]
    assert len(heard) == 6
    assert "refund" not in counted()


def test_deps_come_from_the_options_or_from_a_function_and_the_output_keeps_its_type(client):
    from support.pydantic_ai_app import Invoice, totals

    assert client.submit("billing", "Bill.", options={"deps": {"name": "Ada"}}).result(30) == {"total": 7}
    assert client.submit(totals, ["a", "b"], tenant="acme", stream=True).result(30) == [Invoice(total=7)] * 2
    assert probe.values("whose") == ["Ada", "acme", "acme"]
    failed(client.submit("billing", "Bill."), "needs deps of the type Customer")


def test_the_usage_of_a_delegate_counts_once_and_outlasts_a_retry(client):
    run = failed(client.submit("delegating", "Go."), "down").retry()
    assert run.result(30) == "Go.|helped|3 requests"
    assert (run.usage().calls, run.usage().input_tokens) == (4, 40)


@pytest.mark.parametrize("graph", ["two_requests", "two_calls"])
def test_a_budget_stops_the_agent(client, graph):
    failed(client.submit(graph, "Go."), "The budget of")
    assert probe.values("pay") == [0, 1]


def test_after_lost_workers_nothing_finished_is_done_or_shown_twice(client, cluster):
    """It is last, because it kills two of the three workers."""

    def kill(holding):
        (pid,) = probe.values(holding)
        next(node for node in cluster.nodes if node.pid == pid).kill()

    def logged(kind):
        return [event.data for event in run.run.events(kinds=[kind], follow=False)]

    run = Runner("busy", client).stream("Go.")
    probe.wait("stuck")
    probe.wait("recorded", 4)
    kill("stuck")
    probe.wait("streaming")
    wait_until(lambda: "'is '" in str(logged("chunk")))
    kill("streaming")

    assert run.result(30) == "All is done."
    once = dict.fromkeys(["request 0", "pay", "note", "remote", "made"], 1)
    assert {name: counted()[name] for name in [*once, "stuck", "request 1"]} == once | {
        "stuck": 2,
        "request 1": 2,
    }
    events = list(run)
    assert story(events) == [
        *[("chunk", "Let "), ("chunk", "me. "), ("message", "Let me. ")],
        *[("tool_result", text) for text in ("paid 1", "noted", "far", "made", "unstuck")],
        *[("chunk", "All "), ("chunk", "is "), ("retracted", "")],
        *[("chunk", "All "), ("chunk", "is "), ("chunk", "done."), ("message", "All is done.")],
    ]
    (retracted,) = [event.stream for event in events if event.kind == "retracted"]
    assert [event.text for event in events if event.kind == "chunk" and event.stream == retracted] == [
        "All ",
        "is ",
    ]
