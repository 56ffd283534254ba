"""A process that meets a record of a later release hands the work back, on every store."""

import json
from dataclasses import replace

import pytest
from support.by_hand import ByHand
from support.sketch import sketch

from orchestrator import Status, UnreadableRecord
from orchestrator.engine.stepper import RunStepper
from orchestrator.protocol.format import FORMAT, read
from orchestrator.protocol.messages import Outcome, Reply
from orchestrator.protocol.records import Commit, Timer


@pytest.fixture
def calls():
    return []


@pytest.fixture
def hand(bench, calls):
    def node(text):
        calls.append(text)
        return text + "!"

    return ByHand(sketch("S>a>E", a=node).compile("evolving"), "x", store=bench.store)


def tamper(hand, **changes):
    """Commit as a later release would."""
    hand.store.post(hand.run.id, f"tamper {hand.store.run(hand.run.id).version}", "{}")
    hand.store.commit(hand.lease(), Commit(Status.RUNNING, **changes))


def test_a_worker_hands_back_a_task_whose_spec_has_an_unknown_field(hand, calls):
    (task,) = hand.store.tasks(hand.run.id)
    tamper(hand, amend={task.id: json.dumps(json.loads(task.spec) | {"of_a_later_release": 1})})
    hand.work("a")
    (message,) = hand.lease().messages
    assert read(Outcome, message.text) == Outcome("unknown") and calls == []


@pytest.mark.parametrize(
    "request_",
    [{"kind": "of a later release"}, {"kind": "cancel", "force": True}, {"kind": "cancel", "v": FORMAT + 1}],
    ids=["kind", "field", "format"],
)
def test_an_unknown_request_is_refused_and_the_run_goes_on(hand, request_):
    hand.store.post(hand.run.id, "r", json.dumps({"v": FORMAT, "id": "r", **request_}))
    hand.advance()
    error = read(Reply, hand.store.reply(hand.run.id, "r")).error
    assert error["error"] == UnreadableRecord.__name__ and "newer release" in error["text"]
    hand.work("a")
    hand.advance()
    assert hand.run.result(timeout=0) == "x!"


def assert_left_for_another_coordinator(hand):
    before, released = hand.store.run(hand.run.id), []
    hand.store.release = lambda lease, delay: released.append(lease)
    assert RunStepper(hand.store, hand.plans).advance(hand.lease()) == []
    after = hand.store.run(hand.run.id)
    assert len(released) == 1 and replace(after, stranded=None) == before
    assert "A newer release" in after.stranded


def test_a_coordinator_leaves_a_run_whose_task_reported_something_unknown(hand):
    outcome = json.dumps({"v": FORMAT, "kind": "sleeping"})
    assert hand.store.report(hand.claim("a"), 1, message=outcome, final=True)
    assert_left_for_another_coordinator(hand)


def test_a_coordinator_leaves_a_run_whose_timer_is_of_an_unknown_kind(hand):
    tamper(hand, timers={"t": Timer(0, json.dumps({"v": FORMAT, "kind": "alarm"}))})
    hand.store.sweep()
    assert_left_for_another_coordinator(hand)


def test_a_coordinator_leaves_a_run_whose_checkpoint_has_an_unknown_field(hand):
    head = json.loads(hand.store.records(hand.run.id)["head"]) | {"mailbox": 1}
    tamper(hand, records={"head": json.dumps(head)})
    hand.work("a")
    assert_left_for_another_coordinator(hand)


def test_a_client_reads_a_run_whose_summary_has_an_unknown_field(hand):
    tamper(hand, summary=json.dumps({"v": FORMAT, "step": 7, "progress": [1, 2]}))
    assert hand.run.summary().step == 7
