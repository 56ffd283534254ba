"""Opens a copy of a stored sample, and says what a client reads in it.

A sample is a folder with the stored data, any `blobs`, and `seen.json`, which is the `outline` that the
release that wrote it read. Its *app* is the module whose `populate` made it, and whose `carry_on` resumes it.
"""

import json
import os
import re
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import redis_dump
from support.cluster import Cluster
from support.receiver import SECRET, receiving
from support.redis_server import RedisServer
from support.samples import CENTURY

from orchestrator import Client, FileStore, RunConflict, Status, ThreadPruned, to_jsonable
from orchestrator.protocol.records import Sweep
from orchestrator.store.file import journal

SAMPLES = Path(__file__).parents[1] / "integration" / "durability" / "samples"
LATER_FORMATS = sorted({2, *(int(folder.name[1:]) for folder in SAMPLES.glob("v*"))} - {1})
"""Those that have more than the basic sample, which is all that format 1 has."""
STORES = "files", "redis"
NAMESPACE = "sample"
WRITTEN = 1_700_000_000
"""Samples are dated back to 2023, so that their leases and timers have run out on any machine's clock."""

BLOB_URL, WEBHOOK = "file:///sample/blobs", "http://receiver.invalid/hooks"
"""What a sample has in place of its writer's addresses. A copy gets real ones."""

WRITING = "WRITING_SAMPLES"
"""The variable that is set while a sample is written."""


def era():
    """Nodes put this in their results, which thus show what was stored and what has run since."""
    return "old" if WRITING in os.environ else "new"


def samples_of(name):
    return [SAMPLES / f"v{number}" / name / store for number in LATER_FORMATS for store in STORES]


def short_name(sample):
    return f"{sample.parts[-3]}-{sample.name}"


def settings(blobs, receiver):
    """Those that a cluster and `Client.local` have in common."""
    return {
        "retention_seconds": CENTURY,
        "blob_url": blobs.as_uri(),
        "blob_threshold": 2048,
        "webhook_prefixes": receiver.prefix,
        "webhook_secret": SECRET,
    }


def replace_texts(folder, replacements):
    """Change texts in the journals and the Redis dump under a folder."""

    def replaced(text):
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    for dump in folder.rglob("redis.jsonl"):
        dump.write_text(replaced(dump.read_text()))
    for file in folder.rglob("*.journal"):
        header, *lines = file.read_bytes().splitlines(keepends=True)
        changed = (json.loads(replaced(json.dumps(journal.parse_line(line)))) for line in lines)
        file.write_bytes(header + b"".join(map(journal.line, changed)))


class UnsweptStore(FileStore):
    """A local client sweeps in the background, which would end the dead writer's attempts during a read."""

    def sweep(self):
        return Sweep(None, [])


class Copy:
    """A sample in a store of its own. Nothing runs until `resumed` is called."""

    def __init__(self, sample, folder, exits):
        shutil.copytree(sample, folder)
        self.receiver, self.blobs = exits.enter_context(receiving()), folder / "blobs"
        replace_texts(folder, {BLOB_URL: self.blobs.as_uri(), WEBHOOK: self.receiver.prefix})
        self._files, self._exits, self._redis = folder / "files", exits, None
        if (dump := folder / "redis.jsonl").exists():
            self._redis = exits.enter_context(RedisServer())
            redis_dump.load(self._redis.url, dump.read_text())

    def at_rest(self):
        """A client without the graphs. No timer fires while it is open."""
        if self._redis:
            return Client(self._redis.url, namespace=NAMESPACE)
        return Client.local(store=UnsweptStore(self._files, clock=lambda: WRITTEN))

    def resumed(self, app):
        """A client of the app's graphs, which now go on. Also sets `store`."""
        given, enter = settings(self.blobs, self.receiver), self._exits.enter_context
        if not self._redis:
            self.store = FileStore(self._files)
            return enter(Client.local(*app.GRAPHS, store=self.store, **given))
        cluster = enter(Cluster(app.__name__, self._redis.url, NAMESPACE, **given))
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        self.store = cluster.store
        return cluster.client()


@contextmanager
def copy_of(sample, parent):
    with ExitStack() as exits:
        yield Copy(sample, parent / "copy", exits)


def outline(client):
    """Reads every run whole. It leaves out times, and the ends of values, where a release may add fields."""
    return {summary.id: _outline(client.run(summary.id), summary) for summary in client.runs(limit=None)}


def _outline(run, summary):
    events = run.events(follow=False)
    return {
        "summary": _brief(summary.graph, summary.status, summary.thread, summary.tenant, summary.priority),
        "labels": summary.labels,
        "waits": [_brief(each.kind, each.name) for each in summary.waiting]
        + [_brief(each.node, each.info) for each in run.interrupts()],
        "values": _brief(_read(run.input), _read(run.result) if summary.status == Status.SUCCEEDED else None),
        "events": " ".join(event.kind for event in events),
        "attempts": [
            _brief(each.node, each.attempt, each.outcome, _read(each.input), _read(each.output))
            for each in run.attempts(limit=None)
        ],
        "history": [_brief(each.nodes, _read(run.state, each.step)) for each in run.history()],
    }


def _read(call, *arguments):
    try:
        return call(*arguments)
    except (RunConflict, ThreadPruned) as error:
        return type(error).__name__


def _brief(*values):
    texts = (json.dumps(to_jsonable(value)).replace('"', "") for value in values)
    return " ".join(re.sub(r"http://127.0.0.1:\d+", "RECEIVER", text)[:30] for text in texts)


def check(sample, app, tmp_path):
    """The sample reads as it did when it was written, and resumes."""
    with copy_of(sample, tmp_path) as copy:
        with copy.at_rest() as client:
            assert outline(client) == json.loads((sample / "seen.json").read_text())
        app.carry_on(copy.resumed(app), copy)
