"""Checks finished runs against the promises of signals, follow-up runs and schedules."""

from collections import Counter, defaultdict
from itertools import pairwise

ENDINGS = {"run_succeeded": "succeeded", "run_failed": "failed", "run_cancelled": "cancelled"}


def audit_signals(events, accepted, received):
    """The signals of each name have the values 0, 1, 2 and so on, and `accepted` counts them by name.

    `received` has, for each task, the [name, value] of each signal that the node itself was given.
    """
    sent, given, expected, unread = Counter(), Counter(), defaultdict(list), 0
    for event in events:
        if event.kind == "signal_sent":
            sent[event.data["name"]] += 1
        elif event.kind == "signals_unread":
            unread = event.data["count"]
        elif event.kind == "wait_ended" and (name := event.data["name"]):
            if event.data["expired"]:
                assert given[name] == sent[name], f"A receive timed out beside a kept signal: {event}"
            else:
                expected[event.task].append([name, given[name]])
                given[name] += 1
    assert sent == Counter(accepted), f"The run counted the signals {sent}, and its senders {accepted}"
    got = {task: signals for task, signals in received.items() if signals}
    assert got == expected, f"Signals were lost, repeated or out of order: {got}, and not {dict(expected)}"
    assert given.total() + unread == sent.total(), "A signal was neither received nor left unread"


def endings_of(events):
    return [ENDINGS[event.kind] for event in events if event.kind in ENDINGS]


def audit_ticks(runs, first, every, *, overlaps, skips):
    """`runs` has the `RunRecord` of each of a schedule's runs, all finished. `first` is its first tick."""
    runs = sorted(runs, key=lambda run: run.attributes.tick)
    numbers = [round((run.attributes.tick - first) / every, 1) for run in runs]
    assert len(set(numbers)) == len(numbers), f"A tick has two runs: {numbers}"
    assert all(number % 1 == 0 for number in numbers), f"A run belongs to no tick: {numbers}"
    assert skips or numbers == list(range(len(runs))), f"A tick has no run: {numbers}"
    assert all(run.created >= run.attributes.tick - 0.002 for run in runs), "A tick came early"
    assert overlaps or all(one.updated <= two.created for one, two in pairwise(runs)), "Two runs overlapped"
