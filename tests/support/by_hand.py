"""Plays a run by hand: one transition or one task at a time."""

from orchestrator import MemoryStore, Run
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.engine.stepper import RunStepper
from orchestrator.execution.runner import TaskRunner
from orchestrator.protocol.format import write
from orchestrator.protocol.messages import Request
from orchestrator.protocol.records import Claim, Member


class ByHand:
    """One run, which moves only when it is told to. `sent` has each node's last message, `dispatched` all."""

    def __init__(self, graph, input, store=None, **options):
        self.store, self.plans, self.sent = store or MemoryStore(), {graph.name: graph.plan}, {}
        self.store.register(Member("coordinator", "coordinator", [graph.name]))
        self.run = Run(submit(Session(self.store, Run, self.plans), graph.name, None, input, **options))
        self.dispatched = []
        self.runner = TaskRunner(self.store, self.plans, worker="worker")
        self.advance()

    def lease(self):
        return self.store.lease(list(self.plans), 0)

    def advance(self, lease=None, plan=None):
        stepper = RunStepper(self.store, {plan.name: plan} if plan else self.plans)
        while lease := lease or self.lease():
            self.dispatched += (tasks := stepper.advance(lease))
            self.sent |= {task.node[-1]: task for task in tasks}
            lease = None

    def ask(self, kind):
        self.store.post(self.run.id, kind, write(Request(kind, kind)))

    def claim(self, node):
        claim = Claim(self.run.id, self.sent.pop(node).task_id, node)
        assert self.store.claim(claim, "elsewhere")
        return claim

    def work(self, node):
        self.runner.run(self.sent.pop(node))
        self.runner.release_if_idle()
