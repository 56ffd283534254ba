"""An app that waits, fails and has a schedule, for the tests of the commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import END, START, Chain, Context, Each, Limit, Schedule, StateGraph


@dataclass
class Notes:
    text: str = ""


def work(order: Any, ctx: Context) -> Any:
    """The key of `order` says what to do."""
    match order:
        case {"sleep": seconds}:
            return ctx.sleep(seconds)
        case {"receive": name}:
            return ctx.receive(name, timeout=order.get("timeout"), default="late")
        case {"read": path}:
            return Path(path).read_text()
        case {"fail": text}:
            raise ValueError(text)
    return [order, dict(ctx.options)]


job = Chain(Any, Any).append(work, key="work").compile(name="job")
jobs = Chain(list, list).append(Each(work), key="all").compile(name="jobs")
batch = Chain(list, list).append(Each(work, on_error="collect"), key="all").compile(name="batch")
_notes = StateGraph(Notes)
_notes.add_node("read", lambda state: None)
_notes.add_edge(START, "read")
_notes.add_edge("read", END)
notes = _notes.compile(name="notes")
notify = Chain(dict, str).append(lambda summary: summary["status"]).compile(name="notify")
chat = Chain(Any, Any).append(lambda _: 1, key="one").append(lambda _: 2, key="two").compile(name="chat")
hourly = Limit("provider", rate=1, per=3600, per_tenant=True)
limited = Chain(Any, Any).append(work, key="work", limits=[hourly]).compile(name="limited")
yearly = Schedule("yearly", job, cron="0 3 1 1 *", zone="Europe/Oslo", input="tick")
