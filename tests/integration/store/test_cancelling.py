"""A cancel or a timeout ends a run on every store, without a coordinator and without users' code."""

import math
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel
from support.by_hand import ByHand

from orchestrator import (
    END,
    START,
    AlreadyFinished,
    Graph,
    Run,
    RunCancelled,
    RunConflict,
    RunTimedOut,
    StateGraph,
    Status,
    ThreadBusy,
)
from orchestrator.client import cancelling
from orchestrator.client.handle import Handle
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.engine.stepper import RunStepper
from orchestrator.protocol.messages import Request
from orchestrator.streams.routines import run_sync

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")

calls = []


class Recorder:
    def on_error(self, info, error):
        calls.append(type(error).__name__)


class Chat(BaseModel):
    messages: list[str] = []


def shout(chat: Chat) -> None:
    chat.messages.append(chat.messages[-1].upper())


def double(n: int) -> int:
    calls.append("node")
    return 2 * n


def condition(n: int) -> str:
    calls.append("condition")
    return "b"


def numbers(first_branch=False):
    graph = Graph(int, int).add_node("b", double).add_edge("b", END)
    if not first_branch:
        graph.add_node("a", double).add_edge(START, "a")
    graph.add_branch(START if first_branch else "a", condition, ["b"])
    return graph.compile("g", handlers=[Recorder()])


CHAT = StateGraph(Chat).add_node("a", shout).add_edge(START, "a").add_edge("a", END).compile("g")


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


def started(bench, graph, input, **options):
    """A run whose first task was sent, and a client's handle on it. No coordinator is listed."""
    hand = ByHand(graph, input, bench.store, **options)
    for member in bench.store.members():
        bench.store.retire(member.id)
    return hand, Run(Handle(Session(bench.store, Run), hand.run.id))


def submitted(bench, input, **options):
    return Run(submit(Session(bench.store, Run), "g", None, input, **options))


def kinds(run):
    return [event.kind for event in run.events() if event.kind.startswith("run_")]


def test_with_no_coordinator_a_cancel_ends_the_run_and_one_that_comes_does_the_rest(bench):
    hand, run = started(bench, numbers(), 1)
    claim, told = hand.claim("a"), queue.SimpleQueue()
    bench.store.watch_claims("elsewhere", lambda *notice: told.put(notice))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.result, 30)
        assert run.cancel().cancel().status() is Status.CANCELLED
        assert isinstance(waiting.exception(), RunCancelled)
    assert told.get(timeout=10) == (claim.token, "fenced")
    assert (kinds(run), calls) == (["run_started", "run_cancelled"], [])

    hand.advance()
    assert (kinds(run), calls) == (["run_started", "run_cancelled"], ["RunCancelled"])
    hand.ask("retry")
    for node in "ab":
        hand.advance()
        hand.work(node)
    hand.advance()
    assert run.result(0) == 4
    with pytest.raises(AlreadyFinished, match="succeeded"):
        run.cancel()


def test_a_cancel_does_not_wait_for_a_coordinator_that_is_stuck(bench, monkeypatch):
    monkeypatch.setattr(cancelling, "COORDINATOR_SECONDS", 0.05)
    hand = ByHand(numbers(), 1, bench.store)
    hand.work("a")
    stuck = hand.lease()
    assert hand.run.cancel().status() is Status.CANCELLED

    calls.clear()
    hand.advance()
    assert calls == ["RunCancelled"]
    assert RunStepper(bench.store, hand.plans).advance(stuck) == []
    calls.clear()
    hand.ask("retry")
    hand.advance()
    hand.work("b")
    hand.advance()
    assert (hand.run.result(0), calls) == (4, ["condition", "node"])


def test_a_run_that_is_cancelled_before_its_first_transition_runs_no_condition(bench):
    hand, _ = started(bench, numbers(first_branch=True), 1)
    calls.clear()
    hand.run = submitted(bench, 5).cancel()
    hand.advance()
    assert (kinds(hand.run), calls) == (["run_cancelled"], ["RunCancelled"])
    hand.ask("retry")
    hand.advance()
    hand.work("b")
    hand.advance()
    assert hand.run.result(0) == 10


def test_a_paused_run_that_a_client_cancelled_is_not_paused_after_a_retry(bench):
    hand, run = started(bench, numbers(), 1)
    hand.ask("pause")
    hand.advance()
    assert run.status() is Status.PAUSED
    run.cancel()
    hand.ask("retry")
    hand.sent.clear()
    hand.advance()
    assert run.status() is Status.RUNNING and "a" in hand.sent


def test_the_inputs_of_cancelled_turns_reach_the_thread_before_its_next_turn(bench):
    hand, first = started(bench, CHAT, {"messages": ["one"]}, thread="t")
    second, third = (submitted(bench, {"messages": [text]}, thread="t") for text in ("two", "three"))
    second.cancel()
    first.cancel()
    with pytest.raises(ThreadBusy, match="force"):
        second.delete()
    hand.advance()
    hand.work("a")
    hand.advance()
    assert third.result(0)["messages"] == ["one", "two", "three", "THREE"]


@pytest.mark.parametrize("thread", [None, "t"])
def test_a_run_that_a_client_cancelled_can_be_deleted_at_once(bench, thread):
    _, run = started(bench, CHAT, {"messages": ["one"]}, thread=thread)
    with pytest.raises(RunConflict, match="force"):
        run.delete()
    run.cancel().delete()
    assert (bench.store.runs(), bench.store.backlog(), bench.offered()) == ([], {}, None)


def test_force_deletes_unfinished_turns_and_the_thread_goes_on(bench):
    hand, first = started(bench, CHAT, {"messages": ["one"]}, thread="t")
    claim = hand.claim("a")
    second, third = (submitted(bench, {"messages": [text]}, thread="t") for text in ("two", "three"))
    second.delete(force=True)
    first.delete(force=True)
    assert bench.store.renew([claim]) == [claim]
    assert [run.id for run in bench.store.runs()] == [third.id]
    hand.advance()
    hand.work("a")
    hand.advance()
    assert third.result(0)["messages"] == ["one", "three", "THREE"]


def test_a_timeout_is_taken_before_a_result_that_leads_to_a_condition(bench):
    hand = ByHand(numbers(), 1, bench.store, timeout=1)
    if "a" in hand.sent:  # A stalled machine may have let the time pass already.
        hand.work("a")
        bench.sweep_until(lambda: (bench.store.sweep().next_due or math.inf) > 1)
        hand.advance()
    with pytest.raises(RunTimedOut):
        hand.run.result(0)
    assert "condition" not in calls


def test_a_timeout_holds_for_a_run_whose_first_transition_never_committed(bench):
    hand, _ = started(bench, numbers(first_branch=True), 1)
    calls.clear()
    run = submitted(bench, 1, timeout=0.05)
    bench.reach(bench.now() + 0.06)
    hand.advance()
    with pytest.raises(RunTimedOut):
        run.result(0)
    assert calls == ["RunTimedOut"]


def test_a_retry_that_was_posted_before_a_client_s_own_cancel_follows_it(bench):
    hand, run = started(bench, numbers(), 1)
    hand.work("a")
    hand.advance()
    hand.work("b")
    hand.ask("retry")
    run.cancel()
    hand.advance()
    assert run.result(0) == 4
    assert kinds(run) == ["run_started", "run_cancelled", "run_resumed", "run_succeeded"]


def test_a_run_that_a_client_ended_cannot_be_deleted_before_its_follow_up_exists(bench):
    hand, run = started(bench, numbers(), 1, then="g")
    run.cancel()
    with pytest.raises(RunConflict, match="no coordinator has started its follow-up"):
        run.delete()
    hand.advance()
    run.delete()
    assert [each.attributes.parent for each in bench.store.runs()] == [run.id]


def test_a_request_to_a_finished_run_says_that_it_has_no_coordinator(bench):
    _, run = started(bench, numbers(), 1)
    handle = Handle(Session(bench.store, Run), run.cancel().id)
    with pytest.raises(TimeoutError, match="No coordinator that has the graph 'g'"):
        run_sync(handle.request(Request("retry"), 0))
