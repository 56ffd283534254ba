"""Orders of events that are too rare for a quick search, played by hand."""

from typing import Any

import pytest
from support.sketch import sketch

from orchestrator import Chain, Each, MemoryStore, Run, Status
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.coordinator.advancer import Advancer
from orchestrator.execution.runner import TaskRunner
from orchestrator.planner.messages import Outcome, Request, write
from orchestrator.store.records import Claim, Member


class ByHand:
    """One run, which moves only when it is told to. `sent` has the latest message of each node."""

    def __init__(self, graph, input, store=None, **options):
        self.store, self.plans, self.sent = store or MemoryStore(), {graph.name: graph.plan}, {}
        self.store.announce(Member("coordinator", "coordinator", [graph.name]))
        self.run = Run(submit(Session(self.store, Run, self.plans), graph.name, None, input, **options))
        self.runner = TaskRunner(self.store, self.plans, worker="worker")
        self.advance()

    def lease(self):
        return self.store.lease(list(self.plans), 0)

    def advance(self, lease=None, plan=None):
        advancer = Advancer(self.store, {plan.name: plan} if plan else self.plans)
        while lease := lease or self.lease():
            self.sent |= {task.node[-1]: task for task in advancer.advance(lease)}
            lease = None

    def ask(self, kind):
        self.store.post(self.run.id, kind, write(Request(kind, kind)))

    def claim(self, node):
        claim = Claim(self.run.id, self.sent.pop(node).task_id, node)
        assert self.store.claim(claim, "elsewhere")
        return claim

    def work(self, node):
        self.runner.run(self.sent.pop(node))
        self.runner.rest()


def same(value):
    return value


def fail(_):
    raise ValueError


def spell(text):
    yield from text


def test_a_pause_takes_hold_when_the_last_running_task_is_dropped():
    item = sketch("S>a*>E S>b*>E", a=fail, b=same)
    graph = Chain(list, Any).append(Each(item, on_error="collect")).append(same).compile("pausing")
    hand = ByHand(graph, ["x"])
    hand.claim("b")
    failing = hand.claim("a")
    hand.ask("pause")
    hand.advance()
    assert hand.run.status() is Status.RUNNING
    error = {"error": "NodeFailed", "text": "failed", "details": {}}
    assert hand.store.report(failing, 1, news=write(Outcome("failed", error=error)), final=True)
    hand.advance()
    assert hand.run.status() is Status.PAUSED


def test_a_retry_that_overtakes_a_result_does_not_compute_it_again():
    hand = ByHand(sketch("S>a>E", a=same).compile("overtaking"), "x")
    hand.ask("cancel")
    cancelling = hand.lease()
    hand.ask("retry")
    hand.work("a")
    hand.advance(cancelling)
    assert not hand.sent and hand.run.result(timeout=0) == "x"


@pytest.mark.parametrize("news", [Outcome("opened"), Outcome("evicted")], ids=lambda news: news.kind)
def test_a_retry_restarts_a_task_whose_news_another_release_left_unread(news):
    hand = ByHand(sketch("S>a>E", a=spell).compile("deploying"), "x", stream=True)
    assert hand.store.report(hand.claim("a"), 1, news=write(news), final=news.kind != "opened")
    hand.ask("cancel")
    hand.advance(plan=sketch("S>b>E").compile("deploying").plan)
    hand.ask("retry")
    hand.advance()
    hand.work("a")
    hand.advance()
    assert hand.run.result(timeout=0) == "x"
