"""Checks a finished run against the promise, and takes fencing out to show that the check can fail."""

from collections import Counter
from contextlib import ExitStack
from functools import cache
from hashlib import sha1
from unittest.mock import patch

from orchestrator.execution.lease_renewer import LeaseRenewer
from orchestrator.store.redis import pages
from orchestrator.store.redis.roles import base
from orchestrator.store.redis.scripts import LuaScript


def audit(events, calls):
    """`calls` has a (task, attempt) for each call of a node, noted by the worker and not by the store."""
    running, counted = {}, {}
    for event in events:
        task, attempt = event.task, (event.attempt, event.worker)
        if event.kind == "node_started":
            assert task not in counted, f"A committed task started again: {event}"
            running[task] = attempt
        elif event.kind in ("chunk", "progress", "node_finished", "node_failed"):
            assert running.get(task) == attempt, f"An attempt that was over could still write: {event}"
            if event.kind == "node_finished":
                counted[task] = running.pop(task)[0]
        elif event.kind in ("attempt_lost", "attempt_retracted"):
            if running.get(task, (None,))[0] == event.attempt:
                del running[task]
            # A provisional result does not count if a producer dies.
            if event.kind == "attempt_retracted" and counted.get(task) == event.attempt:
                del counted[task]
    for (task, attempt), count in Counter(calls).items():
        assert count == 1, f"Attempt {attempt} of {task} ran {count} times"
        assert attempt <= counted.get(task, attempt), (
            f"{task} ran after attempt {counted[task]} was committed"
        )
    for task, attempt in counted.items():
        assert (task, attempt) in calls, f"Attempt {attempt} of {task} has a result, and never ran"


def rewritten_lua(old, new):
    """A patch under which this process sends Redis other scripts."""
    original = base.script
    assert any(old in original(name).source for name in ("report", "commit")), f"No script has {old!r}"

    @cache
    def script(name):
        source = original(name).source.replace(old, new)
        return LuaScript(sha1(source.encode()).hexdigest(), source)

    return patch.object(base, "script", script)


def small_pages(size):
    """Until it is closed, the Redis store does in pages of this size what is normally one script."""
    patches = ExitStack()
    patches.enter_context(rewritten_lua(f"local PAGE = {pages.PAGE}\n", f"local PAGE = {size}\n"))
    patches.enter_context(patch.object(pages, "PAGE", size))
    return patches


def without_fencing():
    """Until it is closed, Redis takes a report from any attempt, and no worker stops one that is over."""
    patches = ExitStack()
    patches.enter_context(rewritten_lua(" or task.token ~= token then return 0", " then return 0"))
    patches.enter_context(patch.object(LeaseRenewer, "_on_change", lambda *_: None))
    return patches
