"""Nodes that ask, and shorthand for runs that pause."""

import pytest
from support import probe
from support.cluster import wait_until

from orchestrator import Context, Interrupted


def asks(name):
    """A node that records its call, asks the question `name`, and adds the answer to a string."""

    def node(text: str, ctx: Context) -> str:
        probe.record(name, text)
        return text + ctx.interrupt(name)

    return node


def paused(run):
    """Wait for a run to pause, and give its open interrupts."""
    with pytest.raises(Interrupted) as caught:
        run.result(timeout=probe.PATIENCE)
    return caught.value.interrupts


def answered(run, *value, **options):
    """Wait for a run to pause, resume it, and give its result."""
    paused(run)
    return run.resume(*value, **options).result(timeout=probe.PATIENCE)


def snapshot(run):
    """All that a client can see of a run at rest, to show that a refused request changed nothing."""
    return run.status(), run.interrupts(), run.state(), run.history(), list(run.events())


def waiting(run, count=1):
    """The run's waits, once it has that many."""
    return wait_until(lambda: len(found := run.summary().waiting) == count and found, probe.PATIENCE)
