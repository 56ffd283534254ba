"""Shows a run's events as they happen."""

from __future__ import annotations

from typing import Any

from rich.progress import Progress, TaskID

from .. import Event, Run, Waiting
from ..error_text import without_passwords
from .output import as_json, complain, one_line, progress_bars, say, say_json
from .summaries import describe_wait

_FIELDS = ("cursor", "kind", "time", "node", "step", "attempt", "worker")
_WIDEST_DATA = 200


def report(run: Run[Any], follow: bool, json: bool, *, new: bool = False) -> None:
    """End a command that has started or changed a run: follow the run, or print its id or its status."""
    if follow:
        if new:
            complain(f"Run {run.id}")
        follow_run(run, json)
    elif json:
        say_json({"id": run.id, "status": run.status()})
    else:
        say(run.id if new else f"Run {run.id} is {run.status()}.")


def follow_run(run: Run[Any], json: bool) -> None:
    """Show events on standard error and then print the result, or with `json` print every event.

    Raises as `Run.result` does if the run does not succeed.
    """
    if json:
        for event in run.events():
            say_json({name: getattr(event, name) for name in _FIELDS} | {"data": _data(event)})
        run.result()
        return
    with progress_bars() as progress:
        console = progress.console
        bars = _EachBars(progress)
        began = None
        for event in run.events():
            began = began or event.time
            # On a terminal, the bar of an Each replaces the lines of its items, which may be thousands.
            if not (bars.count(event) and console.is_terminal) or event.kind == "node_failed":
                console.print(_line(event, event.time - began))
    say_json(run.result())


def _data(event: Event) -> Any:
    """An event's data, with passwords masked in an error's message, which often quotes a URL.

    Users' own values are left as they are.
    """
    if event.kind.endswith("_failed") and isinstance(event.data, dict) and "message" in event.data:
        return event.data | {"message": without_passwords(event.data["message"])}
    return event.data


def _line(event: Event, elapsed: float) -> str:
    words = [f"{elapsed:8.3f} s", f"{event.kind:<18}", event.node]
    if event.kind == "node_started":
        words += [f"on {event.worker}", None if event.attempt == 1 else f"attempt {event.attempt}"]
    elif event.kind == "wait_started":
        wait = Waiting(event.data["kind"], name=event.data["name"], until=event.data["until"])
        words.append(f"for {describe_wait(wait)}")
    elif event.kind == "wait_ended":
        name, came = event.data["name"], "did not come in time" if event.data["expired"] else "came"
        words.append("the sleep is over" if name is None else f"the signal {name!r} {came}")
    elif event.kind == "signal_sent":
        words.append(repr(event.data["name"]))
        words += [f"{key} {event.data[key]!r}" for key in ("id", "by") if event.data[key] is not None]
    elif event.data is not None:
        data = as_json(_data(event))
        words.append(data if len(data) <= _WIDEST_DATA else data[:_WIDEST_DATA] + "...")
    return one_line("  ".join(filter(None, words))).rstrip()


class _EachBars:
    """A progress bar for each `Each`, which grows if the run comes to that node again."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._bars: dict[str, TaskID] = {}
        self._totals: dict[str, int] = {}
        self._of_subgraphs: set[str] = set()

    def count(self, event: Event) -> bool:
        """Advance the bars for `event`. Returns whether the event comes from inside an `Each`."""
        node = event.node or ""
        if event.kind.startswith("scope_") and event.data:
            if event.kind == "scope_started":
                self._grow(node, event.data["items"])
            if (
                node in self._bars
            ):  # Neither a reused item nor a failed one has an event that says "finished".
                self._progress.advance(
                    self._bars[node], event.data.get("reused", 0) + event.data.get("failed", 0)
                )
            return False
        if event.kind == "scope_started":
            self._of_subgraphs.add(node)
        elif event.kind in ("node_finished", "scope_finished"):
            # An item has the path of its Each, plus one key if it was routed. The nodes of a subgraph item
            # also have one key more, and must not be counted.
            parent = node.rpartition("/")[0]
            if node in self._bars:
                self._progress.advance(self._bars[node])
            elif parent in self._bars and parent not in self._of_subgraphs:
                self._progress.advance(self._bars[parent])
        return any(f"{node}/".startswith(f"{path}/") for path in self._bars)

    def _grow(self, node: str, items: int) -> None:
        if node not in self._bars:
            self._bars[node] = self._progress.add_task(one_line(node))
        self._totals[node] = self._totals.get(node, 0) + items
        self._progress.update(self._bars[node], total=self._totals[node])
