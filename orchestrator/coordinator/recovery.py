"""Frees the runs of a child process that has died. Sweeps would do the same, a lease later."""

from __future__ import annotations

from contextlib import suppress

from ..errors import OrchestratorError
from ..process.broker import Broker
from ..protocol.format import read
from ..protocol.messages import TaskSpec
from ..protocol.records import Dispatch, Lease, RunRecord
from ..store.roles import Store
from .link import Recover


def recover(store: Store, broker: Broker, death: Recover) -> None:
    with suppress(OrchestratorError):
        for entry, note in death.notes:
            if run := store.run(entry.run_id):
                store.note(Lease(run, entry.token, 0, (), 0, {}, 0), note)
        store.release_all(death.holder)
        for run in filter(None, map(store.run, death.committing)):
            broker.send(_sent_tasks(store, run))


def _sent_tasks(store: Store, run: RunRecord) -> list[Dispatch]:
    """A second message for a task does no harm."""
    dispatches = []
    for task in store.tasks(run.id):
        if task.state == "sent" and task.queue:
            spec = read(TaskSpec, task.spec)
            where = run.id, task.id, run.graph, spec.path, spec.step, task.queue
            dispatches.append(Dispatch(*where, run.updated, priority=run.attributes.priority))
    return dispatches
