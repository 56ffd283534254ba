"""A run's state is rewritten while each of its offloaded calls in turn is waiting for a worker."""

from dataclasses import field, make_dataclass
from itertools import count
from types import SimpleNamespace
from typing import Annotated, Any

import pytest
from support.offloading_app import row

from orchestrator import Context, Each, Graph, MemoryStore, Run, Shared, Status
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.engine.stepper import RunStepper
from orchestrator.execution.runner import TaskRunner
from orchestrator.planner import offloading
from orchestrator.protocol.format import read, write
from orchestrator.protocol.messages import Reply, Request
from orchestrator.protocol.records import Member
from orchestrator.store.blobs.location import Locator
from orchestrator.values.blobs import BlobNeeded

MARKS = ["after", "before", "inner", "item", "item", "last", "plain"]


@pytest.fixture(autouse=True)
def everything_needs_a_blob(monkeypatch):
    def refusing(*_, **__):
        raise BlobNeeded

    monkeypatch.setattr(offloading, "Blobs", SimpleNamespace(refusing=refusing))


def release(trigger, *gained):
    marks = ("marks", Annotated[list[str], Shared], field(default_factory=list))
    state, inner = (
        make_dataclass("State", [marks, ("note", str, ""), *gained]),
        make_dataclass("Inner", [marks]),
    )

    def marking(name):
        def node(value, ctx: Context):
            ctx.state.marks.append(name)
            return value

        return node

    def handler(name):
        return lambda value, state: state.marks.append(name) or value

    def item(value, ctx: Context):
        yield marking("item")(value, ctx)

    graph = row(
        Graph(Any, Any, state=state),
        (marking("plain"), {"before": handler("before"), "after": handler("after")}),
        row(Graph(list, Any, state=inner), marking("inner")),
        Each(item),
        marking("last"),
    )
    return graph.compile("g", trigger=trigger)


class Fleet:
    """Runs one task at a time, when it is told to."""

    def __init__(self, graph):
        self.now, self.sent = 0, []
        self.store = MemoryStore(clock=lambda: self.now)
        self.store.register(Member("coordinator", "coordinator", ["g"]))
        self.coordinators, self.workers = {"g": graph.plan}, {"g": graph.plan}
        self.run = Run(
            submit(Session(self.store, Run, self.coordinators), "g", None, ["a", "b"], stream=True)
        )
        self.advance()

    def advance(self):
        stepper = RunStepper(self.store, self.coordinators, locator=Locator(self.store))
        while lease := self.store.lease(["g"], 0):
            self.sent += stepper.advance(lease)

    def work(self, tasks=999):
        """False if no task is left."""
        while self.sent and tasks:
            runner = TaskRunner(self.store, self.workers, worker="worker", locator=Locator(self.store))
            runner.run(self.sent.pop(0))
            runner.close()
            self.advance()
            tasks -= 1
        return bool(self.sent)

    def ask(self, kind, **fields):
        self.store.post(self.run.id, kind, write(Request(kind, kind, **fields)))
        self.advance()

    def reply(self, kind):
        return (text := self.store.reply(self.run.id, kind)) and read(Reply, text)


def at_each_task(graph):
    """Gives a new run for each moment at which it has a state and a task."""
    for done in count(1):
        fleet = Fleet(graph)
        if not fleet.work(done):
            assert done > 12
            return
        if "scope:" in fleet.store.records(fleet.run.id):
            yield fleet


@pytest.mark.parametrize("trigger", ["any", "all"])
def test_a_users_edit_and_those_of_the_nodes_are_all_kept(trigger):
    for fleet in at_each_task(release(trigger)):
        fleet.ask("pause")
        fleet.work()
        assert fleet.run.status() is Status.PAUSED
        fleet.ask("resume", state=[{"marks": fleet.run.state().marks, "note": "mine"}])
        assert fleet.reply("resume") == Reply() and not fleet.work()
        state = fleet.run.state()
        assert (fleet.run.result(0), state.note, sorted(state.marks)) == (["a", "b"], "mine", MARKS)


@pytest.mark.parametrize("trigger", ["any", "all"])
def test_a_deploy_waits_for_a_worker_that_has_its_code(trigger):
    deployed = release(trigger, ("gained", int, 7)).plan
    for fleet in at_each_task(release(trigger)):
        fleet.coordinators["g"] = deployed
        fleet.ask("pause")
        assert not fleet.work() and not fleet.reply("pause")
        fleet.workers["g"] = deployed
        fleet.now += 3
        fleet.store.sweep()
        fleet.advance()
        fleet.work()
        fleet.ask("resume")  # Unless the result of the last task has ended the run.
        assert fleet.reply("pause") == Reply() and not fleet.work()
        state = fleet.run.state()
        assert (fleet.run.result(0), state.gained, sorted(state.marks)) == (["a", "b"], 7, MARKS)


def test_a_request_that_waits_for_a_deploy_is_answered_if_the_run_is_cancelled():
    fleet = next(at_each_task(release("any")))
    fleet.coordinators["g"] = release("any", ("gained", int, 7)).plan
    fleet.ask("pause")
    fleet.ask("cancel")
    assert fleet.reply("pause").error["error"] == "AlreadyFinished"
